"""Decides what a call made by the traced function does: recorded, substituted, run or refused."""

from enum import EnumType
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

from canela.arrays.registry import substitute
from canela.capture.bytecode.rebuilding import rebuilt
from canela.capture.hooks import (
    attributes,
    exposure,
    items,
    labelled,
    libraries,
    memoised,
    natives,
    operators,
)
from canela.capture.hooks.exposure import adopt
from canela.capture.hooks.own import call_own
from canela.capture.kinds import (
    ABSENT,
    Transparent,
    is_fixed,
    is_numerical,
    is_own,
    is_rewritten,
    is_scientific,
)
from canela.capture.recorder import Recorder

_CACHED = type(lru_cache(len))


def call(recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cls = type(function)
    if cls is FunctionType and is_rewritten(function.__code__):
        return function(*args, **kwargs)
    if cls is MethodType and type(function.__self__) is operators.Manager:
        return function(*args)
    if cls is MethodType and not _is_taken_whole(function):
        return call(recorder, function.__func__, (function.__self__, *args), kwargs)
    if issubclass(cls, Transparent):
        return call(recorder, adopt(recorder, function.function), args, kwargs)
    if issubclass(cls, partial) and cls.__call__ is partial.__call__:
        inner, bound, keywords = (
            attributes.load(recorder, function, part) for part in ("func", "args", "keywords")
        )
        return call(recorder, inner, (*bound, *args), items.mapping(recorder, keywords) | kwargs)
    if cls is labelled.Method:
        return function.call(recorder, args, kwargs)
    if is_own(function):
        return call_own(recorder, function, args, kwargs)
    if (result := libraries.run_as_loop(recorder, function, args, kwargs)) is not ABSENT:
        return result
    if (native := natives.handler(function)) is not None:
        if cls is FunctionType and recorder.source(function) is not None:
            recorder.pin(function)
        return native(recorder, *args, **kwargs)
    written = function if cls is FunctionType else libraries.python_form(function)
    is_open_class = issubclass(cls, type) and not is_fixed(function)
    if written or is_open_class:
        result = libraries.run_on_constants(recorder, function, args, kwargs)
        if result is not ABSENT:
            return result
    if written:
        return rebuilt(recorder, written, len(args), kwargs)(*args, **kwargs)
    if cls is _CACHED:
        return _call_cached(recorder, function, args, kwargs)
    if method := attributes.special(recorder, function, "__call__"):
        return call(recorder, method, args, kwargs)
    if is_open_class and not issubclass(cls, EnumType):
        return natives.instantiate(recorder, function, args, kwargs)
    if not callable(function):
        raise TypeError(f"{cls.__name__!r} object is not callable")
    return natives.call(recorder, function, args, kwargs)


def _is_taken_whole(method: MethodType) -> bool:
    owner = method.__self__
    if is_numerical(owner) and type(method.__func__) is not FunctionType:
        return True
    return is_scientific(owner) and substitute(method) is not None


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
