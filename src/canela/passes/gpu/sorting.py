"""Sorting as passes of a merge sort, and long scatters as a sort by destination."""

from collections.abc import Sequence

from canela.fusion.indexing import independent_axes
from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Iota, Node, Scatter
from canela.graph.staged import Keep, Merge
from canela.hardware.architecture import Architecture
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import axes, estimate

_FEW_WRITES = 256
"""A thread makes so many, one after another, in about the time of a sort's launches."""


def _merge(length: Node, keys: Node, *others: Node) -> list[Node]:
    source = emit(Merge(), [keys, length], keys.shape, INT64)
    moved = (ops.take_along_axis(x, source, x.ndim - 1) for x in (keys, *others))
    return [emit(Keep("it is one pass of a sort"), [x], x.shape, x.dtype) for x in moved]


def sort(x: Node, positions: bool) -> Node:
    """Along the last axis. In each pass, every element is found by a thread of its own."""
    extent = x.shape[-1]
    state = [x, ops.iota(x.shape, x.ndim - 1)] if positions else [x]
    if isinstance(extent, int):
        for power in range((extent - 1).bit_length()):
            state = _merge(ops.constant(1 << power, INT64), *state)
        return state[-1]

    def unsorted(length: Node, *_: Node) -> Node:
        return length < ops.size_value(extent)

    def step(length: Node, *arrays: Node) -> list[Node]:
        return [length + length, *_merge(length, *arrays)]

    return ops.while_loop(unsorted, step, [ops.constant(1, INT64), *state])[-1]


def scatter(architecture: Architecture, node: Node, operands: Sequence[Node]) -> Node | None:
    """A stable sort keeps the values of each destination in order, and sets destinations apart."""
    assert isinstance(node.op, Scatter)
    base, values, *indices = operands
    free = independent_axes(node)
    swept = [axis for axis in range(values.ndim) if axis not in free]
    rows = tuple(values.shape[axis] for axis in free)
    count = sizes.product(values.shape[axis] for axis in swept)
    if (
        estimate(count) <= _FEW_WRITES
        or estimate(sizes.product(rows)) >= architecture.enough_threads
    ):
        return None
    shape = (*rows, count)

    def arranged(x: Node) -> Node:
        return ops.reshape(ops.transpose(x, free + swept), shape)

    values, *indices = map(arranged, (values, *indices))
    moving = [k for k, index in enumerate(indices) if _varies_along(index, len(rows))]
    # Where every row has the same indices, as an embedding's do, one sort serves them all.
    kept = [any(_varies_along(indices[k], axis) for k in moving) for axis in range(len(rows))]
    reduced = (*(size if varies else 1 for size, varies in zip(rows, kept, strict=True)), count)
    key = ops.full(reduced, 0, INT64)
    for k in moving:
        index, last = (
            ops.view(indices[k], reduced, axes(reduced)),
            ops.size_value(base.shape[k] - 1),
        )
        key = key * (last + 1) + ops.apply("maximum", ops.apply("minimum", index, last), 0)
    order = ops.broadcast_to(sort(key, positions=True), shape)
    values, *indices = (
        ops.take_along_axis(x, order, len(rows)) if _varies_along(x, len(rows)) else x
        for x in (values, *indices)
    )
    grouped = Scatter(node.op.combine, grouped=True)
    return emit(grouped, [base, values, *indices], base.shape, base.dtype)


def _varies_along(x: Node, axis: int) -> bool:
    counter = sizes.symbols_of(axes(x.shape)[axis])
    for leaf, index in strides.leaves(x):
        used = (
            sizes.index_at((leaf.op.formula,), leaf.shape, index)
            if isinstance(leaf.op, Iota)
            else index
        )
        if not counter.isdisjoint(sizes.symbols_of(*used)):
            return True
    return False
