"""Convolution of vectors, phase unwrapping and window functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import installed
from canela.arrays.functions.parameters import array_of, axis_of, cut, nonnegative_part
from canela.arrays.functions.products import bilinear
from canela.arrays.functions.ranges import positions
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import from_size, resolve_order, result_type, to_size
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Size

_MODES = ("valid", "same", "full")


def _slid(before: Size, after: Size, signal: Node, taps: Node) -> Node:
    """Taps that hang over an end add nothing, even if they are infinite."""
    wide = dtypes.computed_in(signal.dtype)
    (length,), (width,) = signal.shape, taps.shape
    shape = width, before + length + after - width + 1
    tap, place = sizes.axes(shape)
    windows = ops.view(ops.pad(ops.cast(signal, wide), [(before, after)]), shape, (tap + place,))
    weights = ops.view(ops.cast(taps, wide), shape, (tap,))
    if dtypes.is_float(wide) and (before, after) != (0, 0):
        source = ops.formula(shape, tap + place - before)
        weights = ops.where((source >= 0) & (source < ops.size_value(length)), weights, 0)
    terms = windows & weights if wide == BOOL else windows * weights
    return ops.cast(ops.reduce("add", terms, [0]), signal.dtype)


def _correlated(signal: Any, taps: Any, mode: Any) -> Any:
    if (mode := _MODES[mode] if mode in range(3) else mode) not in _MODES:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    reach = taps.sizes[0] - 1
    before = {"valid": 0, "same": taps.sizes[0] // 2, "full": reach}[mode]
    after = {"valid": 0, "same": reach - before, "full": reach}[mode]
    return fresh(bilinear(partial(_slid, before, after), signal, taps))


def _vectors(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = np.atleast_1d(array_of(a), array_of(v))
    if a.ndim > 1 or v.ndim > 1:
        raise ValueError("object too deep for desired array")
    for x in (a, v):
        ops.require_at_least(x.sizes[0], 1, "the vectors cannot be empty")
    return a, v


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors(a, v)
    if builder.at_least(a.sizes[0], v.sizes[0]):
        return _correlated(a, v.conj(), mode)
    return _correlated(v.conj(), a, mode)[::-1].copy()


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _vectors(a, v)
    (m,), (n,) = a.sizes, v.sizes
    if builder.hint(m - n) is None and mode in ("same", "valid"):
        # Which is the longer depends on data, and only the full result is the same either way.
        reach = from_size(sizes.minimum(m, n) - 1)
        start, count = (reach, -reach) if mode == "valid" else (reach // 2, 0)
        return _convolve(a, v)[start:][: from_size(sizes.maximum(m, n)) + count].copy()
    in_order = (builder.hint(m - n) is None and mode == "full") or builder.at_least(m, n)
    return _correlated(a, v[::-1], mode) if in_order else _correlated(v, a[::-1], mode)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    x = array_of(p)
    axis = axis_of(axis, x.ndim)
    jumps = np.diff(x, axis=axis)
    dtype = result_type(jumps, period)
    is_whole = dtypes.is_integer(dtype)
    half = period // 2 if is_whole else period / 2
    folded = (jumps + half) % period - half
    is_ambiguous = (folded == -half) & (jumps > 0) & (period % 2 == 0 if is_whole else True)
    folded = np.where(is_ambiguous, half, folded)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    result = x.astype(dtype)
    if installed.UNWRAP_PUTS_ITS_AXIS_LAST:
        result = fresh(result.parts, [*(k for k in resolve_order(x, "K") if k != axis), axis])
    cut(result, axis, 1)[...] = cut(x, axis, 1) + np.where(is_small, 0, folded - jumps).cumsum(axis)
    return result


def _window(shape: Callable[[Any, Any], Any], M: Any) -> Any:
    """`shape` gets twice the distance from the centre, and the greatest that it can be."""
    count = from_size(nonnegative_part(to_size(M)))
    offsets = (2 * positions(count) + (1 - count)).astype(float)
    return np.ones_like(offsets) if count == 1 else shape(offsets, count - 1)


def _cosines(*weights: float) -> Callable[[Any, Any], Any]:
    return lambda offsets, reach: sum(
        (w * np.cos(k * math.pi * offsets / reach) for k, w in enumerate(weights[1:], 1)),
        weights[0],
    )


implements(np.hanning)(partial(_window, _cosines(0.5, 0.5)))
implements(np.hamming)(partial(_window, _cosines(0.54, 0.46)))
implements(np.blackman)(partial(_window, _cosines(0.42, 0.5, 0.08)))
implements(np.bartlett)(partial(_window, lambda offsets, reach: 1 - abs(offsets) / reach))
