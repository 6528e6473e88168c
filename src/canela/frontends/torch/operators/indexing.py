"""Gathers and scatters, and the operators whose results have a size that depends on the data."""

from collections.abc import Sequence

from canela.frontends.torch.operators.table import (
    Call,
    Scalar,
    as_node,
    at_least_1d,
    axis_of,
    operator,
)
from canela.graph import ops
from canela.graph.library import selection
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64, UINT8
from canela.types.sizes import Size

_COMBINERS = {
    None: None,
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


def _advanced(x: Node, indices: Sequence[Node | None]) -> list[Node]:
    """One index for each axis of `x[indices]`. A mask stands for the positions that it picks."""
    arrays: dict[int, Node] = {}
    axis = 0
    for index in indices:
        masks = index is not None and index.dtype in (BOOL, UINT8)
        if index is not None and masks:
            arrays.update(enumerate(selection.coordinates(ops.cast(index, BOOL)), axis))
        elif index is not None:
            arrays[axis] = ops.checked_index(index, x.shape[axis], axis)
        axis += index.ndim if index is not None and masks else 1
    picked = ops.broadcast_shapes(*(index.shape for index in arrays.values()))
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    adjacent = max(arrays) - min(arrays) + 1 == len(arrays)
    first = min(arrays) if adjacent else 0
    shape = [x.shape[axis] for axis in others]
    shape[first:first] = picked
    trailing = (1,) * (len(others) - first)
    places = {axis: ops.reshape(index, index.shape + trailing) for axis, index in arrays.items()}
    for k, axis in enumerate(others):
        places[axis] = ops.iota(tuple(shape), k if k < first else k + len(picked))
    return [ops.broadcast_to(places[axis], tuple(shape)) for axis in range(x.ndim)]


@operator("index.Tensor", "_unsafe_index")
def index(x: Node, indices: Sequence[Node | None]) -> Node:
    return ops.gather(x, _advanced(x, indices))


@operator("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False, *_: object
) -> Node:
    values = ops.cast(values, x.dtype)
    match [index for index in indices if index is not None]:
        case [mask] if mask is indices[0] and mask.dtype == BOOL and values.size == 1:
            value, trailing = ops.reshape(values, ()), (1,) * (x.ndim - mask.ndim)
            mask = ops.reshape(mask, mask.shape + trailing)
            return ops.where(mask, x + value if accumulate else value, x)
    places = _advanced(x, indices)
    values = ops.reshape(values, values.shape[max(values.ndim - places[0].ndim, 0) :])
    return ops.scatter(x, values, places, "add" if accumulate else None)


@operator("index_select")
def index_select(x: Node, dim: int, index: Node) -> Node:
    axis, rows = axis_of(dim, x), at_least_1d(x)
    checked = ops.checked_index(at_least_1d(index), rows.shape[axis], axis, wrap=False)
    taken = ops.take(rows, checked, axis)
    return taken if x.ndim else ops.reshape(taken, ())


def _along(x: Node, dim: int, index: Node) -> list[Node]:
    axis, index = axis_of(dim, x), at_least_1d(index)
    checked = ops.checked_index(index, x.shape[axis], axis, wrap=False, error=RuntimeError)
    return [checked if k == axis else ops.iota(index.shape, k) for k in range(x.ndim)]


@operator("gather.default")
def gather(x: Node, dim: int, index: Node) -> Node:
    if 0 in index.shape:
        return ops.full(index.shape, 0, x.dtype)
    rows = at_least_1d(x)
    return ops.reshape(ops.gather(rows, _along(rows, dim, index)), index.shape)


def _scatter(x: Node, dim: int, index: Node, source: Scalar, combine: str | None) -> Node:
    if 0 in index.shape:
        return x
    rows, values = at_least_1d(x), as_node(source, x.dtype)
    for axis, size in enumerate(at_least_1d(index).shape if values.ndim else ()):
        values = ops.slice_axis(values, axis, 0, size)
    return ops.reshape(ops.scatter(rows, values, _along(rows, dim, index), combine), x.shape)


@operator("scatter")
def scatter(x: Node, dim: int, index: Node, source: Scalar, *, reduce: str | None = None) -> Node:
    return _scatter(x, dim, index, source, _COMBINERS[reduce])


@operator("scatter_add")
def scatter_add(x: Node, dim: int, index: Node, source: Node) -> Node:
    return _scatter(widen(x), dim, index, source, "add")


@operator("scatter_reduce")
def scatter_reduce(
    x: Node, dim: int, index: Node, source: Node, reduce: str, *, include_self: bool = True
) -> Node:
    start, (least, greatest) = widen(x), dtypes.limits(x.dtype)
    if not include_self:
        identity = {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0)
        start = _scatter(start, dim, index, identity, None)
    result = _scatter(start, dim, index, source, _COMBINERS[reduce])
    if reduce != "mean":
        return result
    counts = _scatter(ops.full(x.shape, include_self, INT64), dim, index, 1, "add")
    divisor = ops.cast(ops.apply("maximum", counts, 1), result.dtype)
    return ops.apply("divide" if dtypes.is_float(x.dtype) else "floor_divide", result, divisor)


@operator("index_reduce")
def index_reduce(
    x: Node, dim: int, index: Node, source: Node, reduce: str, *, include_self: bool = True
) -> Node:
    trailing = (1,) * (x.ndim - 1 - axis_of(dim, x))
    spread = ops.reshape(index, (index.size, *trailing) if x.ndim else ())
    spread = ops.broadcast_to(spread, source.shape)
    return scatter_reduce(x, dim, spread, source, reduce, include_self=include_self)


def _ranks(mask: Node) -> Node:
    """For each element, how many before it are true."""
    flags = ops.cast(ops.reshape(mask, (mask.size,)), INT64)
    return ops.reshape(ops.scan("add", flags, 0) - flags, mask.shape)


@operator("masked_scatter")
def masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    mask = ops.broadcast_to(mask, ops.broadcast_shapes(x.shape, mask.shape))
    enough = ops.reduce("add", ops.cast(mask, INT64)) <= ops.size_value(source.size)
    ops.check(enough, RuntimeError, "Number of elements of source < number of ones in mask".format)
    return ops.where(mask, ops.take(ops.reshape(source, (source.size,)), _ranks(mask), 0), x)


@operator("masked_scatter_backward")
def masked_scatter_gradient(gradient: Node, mask: Node, shape: Sequence[int]) -> Node:
    blank, mask = ops.full(tuple(shape), 0, gradient.dtype), ops.broadcast_to(mask, gradient.shape)
    flat = ops.reshape(blank, (blank.size,))
    return ops.reshape(
        ops.scatter(flat, ops.where(mask, gradient, 0), [_ranks(mask)], "add"), shape
    )


@operator("masked_select")
def masked_select(x: Node, mask: Node) -> Node:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    x, mask = ops.broadcast_to(x, shape), ops.broadcast_to(mask, shape)
    return ops.take(ops.reshape(x, (x.size,)), ops.nonzero(mask), 0)


@operator("nonzero")
def nonzero(x: Node) -> Node:
    columns = selection.coordinates(at_least_1d(ops.cast(x, BOOL)))
    table = ops.concatenate([ops.expand_dims(column, [1]) for column in columns], 1)
    return ops.slice_axis(table, 1, 0, x.ndim)


@operator("searchsorted")
def search_sorted(
    ordered: Node,
    values: Scalar,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Node | None = None,
    call: Call,
) -> Node:
    if sorter is not None:
        ordered = gather(ordered, -1, sorter)
    ordered, values = ops.cast(ordered, call.promoted), as_node(values, call.promoted)
    right = right or side == "right"
    if ordered.ndim == 1:
        return ops.search(ordered, values, "right" if right else "left")
    rows, points = (
        ops.expand_dims(ordered, [ordered.ndim - 1]),
        ops.expand_dims(values, [values.ndim]),
    )
    past = rows > points if right else rows >= points
    return ops.reduce("add", ops.cast(~past, INT64), [values.ndim])


@operator("bucketize")
def bucketize(values: Scalar, edges: Node, *, right: bool = False, call: Call) -> Node:
    return search_sorted(edges, values, right=right, call=call)


@operator("repeat_interleave.Tensor")
def repeat_positions(counts: Node, *, output_size: Size | None = None) -> Node:
    counts = ops.cast(at_least_1d(counts), INT64)
    ops.check(
        ops.reduce("minimum", counts >= 0), RuntimeError, "repeats can not be negative".format
    )
    total = ops.bind(ops.reduce("add", counts))
    if output_size is not None:
        ops.require_same(output_size, total, "output_size is {}, but must be {}", RuntimeError)
    positions = ops.iota((total if output_size is None else output_size,), 0)
    return ops.search(ops.scan("add", counts, 0), positions, "right")
