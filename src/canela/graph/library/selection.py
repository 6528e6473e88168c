"""Searching, counting and selecting along an axis. Positions and counts are int64.

A `value` or `start` broadcasts against the other axes of `x`, and a value has the type of `x`.
"""

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Node, Reduce
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size


def _against(x: Node, axis: int, *others: Node) -> tuple[list[Node], int]:
    """All broadcast to one shape, and where `axis` is in it."""
    lanes = ops.broadcast_shapes(x.shape[:axis] + x.shape[axis + 1 :], *(y.shape for y in others))
    moved = axis + len(lanes) + 1 - x.ndim
    shape = (*lanes[:moved], x.shape[axis], *lanes[moved:])
    spread = [ops.expand_dims(ops.broadcast_to(y, lanes), [moved]) for y in others]
    return [ops.broadcast_to(y, shape) for y in (x, *spread)], moved


def _extreme(op: Reduce, positions: Node) -> Node:
    """Unlike `ops.reduce`, this gives the identity over an empty axis."""
    shape = tuple(size for axis, size in enumerate(positions.shape) if axis not in op.axes)
    return emit(op, (positions,), shape, INT64)


def find_last(x: Node, value: Node, axis: int) -> Node:
    (x, value), axis = _against(x, axis, value)
    positions = ops.where(ops.apply("equal", x, value), ops.iota(x.shape, axis), -1)
    return ops.apply("maximum", _extreme(Reduce("maximum", (axis,)), positions), -1)


def find_first(x: Node, value: Node, start: Node, axis: int) -> Node:
    (x, value, start), axis = _against(x, axis, value, start)
    position, missing = ops.iota(x.shape, axis), dtypes.limits(INT64)[1]
    matches = ops.apply("equal", x, value) & (position >= start)
    first = _extreme(Reduce("minimum", (axis,)), ops.where(matches, position, missing))
    return ops.where(first < missing, first, -1)


def count(comparison: str, x: Node, value: Node, axis: int) -> Node:
    """How many elements satisfy `comparison(element, value)`."""
    (x, value), axis = _against(x, axis, value)
    return ops.reduce("add", ops.cast(ops.apply(comparison, x, value), INT64), [axis])


def pop_smallest(x: Node, axis: int) -> tuple[Node, Node]:
    """The first minimum's position, and `x` with its type's greatest value there."""
    position = ops.reduce("argmin", x, [axis])
    there = ops.apply("equal", ops.iota(x.shape, axis), ops.expand_dims(position, [axis]))
    return position, ops.where(there, dtypes.limits(x.dtype)[1], x)


def index_add(x: Node, index: Node, y: Node, axis: int) -> Node:
    """`x` with the slices of `y` added at `index`, in order. Raises IndexError."""
    indices = ops.indices_along(x.shape, ops.checked_index(index, x.shape[axis], axis), axis)
    slices = ops.broadcast_to(y, indices[0].shape)
    return ops.scatter(x, slices, indices, "bitwise_or" if x.dtype == BOOL else "add")


def top_k(x: Node, k: Size, axis: int, largest: bool = True) -> tuple[Node, Node]:
    """(values, positions), best first. Equal values keep their order, and NaN is the greatest."""
    size = x.shape[axis]
    ops.require_at_least(k, 0, "k cannot be negative, but is {}")
    ops.require_at_least(size, k, "an axis of size {} has no top {}")
    if k == 1 and (largest or not dtypes.is_float(x.dtype)):
        positions = ops.reduce("argmax" if largest else "argmin", x, [axis], keepdims=True)
    elif largest:
        # Sorting the reversed axis and reading it backwards keeps ties in their first order.
        backwards = ops.sort(ops.flip(x, axis), axis, positions=True)
        positions = ops.size_value(size - 1) - ops.slice_axis(backwards, axis, size - 1, k, -1)
    else:
        positions = ops.slice_axis(ops.sort(x, axis, positions=True), axis, 0, k)
    return ops.take_along_axis(x, positions, axis), positions
