"""Gathers, scatters, and the operators whose results have a size that depends on the data."""

from collections.abc import Sequence

from canela.frontends.onnx import known
from canela.frontends.onnx.known import axis_of
from canela.frontends.onnx.operators.table import choice, operator
from canela.graph import builder, library, nodes, ops
from canela.graph.library import selection
from canela.graph.library.quantisation import look_up
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64

_COMBINERS = {
    "none": None,
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}
_BOOL_COMBINERS = {"add": "bitwise_or", "multiply": "bitwise_and"}


@operator("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0) -> Node:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(indices.op, nodes.Constant) and indices.size == 1:
        given = int(indices.op.value.item())
        message = f"index {given} is out of bounds for axis {axis} with size {{}}"
        ops.require_at_least(size, given + 1 if given >= 0 else -given, message, IndexError)
        one = ops.slice_axis(x, axis, given if given >= 0 else size + given, 1)
        return ops.reshape(one, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return look_up(x, ops.indices_along(x.shape, ops.checked_index(indices, size, axis), axis))


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Node, indices: Node) -> Node:
    rows = ops.expand_dims(x, [0]) if x.ndim == 1 else x
    return gather(rows, ops.reshape(indices, (indices.size,)), axis=-1)


def _element_indices(x: Node, indices: Node, axis: int) -> list[Node]:
    axis = axis_of(axis, x.ndim)
    for k, (size, used) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if k != axis:
            ops.require_at_least(size, used, "an axis of size {} is indexed along {} positions")
    checked = ops.checked_index(indices, x.shape[axis], axis)
    return [checked if k == axis else ops.iota(indices.shape, k) for k in range(x.ndim)]


def _tuple_indices(x: Node, indices: Node, batch: int) -> list[Node]:
    depth, places = builder.specialise(indices.shape[-1]), indices.shape[:-1]
    rest = x.shape[batch + depth :]
    shape = (*places, *rest)
    for size, used in zip(x.shape[:batch], places, strict=False):
        ops.require_same(size, used, "the batch sizes {} and {} differ")
    picked = [
        ops.reshape(
            ops.checked_index(ops.slice_axis(indices, len(places), k, 1), x.shape[axis], axis),
            places + (1,) * len(rest),
        )
        for k, axis in enumerate(range(batch, batch + depth))
    ]
    before = [ops.iota(shape, k) for k in range(batch)]
    return [*before, *picked, *(ops.iota(shape, k) for k in range(len(places), len(shape)))]


@operator("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return ops.gather(x, _element_indices(x, indices, axis))


@operator("GatherND")
def gather_tuples(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return ops.gather(x, _tuple_indices(x, indices, batch_dims))


def _scatter(x: Node, updates: Node, indices: Sequence[Node], reduction: str) -> Node:
    if x.dtype != updates.dtype:
        raise ValueError(f"the updates are {updates.dtype}, but the data is {x.dtype}")
    combine = choice("reduction", reduction, _COMBINERS)
    if reduction != "mean":
        combine = _BOOL_COMBINERS.get(combine, combine) if x.dtype == BOOL else combine
        return ops.scatter(x, updates, indices, combine)
    total = ops.scatter(ops.cast(x, FLOAT64), ops.cast(updates, FLOAT64), indices, "add")
    count = ops.scatter(ops.full(x.shape, 1, FLOAT64), ops.constant(1.0), indices, "add")
    mean = total / count
    return ops.cast(mean if dtypes.is_float(x.dtype) else ops.apply("floor", mean), x.dtype)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    return _scatter(x, updates, _element_indices(x, indices, axis), reduction)


@operator("ScatterND")
def scatter_tuples(x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    return _scatter(x, updates, _tuple_indices(x, indices, 0), reduction)


@operator("TensorScatter")
def update_cache(
    cache: Node, update: Node, starts: Node | None = None, *, axis: int = -2, mode: str = "linear"
) -> Node:
    axis = axis_of(axis, cache.ndim)
    at = ops.iota(update.shape, axis)
    if starts is not None:
        at = at + ops.reshape(starts, (starts.size,) + (1,) * (cache.ndim - 1))
    if choice("mode", mode, {"linear": False, "circular": True}):
        at = ops.apply("remainder", at, ops.size_value(cache.shape[axis]))
    return scatter_elements(cache, at, update, axis=axis)


@operator("OneHot")
def one_hot(indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    axis = axis_of(axis, indices.ndim + 1)
    (count,) = known.extents(ops.cast(depth, INT64))
    at = ops.expand_dims(ops.cast(indices, INT64), [axis])
    classes = ops.iota((*at.shape[:axis], count, *at.shape[axis + 1 :]), axis)
    hot = ops.apply("equal", ops.where(at < 0, at + ops.size_value(count), at), classes)
    pair = ops.reshape(values, (2,))
    return ops.where(hot, ops.view(pair, (), (1,)), ops.view(pair, (), (0,)))


def reverse_prefixes(x: Node, lengths: Node, time_axis: int, batch_axis: int) -> Node:
    shape = tuple(size if axis == batch_axis else 1 for axis, size in enumerate(x.shape))
    length, time = ops.reshape(ops.cast(lengths, INT64), shape), ops.iota(x.shape, time_axis)
    valid = (length >= 0) & (length <= ops.size_value(x.shape[time_axis]))
    ops.check(ops.reduce("minimum", valid), ValueError, "a sequence length is out of range".format)
    return ops.take_along_axis(x, ops.where(time < length, length - 1 - time, time), time_axis)


@operator("ReverseSequence")
def reverse_sequence(x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0) -> Node:
    return reverse_prefixes(x, lengths, axis_of(time_axis, x.ndim), axis_of(batch_axis, x.ndim))


@operator("TopK")
def top_k(
    x: Node, k: known.Given, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Node, Node]:
    (count,) = known.extents(k)
    return library.top_k(x, count, axis_of(axis, x.ndim), bool(largest))


@operator("NonZero")
def nonzero(x: Node) -> Node:
    mask = ops.reshape(ops.cast(x, BOOL), x.shape or (1,))
    rows = [ops.expand_dims(row, [0]) for row in selection.coordinates(mask)]
    return ops.slice_axis(ops.concatenate(rows, 0), 0, 0, x.ndim)


@operator("Compress")
def compress(x: Node, condition: Node, *, axis: int | None = None) -> Node:
    flat = ops.reshape(x, (x.size,)) if axis is None else x
    return gather(flat, ops.nonzero(condition), axis=axis or 0)


@operator("Unique")
def unique(x: Node, *, axis: int | None = None, sorted: int = 1) -> tuple[Node, ...]:
    if axis is None:
        x = ops.reshape(x, (x.size,))
    along = axis_of(axis or 0, x.ndim)
    count = x.shape[along]
    width = builder.specialise(sizes.product(x.shape[:along] + x.shape[along + 1 :]))
    rows = ops.reshape(ops.move_axis(x, along, 0), (count, width))
    position = order = ops.iota((count,), 0)
    for column in reversed(range(width)):  # Stable sorts from the last key make it lexicographic.
        key = ops.take(ops.view(rows, (count,), (sizes.axes((count,))[0], column)), order, 0)
        order = ops.take(order, ops.sort(key, 0, positions=True), 0)
    ranked = ops.take(rows, order, 0)
    before = ops.take(ranked, position - 1, 0)
    differs = ops.apply("not_equal", ranked, before)
    if dtypes.is_float(x.dtype):
        differs = differs & ~(ops.apply("isnan", ranked) & ops.apply("isnan", before))
    starts = ops.reduce("maximum", differs, [1]) | (position < 1)
    first = ops.take(order, ops.nonzero(starts), 0)
    group = ops.scan("add", ops.cast(starts, INT64), 0) - 1
    if not sorted:
        appearance = ops.sort(first, 0, positions=True)
        first = ops.take(first, appearance, 0)
        group = ops.take(ops.sort(appearance, 0, positions=True), group, 0)
    inverse = ops.scatter(position, group, [order])
    counts = ops.scatter(ops.full(first.shape, 0, INT64), ops.constant(1, INT64), [group], "add")
    return ops.take(x, first, along), first, inverse, counts
