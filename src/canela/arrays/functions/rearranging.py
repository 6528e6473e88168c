"""Copies that rotate, repeat, insert or drop elements."""

from typing import Any

import numpy as np

from canela.arrays.functions.creation import ones, zeros
from canela.arrays.functions.lookup import flatnonzero, take
from canela.arrays.functions.parameters import (
    along,
    array_of,
    at,
    axes_of,
    axis_of,
    count_of,
    cut,
    replaced,
    require,
    shape_of,
)
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.arrays.values.array import fresh, from_memory
from canela.arrays.values.operands import from_size, resolve_order, to_shape, to_size
from canela.graph import builder, ops
from canela.graph.library.selection import run_numbers
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size


def _rolled(node: Node, axis: int, shift: Size) -> Node:
    count = node.shape[axis]
    if isinstance(count, int) and count:
        shift = shift % count
    is_known = isinstance(shift, int) and builder.hint(count) is not None
    if is_known and builder.at_least(count, sizes.maximum(shift, -shift)):
        seam = count - shift if builder.at_least(shift, 0) else -shift
        ends = ops.slice_axis(node, axis, seam, count - seam), ops.slice_axis(node, axis, 0, seam)
        return ops.concatenate(ends, axis)
    index = sizes.axes(node.shape)
    return ops.view(node, node.shape, replaced(index, axis, (index[axis] - shift) % count))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = array_of(a)
    if axis is None:
        return _roll(x.reshape(-1), shift, 0).reshape(x.shape)
    shifts, axes = to_shape(shift), [axis_of(from_size(k), x.ndim) for k in to_shape(axis)]
    order, totals = resolve_order(x), dict[int, Size]()
    for k in range(np.broadcast_shapes(len(shifts), len(axes))[0]):
        place = order.index(axes[k % len(axes)])
        totals[place] = totals.get(place, 0) + shifts[k % len(shifts)]
    parts = x.ordered(order)
    for place, total in () if 0 in x.sizes else totals.items():
        parts = [_rolled(part, place, total) for part in parts]
    return from_memory(parts, order)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    x, counts = array_of(A), shape_of(reps)
    x, counts = x[(*[None] * (len(counts) - x.ndim), ...)], (1,) * (x.ndim - len(counts)) + counts
    if all(count == 1 for count in counts):
        return x.copy("K")
    shape = tuple(n * count for n, count in zip(x.sizes, counts, strict=True))
    if 0 in shape:
        return zeros(shape, x.dtype)
    index = tuple(i % n for i, n in zip(sizes.axes(shape), x.sizes, strict=True))
    return fresh([ops.view(part, shape, index) for part in x.parts])


@implements(np.repeat, method="repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (x, axis), counts = along(a, axis), array_of(repeats)
    if counts.ndim > 1:
        raise ValueError("repeats must have at most one dimension")
    if not counts.ndim or counts.sizes == (1,):
        count = count_of(counts[0] if counts.ndim else repeats)
        shape = replaced(x.sizes, axis, x.sizes[axis] * count)
        if 0 in shape:
            return zeros(shape, x.dtype)
        index = replaced(sizes.axes(shape), axis, sizes.axes(shape)[axis] // count)
        return fresh([ops.view(part, shape, index) for part in x.parts])
    counts = broadcast_to(counts.astype(INT64, casting="safe"), x.shape[axis])
    require(counts >= 0, "repeats may not contain negative values.")
    total = context.tracing().size_from(counts.sum().node, 0)
    sources = run_numbers(counts.cumsum().node, total)
    return fresh([ops.take(part, sources, axis) for part in x.parts])


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    x, shape = array_of(a), shape_of(new_shape)
    result = zeros(shape, x.dtype)
    result.flat = x
    return result.in_byte_order_of(x) if 0 in (*x.sizes, *shape) else result


def _fortran_kept(result: Any, x: Any) -> Any:
    return result.astype(x.dtype, "F" if resolve_order(x, "A")[:1] > (0,) else "C", copy=False)


def _without(x: Any, axis: int, position: Size) -> Any:
    count = x.sizes[axis] - 1
    is_before = ops.iota(replaced(x.sizes, axis, count), axis) < ops.size_value(position)
    shifts = ([ops.slice_axis(part, axis, start, count) for start in (0, 1)] for part in x.parts)
    return fresh([ops.where(is_before, *pair) for pair in shifts])


def _place(index: Any, count: Size, limit: Size) -> Size:
    """A position below `limit`, which counts back from `count` if it is negative."""
    position, message = to_size(index), "the index is out of bounds for the axis"
    ops.require_at_least(position, -count, message, IndexError)
    ops.require_at_least(limit, position + 1, message, IndexError)
    return position + count * sizes.minimum(sizes.maximum(-position, 0), 1)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = along(arr, axis)
    count = x.sizes[axis]
    if not isinstance(obj, slice) and not array_of(obj).ndim:
        return _fortran_kept(_without(x, axis, _place(obj, count, count)), x)
    if not isinstance(obj, slice) and array_of(obj).dtype == BOOL:
        ops.require_same(array_of(obj).sizes[0], count, "the mask has size {}, and the axis {}")
    kept = ones(count, BOOL)
    kept[obj] = False
    result = x[at(axis, kept)]
    return _fortran_kept(result, x) if isinstance(obj, slice) else result


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, axis = along(arr, axis)
    count, values = x.sizes[axis], array_of(values, x.dtype)
    if isinstance(obj, slice):
        obj = positions(count)[obj]
    places = array_of(obj)
    places = flatnonzero(places) if places.dtype == BOOL else places
    if places.ndim > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if not places.ndim or places.sizes == (1,):
        seam = from_size(_place(places[0] if places.ndim else obj, count, count + 1))
        values = values[(*[None] * (x.ndim - values.ndim), ...)]
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        block = broadcast_to(values, replaced(x.sizes, axis, values.sizes[axis]))
        pieces = [cut(x, axis, None, seam), block, cut(x, axis, seam)]
        return _fortran_kept(np.concatenate(pieces, axis), x)
    places = places.astype(INT64)
    inside = (places >= -x.shape[axis]) & (places <= x.shape[axis])
    require(inside, "the index is out of bounds for the axis", IndexError)
    places = np.where(places < 0, places + x.shape[axis], places)
    block = broadcast_to(values, replaced(x.sizes, axis, places.sizes[0]))
    # A stable sort puts each new element before the old one that has its position.
    sources = np.argsort(np.concatenate([places, positions(count)]), kind="stable")
    return _fortran_kept(take(np.concatenate([block, x], axis), sources, axis), x)


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    x, ends = array_of(filt), set(trim.lower())
    if not ends <= {"f", "b"}:
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    result = x
    for k in axes_of(axis, x.ndim):
        kept, index = x.any(tuple(set(range(x.ndim)) - {k})), positions(x.sizes[k])
        start = index.min(initial=x.shape[k], where=kept) if "f" in ends else 0
        stop = index.max(initial=-1, where=kept) + 1 if "b" in ends else x.shape[k] * kept.any()
        result = cut(result, k, start, stop)
    return result
