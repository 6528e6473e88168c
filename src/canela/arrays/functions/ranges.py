"""Evenly spaced numbers, with NumPy's own roundings."""

import math
from typing import Any

import numpy as np

from canela.arrays.functions.creation import require_cpu
from canela.arrays.functions.parameters import (
    array_of,
    count_of,
    nonnegative_part,
    operand_of,
    require,
)
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.arrays.values.array import fresh
from canela.arrays.values.evaluation import known
from canela.arrays.values.numbers import derive, is_derivable
from canela.arrays.values.operands import as_traced, checked_dtype, from_size, result_type, to_size
from canela.graph import builder, ops
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64
from canela.types.sizes import Size


def positions(count: Any) -> Any:
    """`np.arange(count)`, for a count that is not negative."""
    return fresh(ops.iota((to_size(count),), 0))


def _length(start: Any, stop: Any, step: Any) -> int:
    quotient = (stop - start) / step
    if not math.isfinite(quotient):
        raise ValueError("arange: cannot compute length")
    if quotient == 0 and stop != start:
        return int(math.copysign(1, quotient) > 0)
    return max(math.ceil(quotient), 0)


def _count(start: Any, stop: Any, step: Any) -> Size:
    if all(known(x) is not None for x in (start, stop, step)):
        return _length(known(start), known(stop), known(step))
    if is_derivable(start, stop, step):
        return count_of(derive(_length, start, stop, step))
    quotient = array_of((stop - start) / step, FLOAT64)
    require(np.isfinite(quotient), "arange: cannot compute length")
    return context.tracing().size_from(
        ops.saturate(np.maximum(np.ceil(quotient), 0).node, INT64), 0
    )


def _integers(start: Size, stop: Size, step: Size) -> Any:
    rising = builder.at_least(step, 1)
    if not rising and builder.at_least(step, 0):
        raise ZeroDivisionError("division by zero")
    distance, stride = (stop - start, step) if rising else (start - stop, -step)
    shape = (sizes.ceil_divide(nonnegative_part(distance), stride),)
    return fresh(ops.formula(shape, start + step * sizes.axes(shape)[0]))


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    require_cpu(device)
    if start is None and stop is None:
        raise TypeError("arange() requires stop to be specified.")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [operand_of(x) for x in (start, stop, 1 if step is None else step)]
    types = [as_traced(x).dtype for x in bounds]
    dtype = checked_dtype(np.result_type(INT64, *types) if dtype is None else dtype)
    if dtype == BOOL or any(given.kind == "c" for given in types):
        raise context.unsupported("np.arange of bool or complex numbers is not compiled.")
    if all(map(dtypes.is_integer, types)):
        whole = _integers(*map(to_size, bounds))
        if dtypes.is_integer(dtype) or dtype == FLOAT64:
            return whole.astype(dtype, copy=False)
        index = positions(whole.size)
    else:
        index = positions(_count(*bounds))
    # NumPy stores the first two elements, and goes on by their difference.
    first, second = (array_of(x).astype(dtype) for x in (bounds[0], bounds[0] + bounds[2]))
    wide = dtypes.computed_in(dtype)
    rest = first.astype(wide) + index.astype(wide) * (second.astype(wide) - first.astype(wide))
    return np.where(index == 0, first, np.where(index == 1, second, rest.astype(dtype)))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    count = count_of(num, "Number of samples, {}, must be non-negative.")
    intervals = count - 1 if endpoint else count
    working = result_type(start, stop, 0.0)
    start, stop = array_of(start, working), array_of(stop, working)
    span = stop - start
    index = positions(count)[(..., *[None] * span.ndim)]
    steps = index.astype(working)
    step: Any = math.nan
    if builder.at_least(intervals, 1):
        step = span / from_size(intervals)
        underflows = (step == 0).any()
        if known(underflows) is np.False_:
            samples = steps * step + start
        else:
            samples = (
                np.where(underflows, steps / from_size(intervals) * span, steps * step) + start
            )
        if endpoint:
            samples = np.where(index == from_size(intervals), stop, samples)
    else:
        samples = steps * span + start
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    base = operand_of(base)
    if getattr(base, "ndim", 0):
        start, stop, base = np.broadcast_arrays(array_of(start), stop, base)
        base = np.expand_dims(base, axis)
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else powers.astype(dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = array_of(start), array_of(stop)
    require((start != 0) & (stop != 0), "Geometric sequence cannot include zero")
    working = result_type(start, stop, 0.0, *([] if dtype is None else [np.dtype(dtype)]))
    sign = np.sign(start.astype(working))
    start, stop = start.astype(working) / sign, stop.astype(working) / sign
    samples = _logspace(np.log10(start), np.log10(stop), num, endpoint, dtype=working)
    index = positions(num)[(..., *[None] * (samples.ndim - 1))]
    if endpoint:
        samples = np.where(index == num - 1, stop, samples)
    samples = np.moveaxis(np.where(index == 0, start, samples) * sign, 0, axis)
    return samples if dtype is None else samples.astype(dtype)
