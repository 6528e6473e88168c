"""Sums, extremes, means and running totals along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding, installed
from canela.arrays.derivatives import differentiated_as
from canela.arrays.functions.creation import full_like
from canela.arrays.functions.parameters import (
    ABSENT,
    along,
    array_of,
    axes_of,
    flag,
    replaced,
    unboxed,
)
from canela.arrays.operators import ufunc_methods
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh, scalar
from canela.arrays.values.numbers import TracedInt
from canela.arrays.values.operands import as_traced, to_size
from canela.arrays.values.selection import is_pending
from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64

_EXACT_IN_FLOAT32 = 2**24


def _uncompacted(a: Any, axis: Any, keepdims: Any, where: Any) -> tuple[Any, Any]:
    """The array and `where`. All of `x[mask]` is reduced where it lies, with no compaction."""
    if is_pending(a) and axis is None and not flag(keepdims) and _everywhere(where):
        return a.dense, fresh(a.mask)
    return a, where


def _everywhere(where: Any) -> bool:
    return where is True or where is ABSENT


def _total(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    if ufunc.identity is not None:
        a, where = _uncompacted(a, axis, keepdims, where)
    return ufunc_methods.reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


total = implements(np.sum, method="sum")(partial(_total, np.add))


@implements(np.prod, method="prod")
def _product(a: Any, *arguments: Any, **options: Any) -> Any:
    is_shape = isinstance(a, list | tuple) and {*map(type, a)} - {int} == {TracedInt}
    if is_shape and not (arguments or options):
        return scalar(ops.size_value(sizes.product(map(to_size, a))))
    return _total(np.multiply, a, *arguments, **options)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    return _total(ufunc, a, axis, None, out, keepdims, initial, where)


def _truth(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return _total(ufunc, a, axis, BOOL, out, keepdims, ABSENT, where)


implements(np.max, np.amax, method="max")(partial(_extreme, np.maximum))
implements(np.min, np.amin, method="min")(partial(_extreme, np.minimum))
implements(np.all, method="all")(partial(_truth, np.logical_and))
implements(np.any, method="any")(partial(_truth, np.logical_or))


@implements(*installed.if_installed("minmax"))
def _minmax(a: Any, axis: Any = None, out: Any = None, *others: Any, **options: Any) -> Any:
    initial = options.get("initial")
    if out is not None or len(others) > 1 or isinstance(initial, tuple):
        raise folding.not_compiled("np.minmax with out= or a pair of initial values")
    x = array_of(a)
    return np.min(x, axis, None, *others, **options), np.max(x, axis, None, *others, **options)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = array_of(a)
    return np.subtract(x.max(axis, None, keepdims), x.min(axis, None, keepdims), out=out)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = total(as_traced(a, BOOL), axis, INT64, keepdims=keepdims)
    is_plain = installed.COUNTS_IN_PYTHON_INTS and axis is None and not keepdims
    return count.item() if is_plain else count


def _position(
    kind: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    given = array_of(a)
    x, found = along(given, axis)
    if x.dtype.kind == "c":
        best = (np.max if kind == "argmax" else np.min)(x, found, keepdims=True)
        x, kind = (x == best) | np.isnan(x), "argmax"
    result = fresh(ops.reduce(kind, x.node, [found], flag(keepdims)))
    if flag(keepdims) and x.ndim != given.ndim:
        result = result.reshape((1,) * given.ndim)
    return deliver(unboxed(result), out)


implements(np.argmax, method="argmax")(partial(_position, "argmax"))
implements(np.argmin, method="argmin")(partial(_position, "argmin"))


def _count(x: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if _everywhere(where):
        return scalar(ops.size_value(sizes.product(x.sizes[k] for k in axes_of(axis, x.ndim))))
    return total(np.broadcast_to(array_of(where, BOOL), x.shape), axis, INT64, keepdims=keepdims)


def divided(summed: Any, count: Any) -> Any:
    """The quotient in the sum's type. NumPy's count is an int64, so it divides in float64."""
    fixed = ops.uniform_value(count.node)
    if summed.dtype == FLOAT32 and count.dtype == INT64 and 0 < (fixed or 0) <= _EXACT_IN_FLOAT32:
        count = count.astype(FLOAT32)  # Rounding twice gives the same quotient.
    return (summed / count).astype(summed.dtype, copy=False)


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a, where = _uncompacted(a, axis, keepdims, where)
    x = array_of(a)
    is_half = dtype is None and x.dtype == FLOAT16
    if dtype is None:
        dtype = FLOAT64 if x.dtype.kind in "biu" else FLOAT32 if is_half else None
    summed = total(x, axis, dtype, out, keepdims, where=where)
    count = _count(x, axis, keepdims, where)
    if is_half and out is None:
        return (divided(summed, count) if summed.ndim else summed / count).astype(FLOAT16)
    return deliver(divided(summed, count), out)


def squared_magnitude(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def degrees_removed(ddof: Any, correction: Any) -> Any:
    if correction is not ABSENT and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is ABSENT else correction


@implements(np.var, method="var")
def variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = ABSENT,
    correction: Any = ABSENT,
) -> Any:
    a, where = _uncompacted(a, axis, keepdims, where)
    x, ddof = array_of(a), degrees_removed(ddof, correction)
    dtype = FLOAT64 if dtype is None and x.dtype.kind in "biu" else dtype
    if mean is ABSENT or mean is None:
        mean = divided(total(x, axis, dtype, None, True, where=where), _count(x, axis, True, where))
    summed = total(squared_magnitude(x - mean), axis, dtype, out, keepdims, where=where)
    count = _count(x, axis, keepdims, where)
    if not (type(ddof) is int and ddof == 0):
        count = np.maximum(count - ddof, 0)
    return deliver(divided(summed, count), out)


def length(squares: Any, root: Callable[[Any], Any] = np.sqrt) -> Any:
    """The root of a sum of powers. At 0 it has a kink, like `abs`, and so the same slope of 0."""
    value = root(squares)
    return differentiated_as(value, lambda: np.where(squares == 0, 0, value))


def root(spread: Any, out: Any) -> Any:
    return deliver(length(spread).astype(spread.dtype, copy=False), out)


@implements(np.std, method="std")
def _deviation(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **options: Any
) -> Any:
    return root(variance(a, axis, dtype, out, *rest, **options), out)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return ufunc_methods.accumulate(ufunc, *along(a, axis), dtype, out)


def _cumulative(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    x = array_of(x)
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` is required.")
    x, axis = along(x, axis)
    result = _running(ufunc, x, axis, dtype)
    if include_initial:
        first = full_like(result, ufunc.identity, shape=replaced(x.sizes, axis, 1))
        result = np.concatenate([first, result], axis)
    return deliver(result, out, "unsafe")


implements(np.cumsum, method="cumsum")(partial(_running, np.add))
implements(np.cumprod, method="cumprod")(partial(_running, np.multiply))
implements(np.cumulative_sum)(partial(_cumulative, np.add))
implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
