"""Choosing among values, element by element."""

from typing import Any

import numpy as np

from canela.arrays.functions.parameters import ABSENT, array_of, operand_of, require, unboxed
from canela.arrays.operators.ufuncs import call, deliver
from canela.arrays.registry import implements
from canela.arrays.values.numbers import TracedInt
from canela.arrays.values.operands import as_traced, elementwise, is_weak, result_type, weak_type
from canela.arrays.values.storage import Parts
from canela.graph import ops
from canela.graph.library.derivatives import standing_for
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64, DType


def _chosen(condition: Parts, first: Parts, second: Parts) -> Parts:
    return tuple(map(ops.where, condition * 2, first, second))


def _is_int(value: Any) -> bool:
    return type(value) is int or isinstance(value, TracedInt)


def _stand_in(value: Any) -> Any:
    return weak_type(value)(0) if is_weak(value) else np.empty(0, as_traced(value).dtype)


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(array_of(condition))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    # A Python float widens a bfloat16 array here, though not its dtype.
    dtype = np.result_type(*map(_stand_in, choices))
    # Unlike a ufunc, np.where wraps a Python int that does not fit.
    choices = tuple(as_traced(x) if _is_int(x) and dtype.kind in "iu" else x for x in choices)
    return array_of(elementwise(_chosen, (condition, *choices), (BOOL, dtype, dtype)))


def _or_missing(holds: Node, value: Node) -> Node:
    fixed = ops.uniform_value(value)
    return holds if fixed is not None and fixed == fixed else holds | ops.apply("isnan", value)


def _between_scalars(values: Parts, lows: Parts, highs: Parts) -> Node:
    """With scalar bounds, NumPy keeps a zero that equals a bound of the other sign."""
    (x,), (low,), (high,) = values, lows, highs
    x = ops.where(_or_missing(x < low, low), low, x)
    return ops.where(_or_missing(x > high, high), high, x)


def _between_arrays(values: Parts, lows: Parts, highs: Parts) -> Node:
    (x,), (low,), (high,) = values, lows, highs
    x = ops.where(_or_missing(x > low, x), x, low)
    clipped = ops.where(_or_missing(x < high, x), x, high)
    return standing_for(clipped, _between_scalars(values, lows, highs))


def _within(bound: Any, dtype: DType, side: int) -> Any:
    """A Python int beyond an integer type's end bounds nothing."""
    if not (dtypes.is_integer(dtype) and _is_int(bound)):
        return bound
    end = dtypes.limits(dtype)[side]
    return None if (bound >= end if side else bound <= end) is True else bound


@implements(method="clip")
def _clip_method(x: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    low, high = _within(min, x.dtype, 0), _within(max, x.dtype, 1)
    if low is None and high is None:
        return call(np.positive, x, out=out, **options)
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return call(ufunc, x, bound, out=out, **options)
    low, high = operand_of(low), operand_of(high)
    dtype = result_type(x, low, high)
    if options or not dtypes.is_float(dtype):
        raised = call(np.maximum, x.astype(dtype, copy=False), low)
        return call(np.minimum, raised, high, out=out, **options)
    are_scalars = all(is_weak(bound) or not bound.ndim for bound in (low, high))
    between = _between_scalars if are_scalars else _between_arrays
    return deliver(elementwise(between, (x, low, high), (dtype,) * 3), out)


@implements(np.clip)
def _clip(a: Any, a_min: Any = ABSENT, a_max: Any = ABSENT, out: Any = None, **options: Any) -> Any:
    if a_min is ABSENT and a_max is ABSENT:
        return _clip_method(as_traced(a), out=out, **options)
    if a_min is ABSENT or a_max is ABSENT:
        raise TypeError("clip() needs both a_min and a_max, or neither")
    if "min" in options or "max" in options:
        raise ValueError("`min` and `max` cannot be given along with `a_min` and `a_max`")
    return _clip_method(as_traced(a), a_min, a_max, out, **options)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [*map(array_of, condlist)], [*map(operand_of, choicelist)]
    if len(conditions) != len(choices):
        raise ValueError("list of cases must be same length as list of conditions")
    if not conditions:
        raise ValueError("select with an empty condition list is not possible")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    result = array_of(default, result_type(*choices, default))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result.astype(result.dtype, "C", copy=False)


@implements(np.choose, method="choose")
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index, options = array_of(a).astype(INT64, casting="safe"), [*map(operand_of, choices)]
    if mode == "raise":
        require((index >= 0) & (index < len(options)), "invalid entry in choice array")
    else:
        index = {"wrap": index % len(options), "clip": index.clip(0, len(options) - 1)}[mode]
    return deliver(unboxed(_select([index == k for k in range(len(options))], options, False)), out)
