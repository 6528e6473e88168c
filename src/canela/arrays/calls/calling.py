"""Lets the running program call a Python function, given the types of what that returns.

The function's error becomes a failed check, so `try`, earlier writes and earlier effects see it as
they see any other. A result of another type or shape than was expected is a rare outcome.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.calls.passing import Operands, Recipe, Stored, compiled, leaves, mapped
from canela.arrays.values import context, layout
from canela.arrays.values.array import from_memory, scalar
from canela.arrays.values.layout import Order
from canela.arrays.values.numbers import PYTHON_NUMBERS, weakened
from canela.arrays.values.storage import part_type
from canela.errors import Message, RareOutcomeError, UnsupportedError
from canela.graph import builder, ops
from canela.graph.nodes import Effect, Extern, Node
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, Array, DType
from canela.types.sizes import Shape, Size

_NESTED = (tuple, list, dict)
_RAISED = threading.local()
"""Holds an `error` from the call until the check that follows it."""
_MUTED = ContextVar("muted", default=False)


@dataclass(frozen=True, slots=True)
class Expected:
    """An array or a number among a call's results."""

    shape: tuple[Size | None, ...]
    """None for a size that only the result itself tells."""
    dtype: DType
    order: Order | None = None
    """Its axes from the outermost in memory; by default, C order."""
    form: type = np.ndarray
    """Or `np.generic` for a NumPy scalar, or the class of a Python number."""

    @property
    def axes(self) -> Order:
        return layout.c_order(len(self.shape)) if self.order is None else self.order


def is_possible() -> bool:
    """Whether the program will have Python around it, as exports and devices have not."""
    return context.tracing().has_python


def needs_python(name: str) -> UnsupportedError:
    return context.unsupported(
        f"{name} is not compiled here: it needs Python, which exports, Dask's graphs and targets "
        "other than the CPU do not have.",
        "Call it outside the compiled function, and pass in its result.",
    )


def call(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    expected: Any,
    *,
    effect: Effect | None = None,
) -> Any:
    """What `function(*args, **kwargs)` returns when the program gets here.

    `expected` is nested as that is. Each of its leaves is an `Expected`, or else stands for itself.
    Arguments nest too, and may hold `passing.Outside`. The function may not
    write to its arrays. With an `effect`, it runs exactly once, in order. With a lasting one it
    sees all earlier writes to the caller's arrays, and gets copies, which alone it may keep.
    """
    if not is_possible():
        raise needs_python(name)
    operands = Operands(copies=effect == "lasting")
    recipe = operands.call(_silenced(function), args, kwargs)
    wanted = {k: x for k, x in enumerate(leaves(expected)) if isinstance(x, Expected)}
    sized = {k: x for k, x in wanted.items() if None not in x.shape}
    unsized = {k: x for k, x in wanted.items() if k not in sized}
    waiting = threading.local() if unsized else None
    routine = _Routine(
        recipe,
        compiled(recipe),
        _places(sized, len(operands.nodes)),
        tuple((k, axis) for k, x in unsized.items() for axis, n in enumerate(x.shape) if n is None),
        waiting,
    )
    types = [_memory_type(x, _sizes(x, iter(()))) for x in sized.values()]
    types += [((), INT64)] * len(routine.measured) + [((), BOOL)] * 2
    if effect == "lasting":
        builder.current().before_check()
    op = Extern(name, 0, tuple(types), None, routine, effect=effect)
    *nodes, fits, succeeded = ops.extern(op, operands.nodes)
    # Each site gets a function of its own, by which a `try` around it is told from others.
    ops.check(succeeded, Exception, partial(_error_just_raised))
    found = dict(zip(sized, nodes, strict=False))
    if sized:
        _require_fit(name, fits)
    if waiting is not None:
        found |= _fetched(name, unsized, nodes[len(sized) :], waiting)
    results = iter([_traced(x, found[k]) for k, x in wanted.items()])
    return mapped(lambda x: next(results) if isinstance(x, Expected) else x, expected)


def announce(name: str, function: Callable[..., Any], *args: Any) -> None:
    """As `call`, for a message. It has no result, and its error ends the run as Ctrl-C does."""
    operands = Operands(copies=True)
    routine = partial(_announce, compiled(operands.call(function, args, {})))
    builder.current().before_check()
    ops.extern(Extern(name, 0, (), None, routine, effect="lasting"), operands.nodes)


