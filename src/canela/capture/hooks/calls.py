"""Decides what a call made by the traced function does: recorded, substituted, run or refused."""

import operator
from collections.abc import Callable
from enum import EnumType
from functools import lru_cache, partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from canela.arrays.python import untagging
from canela.arrays.values.traced import forwarded, is_traced
from canela.capture import faults
from canela.capture.hooks import attributes, exposure, items, memoised, natives, operators, scopes
from canela.capture.kinds import ABSENT, is_fixed, is_numerical, is_own, is_rewritten, name_of
from canela.capture.recorder import Recorder, recording

_CACHED = type(lru_cache(len))
_ARRAY_METHOD = forwarded("").__code__


class Transparent:
    """A callable that, inside a trace, stands for a call of its `function`."""

    function: Callable[..., Any]


def recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for a user's callable that records what it reads whenever it runs in a trace.

    Canela's own functions are not rewritten, so one that takes a callable calls it through this.
    It can be made inside a trace or outside, and outside a trace it just calls `function`.
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        if (recorder := recording()) is None:
            return function(*args, **kwargs)
        args = tuple(exposure.received(recorder, each) for each in args)
        kwargs = {name: exposure.received(recorder, each) for name, each in kwargs.items()}
        result = call(recorder, adopt(recorder, function), args, kwargs)
        return exposure.Exposure(recorder, records=True)(result)

    named = isinstance(function, FunctionType | MethodType | Transparent)
    return update_wrapper(run, function, updated=()) if named else run


def adopt(recorder: Recorder, value: Any) -> Any:
    """Something that reached the trace through Canela's own code, and may be from outside."""
    value = exposure.received(recorder, value)
    if type(value) is MethodType:
        return MethodType(adopt(recorder, value.__func__), adopt(recorder, value.__self__))
    if recorder.source(value) or id(value) in recorder.made or is_traced(value):
        return value
    if type(value) is FunctionType and (is_rewritten(value.__code__) or is_own(value)):
        return value
    return attributes.constant(recorder, value, name_of(value))


def call_from_stack(recorder: Recorder, *operands: Any) -> Any:
    return call(recorder, *from_stack(*operands))


def from_stack(first: Any, second: Any, *rest: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The interpreter's call: two places for the callable, the arguments, the keywords' names."""
    *values, names = rest
    if first is not ABSENT and second is not ABSENT:
        values.insert(0, second)
    split = len(values) - len(names)
    kwargs = dict(zip(names, values[split:], strict=True))
    return second if first is ABSENT else first, tuple(values[:split]), kwargs


def call_unpacking(recorder: Recorder, first: Any, second: Any, args: Any, kwargs: Any = ()) -> Any:
    function, kwargs = second if first is ABSENT else first, () if kwargs is ABSENT else kwargs
    return call(recorder, function, tuple(items.iterable(recorder, args)), dict(kwargs))


def call(recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cls = type(function)
    if cls is FunctionType and is_rewritten(function.__code__):
        return function(*args, **kwargs)
    if cls is MethodType and type(function.__self__) is operators.Manager:
        return function(*args)
    if cls is MethodType and not is_numerical(function.__self__):
        return call(recorder, function.__func__, (function.__self__, *args), kwargs)
    if issubclass(cls, Transparent):
        return call(recorder, adopt(recorder, function.function), args, kwargs)
    if issubclass(cls, partial) and cls.__call__ is partial.__call__:
        inner, bound, keywords = (
            attributes.load(recorder, function, part) for part in ("func", "args", "keywords")
        )
        return call(recorder, inner, (*bound, *args), items.mapping(recorder, keywords) | kwargs)
    if is_own(function):
        return call_own(recorder, function, args, kwargs)
    if (native := natives.handler(function)) is not None:
        if cls is FunctionType and recorder.source(function) is not None:
            recorder.pin(function)
        return native(recorder, *args, **kwargs)
    if cls is FunctionType and not is_numerical(function):
        return scopes.rebuilt(recorder, function, len(args), kwargs)(*args, **kwargs)
    if cls is _CACHED:
        return _call_cached(recorder, function, args, kwargs)
    if method := attributes.special(recorder, function, "__call__"):
        return call(recorder, method, args, kwargs)
    if issubclass(cls, type) and not is_fixed(function) and not issubclass(cls, EnumType):
        return instantiate(recorder, function, args, kwargs)
    if not callable(function):
        raise TypeError(f"{cls.__name__!r} object is not callable")
    return natives.call(recorder, function, args, kwargs)


def call_own(
    recorder: Recorder,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    original: Any = None,
) -> Any:
    """Runs one of Canela's functions as it is. It may stand in for the `original`."""
    if original is None:
        is_method = getattr(function, "__code__", None) is _ARRAY_METHOD
        original = np.ndarray if is_method else function
    expose = exposure.Exposure(recorder, records=True, callee=original)
    args = tuple(map(expose, args))
    kwargs = {name: expose(value) for name, value in kwargs.items()}
    if expose.met_tagged and original not in (min, max):
        function, args, kwargs = untagging.call, (function, original, args, kwargs), {}
    recorder.trace.operations += 1
    recorder.delegated += 1
    try:
        result = exposure.watched(recorder, function, args, kwargs, expose.met_user_object)
    except Exception as error:
        if (refusal := faults.as_refusal(error)) is not None:
            raise refusal from error
        raise
    finally:
        recorder.delegated -= 1
    return exposure.received(recorder, result)


def instantiate(
    recorder: Recorder, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """What `type.__call__` does."""
    instance = call(recorder, attributes.load(recorder, cls, "__new__"), (cls, *args), kwargs)
    if cls in type(instance).__mro__:
        if recorder.source(instance) is None:
            recorder.made[id(instance)] = instance
        if method := attributes.special(recorder, instance, "__init__"):
            call(recorder, method, args, kwargs)
        elif (initialise := type(instance).__init__) is not object.__init__:
            call(recorder, initialise, (instance, *args), kwargs)
    return instance


def _call_cached(
    recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    key = exposure.as_key(recorder, args)
    options = {word: exposure.as_key(recorder, value) for word, value in kwargs.items()}
    if recorder.source(function) is None:
        if type(inner := function.__wrapped__) is FunctionType and is_rewritten(inner.__code__):
            return function(*key, **options)
        return call(recorder, inner, args, kwargs)
    return memoised.look_up(recorder, function, key, options)


def less(recorder: Recorder, left: Any, right: Any) -> bool:
    return operators.truth(recorder, operators.binary(recorder, left, right, operator.lt))
