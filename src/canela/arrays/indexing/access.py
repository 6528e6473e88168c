"""Reading and assigning through subscripts: views, gathers, scatters and masks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canela.arrays.indexing.subscripts import Picker, Subscript, parse
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray, fresh, from_memory, scalar
from canela.arrays.values.broadcasting import broadcast_shapes, is_open, stretched
from canela.arrays.values.evaluation import known
from canela.arrays.values.layout import Order
from canela.arrays.values.operands import (
    as_item,
    as_traced,
    broadcast_parts,
    cast_parts,
    common_order,
    is_weak,
    resolve_order,
)
from canela.arrays.values.selection import Selection, is_pending, positions_of
from canela.arrays.values.storage import part_type
from canela.graph import ops
from canela.graph.nodes import Iota, Node
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Shape, Size

_CHECKED_WHILE_TRACING = 1 << 20
"""A constant index array up to this size is looked at now, and needs no check in the program."""


@dataclass(frozen=True, slots=True)
class _Points:
    """The elements that index arrays pick. The arrays' own axes come first, as NumPy walks them."""

    indices: tuple[Node, ...]
    """One for each axis of the view, in the shape `shape` transposed by `order`."""
    shape: Shape
    order: Order


def _constant(array: TracedArray) -> Any:
    count = sizes.product(array.sizes)
    return known(array) if isinstance(count, int) and count <= _CHECKED_WHILE_TRACING else None


def _checked(picker: Picker, size: Size) -> Node:
    node = picker.array.node
    if isinstance(node.op, Iota) and all(
        map(sizes.nonnegative, (node.op.formula, size - 1 - node.op.formula))
    ):
        return node
    if (value := _constant(picker.array)) is None or not value.size:
        return ops.checked_index(node, size, picker.source_axis)
    low, high = int(value.min()), int(value.max())
    for index, needed in ((high, high + 1), (low, -low)):
        message = f"index {index} is out of bounds for axis {picker.source_axis} with size {{}}"
        ops.require_at_least(size, needed, message, IndexError)
    node = ops.cast(node, INT64)
    return node if low >= 0 else ops.where(node < 0, node + ops.size_value(size), node)


def _coordinates(mask: TracedArray) -> list[Node]:
    if (value := _constant(mask)) is not None:
        return [ops.constant(found, INT64) for found in np.nonzero(value)]
    rest, coordinates = positions_of(mask.node), []
    for size in mask.sizes[:0:-1]:
        coordinates.append(ops.apply("remainder", rest, ops.size_value(size)))
        rest = ops.apply("floor_divide", rest, ops.size_value(size))
    return [rest, *reversed(coordinates)]


def _points(subscript: Subscript, reading: bool) -> _Points:
    view, pickers, position = subscript.view, subscript.pickers, subscript.position
    picked: dict[int, Node] = {}
    for picker in pickers:
        found = _coordinates(picker.array) if picker.is_mask else [picker.array.node]
        picked.update(zip(picker.axes, found, strict=True))
    try:
        block = broadcast_shapes(*(node.shape for node in picked.values()))
    except ValueError:
        shapes = " ".join(ops.show_shape(node.shape) for node in picked.values())
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    for picker in pickers:
        if picker.is_mask or (0 in block and picker.array.ndim):
            continue
        array = picker.array
        if array.ndim and any(is_open(size) and size not in array.sizes for size in block):
            # NumPy checks an index array only as it uses it, which may turn out to be never.
            array = fresh(stretched(array.node, block, IndexError))
        picked[picker.axis] = _checked(replace(picker, array=array), view.sizes[picker.axis])
    others = [axis for axis in range(view.ndim) if axis not in picked]
    rest = tuple(view.sizes[axis] for axis in others)
    shape = rest[:position] + block + rest[position:]
    places = {axis: k if k < position else k + len(block) for k, axis in enumerate(others)}
    block_order = layout.c_order(len(block))
    if reading and all(size == 1 for size in rest) and len(block) > 1:
        block_order = common_order(*(p.array for p in pickers if not p.is_mask))
    inner = [axis for axis in resolve_order(view, "K") if axis in places]
    order = (*(position + axis for axis in block_order), *(places[axis] for axis in inner))
    walked = tuple(shape[axis] for axis in order)
    indices = []
    for axis in range(view.ndim):
        if axis in picked:
            node = ops.transpose(stretched(picked[axis], block, IndexError), block_order)
            indices.append(
                ops.view(ops.cast(node, INT64), walked, sizes.axes(walked)[: len(block)])
            )
        else:
            indices.append(ops.iota(walked, order.index(places[axis])))
    return _Points(tuple(indices), shape, order)


def _whole_mask(subscript: Subscript) -> TracedArray | None:
    """The mask, if there is just one and it covers every axis."""
    match subscript.pickers:
        case [picker] if picker.is_mask and picker.array.ndim == subscript.view.ndim:
            return picker.array
    return None


