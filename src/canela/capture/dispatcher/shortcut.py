"""A function that is one library call and no more has nothing to fuse that call with.

If its program would only make the same call or a view, or would be slower, the dispatcher makes the
call itself. An empty program still checks the arguments' types and sizes, which the trace knows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canela.arrays.boundary.outputs import Boundary
from canela.arrays.calls import calling
from canela.arrays.calls.passing import leaves
from canela.arrays.values.array import TracedArray
from canela.arrays.values.numbers import TracedNumber
from canela.arrays.values.traced import is_traced
from canela.capture.kinds import ATOMS, is_own, is_stateless
from canela.capture.recorder import Recorder
from canela.graph import builder
from canela.graph.nodes import Extern, Graph, has_effect
from canela.types import sizes

_ONE_THREAD = 1 << 17
_NO_FASTER: dict[Any, float] = {
    **dict.fromkeys((np.zeros, np.eye, np.identity, np.diag, np.diagflat, np.iscomplex), math.inf),
    **dict.fromkeys((np.bincount, np.compress, np.extract, np.gcd, np.lcm, np.imag), math.inf),
    **dict.fromkeys((np.random.Generator.random, np.random.RandomState.rand), math.inf),
    **dict.fromkeys((np.argmax, np.argmin, np.median, np.nanmedian), _ONE_THREAD),
}
"""Up to how many elements a kernel alone gains nothing. All are exact, so no result changes."""


@dataclass(frozen=True, slots=True)
class Call:
    """The latest call of a function that Canela stands in for."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    start: int
    """The position of its first node."""
    after: tuple[Any, ...]
    """What must still be so at the end: see `_progress`."""


def _progress(recorder: Recorder, result: Any) -> tuple[Any, ...]:
    """Any operation may change the result, also one that adds no node; so may a list's method."""
    trace = recorder.trace
    return trace.operations, len(trace.builder.nodes), *map(id, leaves(result))


def note(
    recorder: Recorder, function: Any, args: Any, kwargs: Any, result: Any, start: int
) -> None:
    trace = recorder.trace
    is_bare = builder.current() is trace.builder and not (recorder.managers or recorder.delegated)
    recorder.latest = None
    if is_bare and trace.has_python and not calling.is_silenced():
        recorder.latest = Call(function, args, kwargs, result, start, _progress(recorder, result))


def is_no_faster(recorder: Recorder, result: Any) -> bool:
    """Whether to take the shortcut. Ask before the trace is finished, as the answer is guarded."""
    call, trace = recorder.latest, recorder.trace
    if call is None or result is not call.result or recorder.effects or recorder.handled:
        return False
    nodes = trace.builder.nodes
    has_more = call.after != _progress(recorder, result) or any(
        map(has_effect, nodes[: call.start])
    )
    if has_more or trace.written or trace.unwritten or _text(recorder, call) is None:
        return False
    own = nodes[call.start :]
    if any(isinstance(node.op, Extern) and node.op.routine for node in own):
        return True
    views = [x for x in leaves(result) if isinstance(x, TracedArray) and x.storage.lent]
    if len(views) == len(leaves(result)) and any(id(x) not in recorder.lifted for x in views):
        return True
    most = _NO_FASTER.get(call.function, 0)
    counts = [sizes.product(x.array.sizes) for x in trace.arguments]
    return most == math.inf or (most > 0 and all(builder.at_least(int(most), n) for n in counts))


def take(recorder: Recorder, boundary: Boundary) -> Graph:
    """Rewrites the dispatcher, and gives the graph whose entry it then calls."""
    assert recorder.latest is not None
    check = f"if call({', '.join(x.name for x in boundary.arguments)}) is None: break"
    recorder.script.body = [check, f"return {_text(recorder, recorder.latest)}"]
    return replace(boundary.graph, nodes=boundary.graph.inputs, outputs=())


def _text(recorder: Recorder, call: Call) -> str | None:
    given = [_expression(recorder, x) for x in (*call.args, *call.kwargs.values())]
    if None in given or not all(word.isascii() and word.isidentifier() for word in call.kwargs):
        return None
    words = [""] * len(call.args) + [f"{word}=" for word in call.kwargs]
    arguments = ", ".join(f"{word}{text}" for word, text in zip(words, given, strict=True))
    return f"{recorder.script.constant(call.function)}({arguments})"


def _expression(recorder: Recorder, value: Any) -> str | None:
    """How the dispatcher gets a value without a program, if it can."""
    if source := recorder.source(value) or recorder.lifted.get(id(value)):
        return source.expression
    if isinstance(value, TracedNumber):
        return None if value.formula is None else value.formula.name
    if type(value) is tuple:
        items = [_expression(recorder, item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    is_constant = type(value) in ATOMS or (is_stateless(value) and not is_own(value))
    return recorder.script.constant(value) if is_constant and not is_traced(value) else None
