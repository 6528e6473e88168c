"""The reductions that skip NaN, and `nan_to_num`."""

from functools import partial
from typing import Any

import numpy as np

from canela.arrays.functions.creation import array
from canela.arrays.functions.parameters import (
    ABSENT,
    array_of,
    flag,
    float_limits,
    require,
    unboxed,
)
from canela.arrays.functions.reductions import (
    degrees_removed,
    divided,
    root,
    squared_magnitude,
    variance,
)
from canela.arrays.operators import ufunc_methods
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements


def _is_exact(x: Any) -> bool:
    return x.dtype.kind in "biu"


def _with_nan_as(value: float, x: Any) -> Any:
    return x if _is_exact(x) else np.where(np.isnan(dense := x.copy("K")), value, dense)


def _substituting(function: Any, value: float, a: Any, *arguments: Any, **options: Any) -> Any:
    return function(_with_nan_as(value, array_of(a)), *arguments, **options)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    return ufunc_methods.reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _position(
    function: Any, worst: float, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    x = array_of(a)
    require((x == x).any(axis), "All-NaN slice encountered")
    return function(_with_nan_as(worst, x), axis, out, keepdims=keepdims)


implements(np.nansum)(partial(_substituting, np.sum, 0))
implements(np.nanprod)(partial(_substituting, np.prod, 1))
implements(np.nancumsum)(partial(_substituting, np.cumsum, 0))
implements(np.nancumprod)(partial(_substituting, np.cumprod, 1))
implements(np.nanmax)(partial(_extreme, np.fmax))
implements(np.nanmin)(partial(_extreme, np.fmin))
implements(np.nanargmax)(partial(_position, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_position, np.argmin, np.inf))


def _require_inexact(dtype: Any, out: Any) -> None:
    for name, given in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if given is not None and np.dtype(given).kind in "biu":
            raise TypeError(f"If a is inexact, then {name} must be inexact")


@implements(np.nanmean)
def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    if _is_exact(x := array_of(a)):
        return x.mean(axis, dtype, out, keepdims, where=where)
    _require_inexact(dtype, out)
    count = (x == x).sum(axis, keepdims=keepdims, where=where)
    summed = _with_nan_as(0, x).sum(axis, dtype, out, keepdims, where=where)
    return deliver(divided(summed, count), out)


@implements(np.nanvar)
def _variance(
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
    x, ddof = array_of(a), degrees_removed(ddof, correction)
    if _is_exact(x):
        return variance(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
    _require_inexact(dtype, out)
    centre = _mean(x, axis, dtype, None, True, where=where) if mean is ABSENT else mean
    squares = squared_magnitude(np.where(x == x, (x - centre).astype(x.dtype), 0))
    summed = squares.sum(axis, dtype, out, flag(keepdims), where=where)
    freedom = (x == x).sum(axis, keepdims=keepdims, where=where) - ddof
    return deliver(
        unboxed(np.where(freedom <= 0, array_of(np.nan, summed.dtype), divided(summed, freedom))),
        out,
    )


@implements(np.nanstd)
def _deviation(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **options: Any
) -> Any:
    return root(_variance(a, axis, dtype, out, *rest, **options), out)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = array(x, copy=copy)
    for part in () if _is_exact(x) else (x.real, x.imag) if x.dtype.kind == "c" else (x,):
        largest = float_limits(part.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        result = part
        for found, value in ((np.isnan(part), nan), (part == np.inf, high), (part == -np.inf, low)):
            result = np.where(found, array_of(value, part.dtype), result)
        np.copyto(part, result, where=~np.isfinite(part) if x.storage.is_spared else True)
    return unboxed(x)
