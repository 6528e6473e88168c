"""`np.random`. A generator is *live* if the program draws from it, as from any outside one.

One that the function seeds with a constant gives the same numbers in each call. They are drawn
while tracing, unless the data decides how many there are, or what their parameters are.
"""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from canela.arrays.boundary.trace import Retrace
from canela.arrays.calls import calling, draws
from canela.arrays.calls.passing import leaves
from canela.arrays.calls.streams import Stream
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete, known
from canela.arrays.values.numbers import TracedNumber
from canela.arrays.values.script import Formula
from canela.arrays.values.traced import is_traced
from canela.capture.dispatcher import shortcut
from canela.capture.hooks import shadows
from canela.capture.hooks.own import call_own
from canela.capture.kinds import name_of
from canela.capture.recorder import Recorder, Source
from canela.graph import builder

GENERATORS = (np.random.Generator, np.random.RandomState)
SEEDED = (np.random.default_rng, np.random.RandomState)
_SOURCES = "Generator SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64"
_MAKERS = (*SEEDED, *(getattr(np.random, name) for name in _SOURCES.split()))
_GLOBAL = vars(np.random)["mtrand"]._rand
_OF_THE_MODULE = (
    (np.random.seed, "global seed"),
    (np.random.ranf, "random_sample"),
    (np.random.sample, "random_sample"),
)


def handler(
    recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """What makes a call of `np.random` live. None leaves it to be made now, or refused."""
    if not calling.is_possible():
        return None
    if any(function is each for each in _MAKERS):
        is_hoistable = builder.current() is recorder.trace.builder and not recorder.delegated
        if is_hoistable and not _stays_constant(recorder, function, (args, kwargs)):
            return partial(_make, recorder, _pinned(recorder, function), args, kwargs)
        recorder.session.lessons.has_constant_seed = True
        return None
    for each, method in _OF_THE_MODULE:
        if function is each:
            _pinned(recorder, function)
            return partial(
                _draw, recorder, recorder.pin(_GLOBAL, "np.random"), method, args, kwargs
            )
    if type(function) is not MethodType or type(function.__self__) not in GENERATORS:
        return None
    if (source := recorder.source(function.__self__)) is None:
        _require_constant(recorder, function.__self__, (args, kwargs))
        return None
    method = _pinned(recorder, function.__func__).__name__
    return (
        partial(_draw, recorder, source, method, args, kwargs) if method in draws.METHODS else None
    )


def _pinned(recorder: Recorder, function: Any) -> Any:
    if recorder.source(function) is not None:
        recorder.pin(function)
    return function


def _varies(recorder: Recorder, value: Any) -> bool:
    return known(value) is None if is_traced(value) else type(value) in _MAKERS


def _stays_constant(recorder: Recorder, maker: Any, arguments: Any) -> bool:
    if maker not in SEEDED or recorder.session.lessons.draws_live:
        return False
    seeds = [seed for seed in _read(recorder, arguments) if seed is not None]
    return bool(seeds) and not any(_varies(recorder, seed) for seed in seeds)


def _read(recorder: Recorder, value: Any) -> list[Any]:
    """The leaves, with the items of outside lists as the function sees them."""
    if type(value) is list:
        value = shadows.contents(recorder, value)
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _read(recorder, item)]
    return leaves(value)


def _require_constant(recorder: Recorder, generator: Any, arguments: Any) -> None:
    """Traces again with live generators if this draw differs from call to call."""
    session = recorder.session
    is_repeated = any(id(generator) in journal.opaque for journal in session.journals.values())
    is_varied = any(_varies(recorder, value) for value in _read(recorder, arguments))
    if (is_repeated or is_varied) and session.lessons.draws_live is None:
        session.lessons.draws_live = True
        raise Retrace


def _formula(recorder: Recorder, value: Any) -> Any:
    """A seed as an operand of the script's."""
    if isinstance(value, TracedNumber) and value.formula is not None:
        return value.formula
    if isinstance(value, tuple | list):
        items = shadows.contents(recorder, value)
        return recorder.script.apply(_tuple, *(_formula(recorder, item) for item in items))
    if source := recorder.source(value) or recorder.lifted.get(id(value)):
        if isinstance(source.value, np.ndarray) and value.storage in recorder.trace.unwritten:
            raise unsupported("this seeds with an array that was just written.", "Pass the seed.")
        return Formula(source.expression, source.value)
    if type(value) in GENERATORS:
        _require_constant(recorder, value, value)
        raise unsupported("this makes a generator from another.", "Use the first one itself.")
    found = concrete(value, "a seed")
    return tuple(found.tolist()) if isinstance(found, np.ndarray) else found


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _called(maker: Any, words: tuple[str, ...], *values: Any) -> Any:
    count = len(values) - len(words)
    return maker(*values[:count], **dict(zip(words, values[count:], strict=True)))


def _make(recorder: Recorder, maker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The dispatcher makes a new one for each call, before the program runs."""
    operands = [_formula(recorder, value) for value in (*args, *kwargs.values())]
    made = recorder.script.apply(partial(_called, maker, tuple(kwargs)), *operands)
    return recorder.read(made.value, made.name, name_of(maker))


def _draw(
    recorder: Recorder, source: Source, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    recorder.allow_effect("Drawing random numbers")
    script = recorder.script
    known_before = (x for x in script.generators if x.name == source.expression)
    stream = Stream(next(known_before, None) or Formula(source.expression, source.value), method)

    def run(*args: Any, **kwargs: Any) -> Any:
        return draws.draw(stream, method, args, kwargs)

    start = len(recorder.trace.builder.nodes)
    result = call_own(recorder, run, args, kwargs)
    if function := getattr(type(source.value), method, None):
        shortcut.note(recorder, function, (source.value, *args), kwargs, result, start)
    return result
