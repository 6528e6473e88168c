"""Differences, integrals and interpolation of sampled functions."""

from typing import Any

import numpy as np

from canela.arrays.derivatives import differentiated_as
from canela.arrays.functions.parameters import (
    ABSENT,
    array_of,
    axes_of,
    axis_of,
    cut,
    operand_of,
    replaced,
    require,
)
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh, wrap
from canela.arrays.values.operands import result_type
from canela.graph import ops
from canela.types.dtypes import BOOL, FLOAT64


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    x, n = array_of(a), int(n)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return x
    axis = axis_of(axis, x.ndim)
    pieces = [array_of(piece) for piece in (prepend, x, append) if piece is not ABSENT]
    if len(pieces) > 1:
        slab = replaced(x.sizes, axis, 1)
        x = np.concatenate([p if p.ndim else broadcast_to(p, slab) for p in pieces], axis)
    for _ in range(n):
        x = (np.not_equal if x.dtype == BOOL else np.subtract)(cut(x, axis, 1), cut(x, axis, 0, -1))
    return x


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = array_of(ary).ravel()
    pieces = [array_of(p) for p in (to_begin, x[1:] - x[:-1], to_end) if p is not None]
    result = np.concatenate(pieces, None, dtype=x.dtype)
    return result.astype(x.declared_dtype, copy=False) if len(pieces) > 1 else result


def _weighted(weights: tuple[Any, Any, Any], x: Any, axis: int, start: int, stop: int) -> Any:
    """A three-point stencil, at the positions from `start` to `stop`; 0 as `stop` is the end."""
    first, second, third = (
        weight * cut(x, axis, start + k, stop + k or None) for k, weight in enumerate(weights)
    )
    return first + second + third


def _even_slopes(x: Any, axis: int, step: Any, edge_order: int) -> tuple[Any, Any, Any]:
    inner = (cut(x, axis, 2) - cut(x, axis, 0, -2)) / (2.0 * step)
    if edge_order == 1:
        return (
            diff(cut(x, axis, 0, 2), 1, axis) / step,
            inner,
            diff(cut(x, axis, -2), 1, axis) / step,
        )
    head = _weighted((-1.5 / step, 2.0 / step, -0.5 / step), x, axis, 0, 1)
    return head, inner, _weighted((0.5 / step, -2.0 / step, 1.5 / step), x, axis, -3, -2)


def _uneven_slopes(x: Any, axis: int, steps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    steps = steps[(..., *[None] * (x.ndim - 1 - axis))]
    p, q = steps[:-1], steps[1:]
    weights = -q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))
    inner = _weighted(weights, x, axis, 0, -2)
    if edge_order == 1:
        return _even_slopes(x, axis, steps[0], 1)[0], inner, _even_slopes(x, axis, steps[-1], 1)[2]
    p, q = steps[0], steps[1]
    weights = -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
    head = _weighted(weights, x, axis, 0, 1)
    p, q = steps[-2], steps[-1]
    weights = q / (p * (p + q)), -(q + p) / (p * q), (2.0 * q + p) / (q * (p + q))
    return head, inner, _weighted(weights, x, axis, -3, -2)


def _slopes(x: Any, axis: int, spacing: Any, edge_order: int) -> tuple[Any, ...]:
    if not getattr(spacing, "ndim", 0):
        return _even_slopes(x, axis, spacing, edge_order)
    if spacing.ndim != 1:
        raise ValueError("distances must be either scalars or 1d")
    steps = diff(spacing.astype(result_type(spacing, 0.0)))
    is_even = (steps == steps[0]).all()
    even = _even_slopes(x, axis, steps[0], edge_order)
    return tuple(map(np.where, [is_even] * 3, even, _uneven_slopes(x, axis, steps, edge_order)))


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x, spacings, edge_order = array_of(f), [*map(operand_of, varargs or [1.0])], int(edge_order)
    x, axes = x.astype(FLOAT64) if x.dtype.kind in "iu" else x, axes_of(axis, x.ndim)
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    for k, spacing in zip(axes, spacings, strict=True):
        if getattr(spacing, "ndim", 0) == 1:
            ops.require_same(spacing.sizes[0], x.sizes[k], "there are {} distances for {} samples")
            ops.require_at_least(x.sizes[k], 2, "{} coordinates have no distance", IndexError)
    results = []
    for k, spacing in zip(axes, spacings, strict=True):
        ops.require_at_least(x.sizes[k], edge_order + 1, "a gradient of {} samples needs {}")
        pieces = _slopes(x, k, spacing, edge_order)
        results.append(np.zeros_like(x))
        results[-1][...] = np.concatenate(pieces, k, dtype=x.dtype, casting="unsafe")
    return results[0] if len(axes) == 1 else tuple(results)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = array_of(y)
    axis = axis_of(axis, y.ndim)
    if x is not None and (x := array_of(x)).ndim == 1:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - axis))]
    elif x is not None:
        dx = diff(x, 1, axis - y.ndim)
    return (dx * (cut(y, axis, 1) + cut(y, axis, 0, -1)) / 2.0).sum(axis)


def _ends(segment: Any, knots: Any, values: Any) -> list[Any]:
    return [
        fresh(ops.gather(table.node, [(segment + k).node]))
        for table in (knots, values)
        for k in (0, 1)
    ]


def _on_segment(x: Any, below: Any, knots: Any, values: Any) -> Any:
    """The plain formula. A knot belongs to the segment that it starts, or else to the last."""
    x0, x1, y0, y1 = _ends(np.minimum(below, knots.size - 2), knots, values)
    share = (x - x0) / (x1 - x0)
    return np.where(x0 == x1, y1, (1 - share) * y0 + share * y1)


def _interpolated(x: Any, knots: Any, values: Any, left: Any, right: Any) -> Any:
    below = knots.searchsorted(x, "right") - 1
    x0, x1, y0, y1 = _ends(below, knots, values)
    slope = (y1 - y0) / (x1 - x0)
    forwards, backwards = slope * (x - x0) + y0, slope * (x - x1) + y1
    # Infinite values make NaN from one end, and may not from the other.
    backwards = np.where(np.isnan(backwards) & (y0 == y1), y0, backwards)
    inner = np.where(x == x0, y0, np.where(np.isnan(forwards), backwards, forwards))
    inner = np.where(np.isnan(x) & (array_of(knots.size) > 1), x, inner)
    inner = differentiated_as(inner, lambda: _on_segment(x, below, knots, values))
    return np.where(x > knots[-1], right, np.where(x < knots[0], left, inner))


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, knots = (array_of(given).astype(FLOAT64, casting="safe") for given in (x, xp))
    values = array_of(fp, result_type(array_of(fp), FLOAT64))
    if knots.ndim != 1 or values.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    ops.require_same(knots.sizes[0], values.sizes[0], "fp and xp are not of the same length.")
    ops.require_at_least(knots.sizes[0], 1, "array of sample points is empty")
    if period is not None:
        period, left, right = abs(array_of(period)), None, None
        require(period != 0, "period must be a non-zero value")
        x, order = x % period, np.argsort(knots % period)
        knots, values = (knots % period)[order], values[order]
        knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = np.concatenate([values[-1:], values, values[:1]])
    left, right = (
        values[end] if given is None else array_of(given, values.dtype)
        for given, end in ((left, 0), (right, -1))
    )
    tables = zip(values.parts, left.parts, right.parts, strict=True)
    return wrap([_interpolated(x, knots, *map(fresh, table)).node for table in tables])
