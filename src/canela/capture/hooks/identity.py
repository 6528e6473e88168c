"""`is`, `isinstance` and attributes, which must see a traced value as the object it stands for."""

import operator
from abc import ABCMeta
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.context import unsupported
from canela.arrays.values.numbers import derive, is_derivable
from canela.arrays.values.tagged import Tagged, apparent_type, for_each_type, is_scalar
from canela.arrays.values.traced import is_traced
from canela.capture.hooks import attributes, calls, exposure, operators
from canela.capture.kinds import ABSENT, is_library, is_own, name_of
from canela.capture.recorder import Recorder, Source

_TWO_OBJECTS = (bool, np.bool_)


def _alternatives(value: Any) -> tuple[Any, ...]:
    return value.alternatives if isinstance(value, Tagged) else (value,)


def _outside(recorder: Recorder, value: Any) -> Source | None:
    return recorder.source(value) or recorder.lifted.get(id(value))


def identical(recorder: Recorder, left: Any, right: Any, negated: bool = False) -> bool:
    return (left is right or _are_one(recorder, left, right)) != negated


def is_or_equals(recorder: Recorder, left: Any, right: Any) -> bool:
    """The test that containers make. Of numbers, only a NaN from outside can tell it from `==`."""
    numbers = [x for x in (left, right) if is_traced(x) and is_scalar(x)]
    if not numbers and identical(recorder, left, right):
        return True
    if operators.truth(recorder, operators.binary(recorder, left, right, operator.eq)):
        return True
    may_be_nan = all(_outside(recorder, x) and apparent_type(x) is not int for x in numbers)
    return bool(numbers) and may_be_nan and identical(recorder, left, right)


def _are_one(recorder: Recorder, left: Any, right: Any) -> bool:
    """Whether two objects of the trace stand for one, in this call and every other."""
    kinds = [{apparent_type(x) for x in _alternatives(side)} for side in (left, right)]
    if kinds[0].isdisjoint(kinds[1]):
        return False
    pair = left, right
    if any(map(is_traced, pair)) and not kinds[0].isdisjoint(_TWO_OBJECTS):
        same = for_each_type(lambda a, b: apparent_type(a) is apparent_type(b) and a == b, *pair)
        return operators.truth(recorder, same)
    sources = [_outside(recorder, side) for side in pair]
    if None in sources and any(map(is_traced, pair)) and is_derivable(*pair):
        return derive(operator.is_, *pair)
    if any(is_traced(x) and is_scalar(x) for x in pair):
        sources = [found or _constant(recorder, x) for found, x in zip(sources, pair, strict=True)]
    first, second = sources
    if first is None or second is None:
        return False
    test = "is" if first.value is second.value else "is not"
    recorder.script.require(f"{first.expression} {test} {second.expression}")
    return first.value is second.value


def _constant(recorder: Recorder, number: Any) -> Source | None:
    """None for a number that is a new object in each call."""
    if not is_traced(number):
        return Source(number, recorder.script.constant(number), "")
    if isinstance(number, TracedScalar):
        return None
    raise unsupported(
        "`is` asks which object a computed number is, and compiled code has only its value.",
        "Compare with `==`.",
    )


def type_of(recorder: Recorder, value: Any) -> type:
    if not isinstance(value, TracedArray) or not value.storage.lent:
        return apparent_type(value)
    if (source := recorder.lifted.get(id(value))) and isinstance(source.value, np.ndarray):
        return type(source.value)
    if any(type(each.value) is np.memmap for each in recorder.lifted.values()):
        raise unsupported(
            "this asks for the type of a view, which may be that of a memmap.",
            "Pass np.asarray(...) of the memmap.",
        )
    return np.ndarray


def is_instance(recorder: Recorder, value: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(is_instance(recorder, value, each) for each in kinds)
    if (method := attributes.special(recorder, kinds, "__instancecheck__")) is not None:
        return operators.truth(recorder, calls.call(recorder, method, (value,), {}))
    if is_traced(value):
        answers = {isinstance(_example(recorder, x), kinds) for x in _alternatives(value)}
        return answers.pop() if len(answers) == 1 else isinstance(apparent_type(value), kinds)
    if is_own(value) and kinds in (np.flatiter, type(np.empty(0).flags)):
        raise unsupported(f"this tests for a {name_of(kinds)}.", "Test it outside the function.")
    answer, source = isinstance(value, kinds), recorder.source(value)
    if source is not None and isinstance(kinds, ABCMeta):
        # A protocol looks at the instance, and a class may be registered at any time.
        if getattr(kinds, "_is_protocol", False) and _was_changed(recorder, value):
            raise unsupported(
                f"this tests `{source.name}` for a protocol after the function has changed it.",
                "Use hasattr.",
            )
        test = f"isinstance({source.expression}, {recorder.script.constant(kinds)})"
        if getattr(kinds, "_is_protocol", False) or not is_library(type(value).__module__):
            recorder.script.require(test if answer else f"not {test}")
    return answer


def _was_changed(recorder: Recorder, value: Any) -> bool:
    shadow = recorder.shadows.get(id(getattr(value, "__dict__", None)))
    return bool(shadow and shadow.changes) or any(
        id(value) == owner for owner, _ in recorder.fields
    )


def _example(recorder: Recorder, value: Any) -> Any:
    """A real object of the type that a traced value stands for."""
    kind = type_of(recorder, value)
    if issubclass(kind, np.ndarray):
        return np.zeros((1,) * value.ndim, value.dtype).view(kind)
    return kind(0)


def has_attribute(recorder: Recorder, value: Any, name: str) -> bool:
    if not is_traced(value):
        return attributes.find(recorder, value, name) is not ABSENT
    if (source := recorder.lifted.get(id(value))) and type(source.value) is np.memmap:
        return hasattr(source.value, name)
    answers = {hasattr(apparent_type(each), name) for each in _alternatives(value)}
    return answers.pop() if len(answers) == 1 else hasattr(apparent_type(value), name)


def attribute(recorder: Recorder, value: Any, name: str) -> Any:
    """A traced value has its real object's attributes, and none of its own."""
    if name == "__class__":
        return type_of(recorder, value)
    kind = name_of(apparent_type(_alternatives(value)[0]))
    if not has_attribute(recorder, value, name):
        raise AttributeError(f"{kind!r} object has no attribute {name!r}")
    if isinstance(value, Tagged):
        return _of_tagged(recorder, value, name)
    if name == "dtype":
        return getattr(value, "declared_dtype", value.dtype)
    if (found := getattr(value, name, ABSENT)) is ABSENT:
        raise unsupported(f"{kind}.{name} is not compiled.", "Use it outside the function.")
    return exposure.received(recorder, found)


def _of_tagged(recorder: Recorder, value: Tagged, name: str) -> Any:
    if not callable(getattr(apparent_type(value.alternatives[0]), name, None)):
        return for_each_type(lambda each: attributes.load(recorder, each, name), value)
    return partial(_call_on_tagged, value, name)


def _call_on_tagged(value: Tagged, name: str, *args: Any) -> Any:
    return for_each_type(lambda each: getattr(each, name)(*args), value)