@contextmanager
def muted() -> Iterator[None]:
    """Programs keep their messages to themselves, as they must for a profile."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)


def _announce(show: Callable[[Sequence[Array]], Any], *memory: Array) -> None:
    try:
        if not _MUTED.get():
            show(memory)
    except BaseException as error:
        del memory
        raise error.with_traceback(None) from error.__cause__


def _require_fit(name: str, fits: Node) -> None:
    message = f"{name} has given a result of another type or shape than it usually does."
    ops.check(fits, RareOutcomeError, message.format)


def _fetched(
    name: str, unsized: Mapping[int, Expected], measures: Sequence[Node], waiting: threading.local
) -> dict[int, Node]:
    """A second call stores the results for which the first has given the sizes."""
    symbols = iter([ops.bind(measure) for measure in measures])
    types = [_memory_type(x, _sizes(x, symbols)) for x in unsized.values()]
    fetch = partial(_store_waiting, waiting, _places(unsized, len(measures)))
    op = Extern(name, 0, (*types, ((), BOOL)), None, fetch, part_of=name)
    *nodes, fits = ops.extern(op, measures)
    _require_fit(name, fits)
    return dict(zip(unsized, nodes, strict=True))


def _sizes(x: Expected, measured: Iterator[Size]) -> Shape:
    return tuple(next(measured) if size is None else size for size in x.shape)


def _memory_type(x: Expected, shape: Shape) -> tuple[Shape, DType]:
    pair = (2,) if x.dtype.kind == "c" else ()
    return (*(shape[axis] for axis in x.axes), *pair), part_type(x.dtype)


def _places(results: Mapping[int, Expected], first: int) -> tuple[tuple[int, Stored], ...]:
    return tuple(
        (k, Stored.at(position, x.dtype, x.axes))
        for position, (k, x) in enumerate(results.items(), first)
    )


def _traced(x: Expected, memory: Node) -> Any:
    parts: tuple[Node, ...] = (memory,)
    if x.dtype.kind == "c":
        shape = memory.shape[:-1]
        parts = tuple(ops.view(memory, shape, (*sizes.axes(shape), k)) for k in (0, 1))
    if x.form in PYTHON_NUMBERS:
        return weakened(parts)
    return from_memory(parts, x.axes) if x.form is np.ndarray else scalar(parts)


def is_silenced() -> bool:
    return _silenced(len) is not len


def _silenced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under the `np.errstate` and `catch_warnings` that the traced function is in."""
    ignored: dict[str, Any] = {kind: x for kind, x in np.geterr().items() if x == "ignore"}
    if ignored.keys() - {"under"}:
        function = partial(_within, partial(np.errstate, **ignored), function)
    if context.tracing().ignores_warnings():
        function = partial(_within, partial(warnings.catch_warnings, action="ignore"), function)
    return function


def _within(manager: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with manager():
        return function(*args, **kwargs)


@dataclass(frozen=True, slots=True)
class _Routine:
    """What the driver calls. Equal calls on equal operands are made only once."""

    recipe: Recipe
    make: Callable[[Sequence[Array]], Any] = field(compare=False)
    places: tuple[tuple[int, Stored], ...]
    """Where each result of a known size goes, by its position among the leaves."""
    measured: tuple[tuple[int, int], ...]
    """The result and the axis of each size that is not known."""
    waiting: threading.local | None

    def __call__(self, *memory: Array) -> None:
        try:
            self._run(memory)
        except BaseException as error:
            # The frames hold arrays whose memory is about to be freed.
            link: BaseException | None = error
            while link is not None:
                link = link.with_traceback(None).__cause__ or link.__context__
            if not isinstance(error, Exception):
                del memory
                raise
            _RAISED.error, memory[-1][()] = error, False

    def _run(self, memory: Sequence[Array]) -> None:
        result = self.make(memory)
        results = leaves(result) if isinstance(result, _NESTED) else (result,)
        if self.waiting is not None:
            self.waiting.results = results
            for position, (k, axis) in enumerate(self.measured, -2 - len(self.measured)):
                memory[position][()] = results[k].shape[axis]
        memory[-2][()], memory[-1][()] = _store(results, self.places, memory), True


def _store(
    results: Sequence[Any], places: Sequence[tuple[int, Stored]], memory: Sequence[Array]
) -> bool:
    for k, stored in places:
        value, place = np.asarray(results[k]), stored(memory)
        if value.shape != place.shape or value.dtype != place.dtype:
            return False
        place[...] = value
    return True


def _store_waiting(
    waiting: threading.local, places: Sequence[tuple[int, Stored]], *memory: Array
) -> None:
    memory[-1][()] = _store(vars(waiting).pop("results"), places, memory)


def _error_just_raised() -> str:
    return Message("", vars(_RAISED).pop("error"))
