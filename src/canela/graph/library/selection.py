"""Searching and selecting along an axis. Positions are int64."""

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Combiner, Node, Reduce
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size


def _extreme(kind: Combiner, positions: Node) -> Node:
    """Along the last axis. Unlike `ops.reduce`, this gives the identity if that is empty."""
    return emit(Reduce(kind, (positions.ndim - 1,)), (positions,), positions.shape[:-1], INT64)


def last_true(mask: Node) -> Node:
    """Along the last axis; -1 where there is none."""
    positions = ops.where(mask, ops.iota(mask.shape, mask.ndim - 1), -1)
    return ops.apply("maximum", _extreme("maximum", positions), -1)


def first_true(mask: Node) -> Node:
    """Along the last axis; -1 where there is none."""
    missing = dtypes.limits(INT64)[1]
    first = _extreme("minimum", ops.where(mask, ops.iota(mask.shape, mask.ndim - 1), missing))
    return ops.where(first < missing, first, -1)


def run_numbers(ends: Node, total: Size) -> Node:
    """For each of `total` places, which run it lies in. Run `k` stops before `ends[k]`."""
    starts = ops.scatter(ops.full((total + 1,), 0, INT64), ops.full((), 1, INT64), [ends], "add")
    return ops.scan("add", ops.slice_axis(starts, 0, 0, total), 0)


def coordinates(mask: Node) -> list[Node]:
    """For each axis, where along it the true elements are, in C order."""
    flat, strides = ops.nonzero(mask), sizes.contiguous_strides(mask.shape)
    wholes = [ops.apply("floor_divide", flat, ops.size_value(stride)) for stride in strides]
    pairs = zip(wholes, mask.shape, strict=True)
    return [ops.apply("remainder", whole, ops.size_value(size)) for whole, size in pairs]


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
