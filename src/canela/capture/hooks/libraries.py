"""NumPy's and SciPy's own Python code, which is traced into like the user's.

Given only constants, one of their public functions is simply run: that is quicker, and gets past
the native code that it may call.
"""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.values.array import TracedArray
from canela.arrays.values.evaluation import is_evaluable
from canela.arrays.values.layout import c_order, estimate
from canela.arrays.values.tagged import is_scalar
from canela.arrays.values.traced import is_traced
from canela.capture.hooks import attributes, natives, operators, shadows
from canela.capture.kinds import (
    ABSENT,
    Transparent,
    container_base,
    home,
    is_fixed,
    is_scientific,
    is_stateless,
    name_of,
)
from canela.capture.recorder import Recorder
from canela.capture.restated import mapping
from canela.capture.staging import tables
from canela.graph import builder
from canela.types import sizes

_DISPATCHER = type(np.sum)
_ALONG_AXIS = ("func1d", "axis", "arr")
_FEW_ROWS = 4


def python_form(function: Any) -> Any:
    """The function that NumPy runs for plain arrays, if that is written in Python."""
    inner = getattr(function, "_implementation", None) if type(function) is _DISPATCHER else None
    return inner if type(inner) is FunctionType else None


def run_as_loop(
    recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The result of a function that maps a callable over arrays, or ABSENT for any other call."""
    if function is np.apply_along_axis and not recorder.delegated:
        named = dict(zip(_ALONG_AXIS, args, strict=False)) | kwargs
        first = [named.pop(name, None) for name in _ALONG_AXIS]
        if _is_filled(x := first[-1]) and type(first[1]) is int and -x.ndim <= first[1] < x.ndim:
            rows = estimate(sizes.product(x.sizes)) // estimate(x.sizes[first[1]])
            if rows > _FEW_ROWS:
                return recorder.traced(mapping.along_axis)(*first, *args[3:], **named)
    if type(function) is np.vectorize and any(map(_is_filled, args)) and not kwargs:
        load = partial(attributes.load, recorder, function)
        is_plain = not (
            load("signature") or load("cache") or operators.truth(recorder, load("excluded"))
        )
        # The results are laid out as the arguments are.
        if is_plain and all(_is_ordered(x) if _is_filled(x) else is_scalar(x) for x in args):
            return recorder.traced(mapping.each_element)(load("pyfunc"), load("otypes"), *args)
    return ABSENT


def _is_filled(value: Any) -> bool:
    return type(value) is TracedArray and all(builder.throughout(n - 1) for n in value.sizes)


def _is_ordered(x: TracedArray) -> bool:
    return x.order == c_order(x.ndim)


def run_on_constants(
    recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The result, or ABSENT if the call is to be traced."""
    if not is_scientific(function) or function in recorder.session.lessons.traced_into:
        return ABSENT
    is_public = not function.__name__.startswith("_") or function.__name__ == "__call__"
    if not is_public or folding.is_impure(name_of(function)) or folding.is_impure(home(function)):
        return ABSENT
    if not _is_constant(recorder, (*args, *kwargs.values())):
        return ABSENT
    try:
        result = natives.evaluate(recorder, function, args, kwargs)
    except folding.SharingError:
        recorder.trace_into(function)
    is_derived = bool(args) and id(args[0]) in recorder.sealed
    _seal(recorder, result, recorder.sealed[id(args[0])][1] if is_derived else function)
    return result


def _seal(recorder: Recorder, result: Any, maker: Any) -> None:
    if isinstance(result, np.ndarray):  # It lies too deep to have become traced.
        recorder.trace_into(maker)
    if isinstance(result, tuple | list | dict):
        for each in result.values() if isinstance(result, dict) else result:
            _seal(recorder, each, maker)
    elif not (is_fixed(type(result)) or is_stateless(result) or recorder.source(result)):
        recorder.sealed[id(result)] = result, maker


def _is_constant(recorder: Recorder, value: Any) -> bool:
    if is_traced(value):
        return is_evaluable(value)
    if tables.is_grown(value):
        return False
    if container_base(type(value)) is not None:
        whole = shadows.contents(recorder, value)
        value = tuple(whole.values() if isinstance(whole, dict) else whole)
    if isinstance(value, tuple):
        return all(_is_constant(recorder, each) for each in value)
    if isinstance(value, FunctionType | MethodType | partial | Transparent):
        return True
    if id(value) in recorder.sealed:
        return not recorder.session.journals  # A branch could not undo what a method changes.
    is_native = is_fixed(type(value)) and recorder.source(value) is None
    return is_native or is_stateless(value)
