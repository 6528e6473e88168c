"""Medians and quantiles, read from sorted rows, in which NaN comes last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.functions.empties import answer_for_blanks, is_blank, require_elements
from canela.arrays.functions.parameters import array_of, axes_of, flag, miniature, require, unboxed
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import fresh
from canela.arrays.values.broadcasting import is_open
from canela.arrays.values.operands import from_size, is_weak, result_type
from canela.graph import builder, ops
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT64, INT64

_LONG_ROW = 600
"""From this length on, `np.nanmedian` takes one row at a time, into a result in C order."""


def _continuous(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    """Hyndman and Fan (1996), Sample quantiles in statistical packages."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest(n: Any, q: Any) -> Any:
    place = n * q - 1 - 0.5
    below = np.floor(place)
    return np.where((place == below) & (below % 2 == 1), below, below + 1)


_PICKED: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest,
}
_BLENDED: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(0.5, 0.5),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}


def _sorted_rows(x: Any, axes: tuple[int, ...], skips_nan: bool) -> tuple[Any, Any]:
    """With `axes` merged into the last, and how many elements of each row count."""
    kept = [k for k in range(x.ndim) if k not in axes]
    count = sizes.product(x.sizes[k] for k in axes)
    if len(axes) > 1 and not skips_nan:
        results = sizes.product(x.sizes[k] for k in kept)
        ops.require_at_least(results, 1, "cannot reshape array of size {} to merge its axes")
    rows = x.permuted([*kept, *axes]).reshape([*(x.sizes[k] for k in kept), count])
    return np.sort(rows), (rows == rows).sum(-1) if skips_nan else array_of(from_size(count))


def _pick(rows: Any, place: Any, count: Any) -> Any:
    """Each row's element at `place`, which may have more axes in front, kept below `count`."""
    index = np.maximum(np.minimum(fresh(ops.saturate(place.node, INT64)), count - 1), 0).node
    shape = ops.broadcast_shapes(index.shape, rows.sizes[:-1])
    outer = [ops.iota(shape, k) for k in range(len(shape) - rows.ndim + 1, len(shape))]
    return fresh([ops.gather(part, [*outer, index]) for part in rows.parts])


def _finished(result: Any, rows: Any, count: Any) -> Any:
    if result.dtype.kind in "biu":
        return result
    last, nan = _pick(rows, count - 1, count), array_of(np.nan, result.dtype)
    if result.dtype.kind == "c":  # NumPy gives the NaN itself, whose other part may be a number.
        nan = np.where(count == 0, nan, last)
    return np.where(np.isnan(last) | (count == 0), nan, result)


def _laid_out(result: Any, function: Any, x: Any, *fractions: Any, **options: Any) -> Any:
    """In the memory and byte order that NumPy's own way there gives, as tiny operands show."""
    if result.ndim < 2 and not (result.ndim and x.is_swapped):
        return result
    tiny = function(miniature(x, x.declared_dtype), *map(miniature, fractions), **options)
    result = fresh(result.parts, layout.order_of(tiny))
    return result if tiny.dtype.isnative else result.in_byte_order_of(x)


def _shaped(result: Any, x: Any, axes: tuple[int, ...], keepdims: Any, out: Any) -> Any:
    if flag(keepdims):
        result = np.expand_dims(result, [k - x.ndim for k in axes])
    return deliver(unboxed(result), out)


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: Any = False,
) -> Any:
    function = np.nanmedian if skips_nan else np.median
    if is_blank(x := array_of(a)):
        return deliver(answer_for_blanks(function, x, axis=axis, keepdims=flag(keepdims)), out)
    axes, dtype = axes_of(axis, x.ndim), FLOAT64 if x.dtype.kind in "biu" else x.dtype
    rows, count = _sorted_rows(x, axes, skips_nan)
    low, high = (
        _pick(rows, place // 2, count).astype(dtypes.computed_in(dtype))
        for place in (count - 1, count)
    )
    middle = np.where(count % 2 == 1, low, (low + high) / 2).astype(dtype)
    result = _laid_out(_finished(middle, rows, count), function, x, axis=axes)
    is_reordered = result.order != layout.c_order(result.ndim)
    length = rows.sizes[-1]
    if skips_nan and is_reordered and not is_open(length) and builder.at_least(length, _LONG_ROW):
        result = result.copy()
    return _shaped(result, x, axes, keepdims, out)


def _blend(rows: Any, count: Any, place: Any, method: str, is_weak_fraction: bool) -> Any:
    below = np.floor(place)
    low, high = _pick(rows, below, count), _pick(rows, below + 1, count)
    share = place - below
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, np.ones_like(share))
    dtype = result_type(rows, 0.0 if is_weak_fraction else share)
    gap = high - low
    rising, falling = low + gap * share.astype(dtype), high - gap * (1 - share).astype(dtype)
    return np.where(share >= 0.5, falling, rising)


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
) -> Any:
    x, fraction = array_of(a), array_of(q) if whole == 1 else array_of(q) / whole
    if weights is not None:
        raise folding.not_compiled("a quantile with weights")
    if x.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    if method not in _PICKED and method not in _BLENDED:
        raise ValueError(f"{method!r} is not a valid method. Use one of: {[*_BLENDED, *_PICKED]}")
    require((fraction >= 0) & (fraction <= 1), f"Quantiles must be in the range [0, {whole}]")
    function = np.nanquantile if skips_nan else np.quantile
    if is_blank(x):
        options = {"axis": axis, "method": method, "keepdims": flag(keepdims)}
        given = q if is_weak(q) and whole == 1 else 0.0 if is_weak(q) else fraction
        return deliver(answer_for_blanks(function, x, given, **options), out)
    if skips_nan and fraction.ndim:
        require_elements(sizes.product(x.sizes), "a quantile that skips NaN")
    axes = axes_of(axis, x.ndim)
    rows, count = _sorted_rows(x, axes, skips_nan)
    if not skips_nan:
        message = "cannot take a quantile of an axis with size {}"
        ops.require_at_least(rows.sizes[-1], 1, message, IndexError)
    given, fraction = fraction, fraction[(..., *[None] * (rows.ndim - 1))]
    place = (_PICKED | _BLENDED)[method](count.astype(fraction.dtype), fraction)
    if method in _PICKED or (method == "linear" and place.dtype.kind in "iu"):
        result = _pick(rows, place, count)
    else:
        result = _blend(rows, count, place.astype(result_type(place, 0.0)), method, is_weak(q))
    result = _laid_out(_finished(result, rows, count), function, x, given, axis=axes, method=method)
    return _shaped(result, x, axes, keepdims, out)


implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
implements(np.quantile)(partial(_quantile, 1, False))
implements(np.nanquantile)(partial(_quantile, 1, True))
implements(np.percentile)(partial(_quantile, 100, False))
implements(np.nanpercentile)(partial(_quantile, 100, True))