@implements(method="__getitem__")
def get(x: TracedArray, key: Any) -> TracedArray:
    subscript = parse(x, key)
    view = subscript.view
    if not subscript.pickers:
        if subscript.is_element:
            return scalar(view.parts)
        if subscript.copies:
            return fresh(view.parts, resolve_order(view, "K")).in_byte_order_of(x)
        return view
    order = view.order
    mask = _whole_mask(subscript)
    if mask is not None and _constant(mask) is None:
        fitted = ops.broadcast_to(mask.node, view.sizes)
        return Selection(from_memory(view.ordered(order), order).in_byte_order_of(x), fitted)
    points = _points(subscript, reading=True)
    indices = [points.indices[axis] for axis in order]
    parts = [ops.gather(part, indices) for part in view.ordered(order)]
    return from_memory(parts, points.order).in_byte_order_of(x) if points.shape else scalar(parts)


def assignable(value: Any, dtype: DType, rank: int) -> Any:
    """A number, or an array of at most `rank` axes: NumPy drops leading axes of size 1."""
    if is_weak(value):
        return value
    array = value if isinstance(value, TracedArray) else as_traced(value, dtype)
    if (extra := array.ndim - rank) <= 0:
        return array
    for size in array.sizes[:extra]:
        shown = ops.show_shape(array.sizes)
        ops.require_same(
            size, 1, f"could not broadcast input array from shape {shown} into {rank}-d"
        )
    shape = array.sizes[extra:]
    return array.viewed(shape, (0,) * extra + sizes.axes(shape))


def _spread_over_mask(subscript: Subscript, value: Any) -> Any:
    """The value on the view's axes, if one mask picks and the value is the same all along it."""
    (picker, *more), view = subscript.pickers, subscript.view
    if more or not picker.is_mask:
        return None
    if is_pending(value):
        mask = _whole_mask(subscript)
        if mask is not None and value.mask is ops.broadcast_to(mask.node, view.sizes):
            return value.dense
    rank = view.ndim - picker.array.ndim + 1
    value = assignable(value, view.dtype, rank)
    if is_weak(value):
        return value
    padded = [1] * (rank - value.ndim) + list(value.sizes)
    if padded.pop(subscript.position) != 1:
        return None
    padded[picker.axis : picker.axis] = [1] * picker.array.ndim
    return fresh([ops.reshape(part, padded) for part in value.parts])


def _scatter(subscript: Subscript, value: Any, dtype: DType, combine: str | None) -> None:
    view, points = subscript.view, _points(subscript, reading=False)
    value = assignable(value, dtype, len(points.shape))
    values = broadcast_parts(value, dtype, points.shape, points.order)
    order = view.order
    indices = [points.indices[axis] for axis in order]
    if 0 in view.sizes or 0 in points.shape:
        return
    stored_types = {part_type(x) for x in (dtype, view.dtype, view.storage.dtype)}
    if view.storage.is_spared and (not combine or (dtype == view.dtype and len(stored_types) == 1)):
        view.scatter(values, points.indices, combine)
        return
    pairs = zip(cast_parts(view.ordered(order), dtype), values, strict=True)
    parts = tuple(ops.scatter(base, part, indices, combine) for base, part in pairs)
    if view.storage.is_spared:
        picked = tuple(ops.gather(part, indices) for part in parts)
        view.scatter(cast_parts(picked, view.dtype), points.indices, None)
    else:
        view.store(cast_parts(parts, view.dtype), order)


def _is_same_view(a: TracedArray, b: Any) -> bool:
    return isinstance(b, TracedArray) and all(
        getattr(a, name) == getattr(b, name)
        for name in ("storage", "sizes", "index", "component", "dtype")
    )


@implements(method="__setitem__")
def assign(x: TracedArray, key: Any, value: Any) -> None:
    x.require_writeable()
    subscript = parse(x, key)
    view = subscript.view
    shape, dtype, order = view.sizes, view.dtype, view.order
    if not subscript.pickers:
        if not _is_same_view(view, value):
            if (
                subscript.is_element
                and isinstance(value, TracedArray)
                and value.ndim
                and dtype != BOOL
            ):
                np.empty(1, dtype)[0] = np.zeros((1,) * value.ndim)  # Newer releases refuse it.
            value = assignable(as_item(value, dtype), dtype, view.ndim)
            view.store(broadcast_parts(value, dtype, shape, order), order)
    elif (spread := _spread_over_mask(subscript, value)) is None:
        _scatter(subscript, value, dtype, None)
    else:
        (picker,) = subscript.pickers
        padded = picker.array.sizes + (1,) * (view.ndim - picker.axes.stop)
        mask = picker.array.viewed(padded, sizes.axes(padded)[: picker.array.ndim])
        store_where(view, spread, mask)


def store_where(x: TracedArray, value: Any, mask: TracedArray) -> None:
    """Assign a number or an array only where the mask is true. Both broadcast."""
    order = x.order
    (chosen,) = broadcast_parts(mask, BOOL, x.sizes, order)
    x.store(broadcast_parts(value, x.dtype, x.sizes, order), order, chosen)


def combine_at(x: TracedArray, key: Any, values: TracedArray, combine: str) -> None:
    """`ufunc.at` with the catalogue's entry `combine`, working in the values' type."""
    x.require_writeable()
    subscript = parse(x, key)
    if subscript.pickers:
        _scatter(subscript, values, values.dtype, combine)
        return
    view, order = subscript.view, subscript.view.order
    old = cast_parts(view.ordered(order), values.dtype)
    new = broadcast_parts(values, values.dtype, view.sizes, order)
    parts = tuple(ops.apply(combine, a, b) for a, b in zip(old, new, strict=True))
    view.store(cast_parts(parts, view.dtype), order)
