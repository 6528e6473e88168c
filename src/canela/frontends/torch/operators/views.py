"""Views, their functional updates, and the copies that only rearrange elements."""

from collections.abc import Sequence
from itertools import accumulate

import torch

from canela.errors import UnsupportedError
from canela.frontends.torch.operators.table import Call, Scalar, as_node, axis_of, operator
from canela.frontends.torch.results import base_of
from canela.frontends.torch.tensors import is_dense, memory_order
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Shape, Size, axes


@operator("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "alias_copy", "_lazy_clone")
@operator("prims.view_of", "prims.clone", "prims.copy_strided", "prims.device_put")
def identity(x: Node, *_: object) -> Node:
    return x


@operator("view.default", "_unsafe_view", "_reshape_alias", "view_copy.default", "squeeze")
@operator("unsqueeze", "prims.collapse_view", "prims.split_dim", "prims.squeeze", "prims.reshape")
def reshape(x: Node, *_: object, call: Call) -> Node:
    return ops.reshape(x, call.shape)


@operator("resize")
def resize(x: Node, *_: object, call: Call) -> Node:
    flat, count = ops.reshape(x, (x.size,)), sizes.product(call.shape)
    longer = ops.pad(flat, [(0, sizes.maximum(count - x.size, 0))])
    return ops.reshape(ops.slice_axis(longer, 0, 0, count), call.shape)


@operator("view.dtype", "view_copy.dtype", "prims.view_of_dtype")
def reinterpret(x: Node, *_: object, call: Call) -> Node:
    """Little-endian, where the widths differ."""
    old, new = dtypes.unsigned(x.dtype), dtypes.unsigned(call.dtype)
    bits = ops.cast(x, old) if x.dtype == BOOL else ops.bitcast(x, old)
    if old != new:
        narrow, wide = sorted((old, new), key=dtypes.bits)
        shifts = ops.constant(range(0, dtypes.bits(wide), dtypes.bits(narrow)), wide)
        if new == wide:
            parts = ops.reshape(ops.cast(bits, wide), (*call.shape, shifts.size))
            bits = ops.reduce("add", ops.apply("left_shift", parts, shifts), [x.ndim])
        else:
            parts = ops.apply("right_shift", ops.expand_dims(bits, [x.ndim]), shifts)
            bits = ops.reshape(ops.cast(parts, narrow), call.shape)
    return bits if call.dtype == BOOL else ops.bitcast(bits, call.dtype)


@operator("expand")
def expand(x: Node, *_: object, call: Call) -> Node:
    return ops.broadcast_to(x, call.shape)


@operator("prims.broadcast_in_dim")
def broadcast_in(x: Node, shape: Sequence[Size], kept: Sequence[int], *, call: Call) -> Node:
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return ops.broadcast_to(ops.expand_dims(x, added), call.shape)


@operator("permute", "prims.transpose")
def permute(x: Node, dims: Sequence[int]) -> Node:
    return ops.transpose(x, [axis_of(dim, x) for dim in dims])


@operator("transpose.int", "t")
def transpose(x: Node, first: int = 0, second: int = -1) -> Node:
    a, b = axis_of(first, x), axis_of(second, x)
    return ops.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operator("flip", "prims.rev")
def flip(x: Node, dims: Sequence[int]) -> Node:
    for dim in dims if x.ndim else ():
        x = ops.flip(x, axis_of(dim, x))
    return x


def _from_start(position: Size, size: Size) -> Size:
    """A negative position counts from the end."""
    if sizes.nonnegative(position) or builder.hint(position) is not None:
        return position if builder.at_least(position, 0) else position + size
    return position - size * sizes.maximum(sizes.minimum(position, 0), -1)


def _sliced(x: Node, dim: int, start: Size | None, step: Size, shape: Shape) -> Shape:
    axis, index = axis_of(dim, x), list(axes(shape))
    first = sizes.maximum(_from_start(0 if start is None else start, x.shape[axis]), 0)
    index[axis] = first + index[axis] * step
    return tuple(index)


@operator("slice.Tensor")
def slice_view(
    x: Node, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Node:
    axis = axis_of(dim, x)
    size = x.shape[axis]
    first, stop = (
        default if given is None else _within(_from_start(given, size), size)
        for given, default in ((start, 0), (end, size))
    )
    count = sizes.ceil_divide(stop - _within(first, stop), step)
    return ops.slice_axis(x, axis, first, count, step)


def _within(position: Size, size: Size) -> Size:
    """Clamped, by guards where they can decide, which keeps the sizes simple."""
    if isinstance(position, int) and position >= 2**62:
        return size
    if builder.hint(position) is None or builder.hint(size) is None:
        return sizes.minimum(sizes.maximum(position, 0), size)
    if not builder.at_least(position, 0):
        return 0
    return position if builder.at_least(size, position) else size


@operator("slice_scatter")
def slice_update(
    x: Node,
    source: Node,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Node:
    return _updated(x, source, _sliced(x, dim, start, step, source.shape))


def _updated(x: Node, source: Node, index: Shape) -> Node:
    return ops.update(x, ops.cast(source, x.dtype), index)


def _selected(x: Node, dim: int, position: Size, shape: Shape) -> Shape:
    axis, others = axis_of(dim, x), axes(shape)
    at, message = _from_start(position, x.shape[axis]), "select(): index out of range"
    ops.require_at_least(sizes.minimum(at, x.shape[axis] - 1 - at), 0, message, IndexError)
    return (*others[:axis], at, *others[axis:])


@operator("select.int")
def select(x: Node, dim: int, position: Size) -> Node:
    axis = axis_of(dim, x)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return ops.view(x, shape, _selected(x, dim, position, shape))


@operator("select_scatter")
def select_update(x: Node, source: Node, dim: int, position: Size) -> Node:
    return _updated(x, source, _selected(x, dim, position, source.shape))


def _diagonal(x: Node, offset: int, first: int, second: int, shape: Shape) -> Shape:
    *others, along = axes(shape)
    places = {
        axis_of(first, x): along + max(-offset, 0),
        axis_of(second, x): along + max(offset, 0),
    }
    rest = iter(others)
    return tuple(places[axis] if axis in places else next(rest) for axis in range(x.ndim))


@operator("diagonal.default")
def diagonal(x: Node, offset: int = 0, first: int = 0, second: int = 1, *, call: Call) -> Node:
    return ops.view(x, call.shape, _diagonal(x, offset, first, second, call.shape))


@operator("diagonal_scatter")
def diagonal_update(
    x: Node, source: Node, offset: int = 0, first: int = 0, second: int = 1
) -> Node:
    return _updated(x, source, _diagonal(x, offset, first, second, source.shape))


@operator("unfold")
def unfold(x: Node, dim: int, size: int, step: int, *, call: Call) -> Node:
    *index, tap = axes(call.shape)
    moved = (at * step + tap if k == axis_of(dim, x) else at for k, at in enumerate(index))
    return ops.view(x, call.shape, tuple(moved))


def _storage(
    x: Node, fake: torch.Tensor, shape: Shape, strides: Shape, start: Size, call: Call
) -> tuple[Node, Size]:
    """A tensor's elements as they lie in memory, and where a strided view finds its own there."""
    (own_start,) = call.sizes([fake.storage_offset()])
    first, message = start - own_start, "as_strided reaches outside the tensor that it is given."
    if not is_dense(fake):
        raise UnsupportedError(
            "as_strided needs a tensor with no gaps.", "Call .contiguous() first."
        )
    if 0 not in shape:
        last = first + sizes.dot([size - 1 for size in shape], strides)
        ops.require_at_least(sizes.minimum(first, x.size - 1 - last), 0, message, UnsupportedError)
    flat = ops.reshape(ops.transpose(x, memory_order(fake)), (x.size,))
    return flat, first + sizes.dot(axes(shape), strides)


@operator("as_strided", "prims.as_strided")
def strided(
    x: Node, shape: Shape, strides: Shape, start: Size | None = None, *, call: Call
) -> Node:
    base, shape = base_of(call.node), tuple(shape)
    (start,) = call.sizes([call.node.meta["val"].storage_offset()])
    flat, position = _storage(call.values[base], base.meta["val"], shape, strides, start, call)
    return ops.view(flat, shape, (position,))


@operator("as_strided_scatter", "prims.as_strided_scatter")
def strided_update(
    x: Node, source: Node, shape: Shape, strides: Shape, start: Size | None = None, *, call: Call
) -> Node:
    fake = call.node.all_input_nodes[0].meta["val"]
    start = call.sizes([fake.storage_offset()])[0] if start is None else start
    flat, position = _storage(x, fake, source.shape, strides, start, call)
    # Unlike a slice, the view may name an element twice.
    flat = ops.scatter(flat, source, [ops.formula(source.shape, position)])
    order = memory_order(fake)
    stored = ops.reshape(flat, [x.shape[axis] for axis in order])
    return ops.transpose(stored, [order.index(axis) for axis in range(x.ndim)])


@operator("split.Tensor", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(x: Node, lengths: object, dim: int = 0, *, call: Call) -> list[Node]:
    axis = axis_of(dim, x)
    counts = call.sizes([part.shape[axis] for part in call.node.meta["val"]])
    starts = accumulate(counts, initial=0)
    return [ops.slice_axis(x, axis, at, count) for count, at in zip(counts, starts, strict=False)]


@operator("unbind.int")
def unbind(x: Node, dim: int = 0) -> list[Node]:
    return [select(x, dim, k) for k in range(builder.specialise(x.shape[dim]))]


@operator("cat.default", "prims.cat")
def concatenate(parts: Sequence[Node], dim: int = 0, *, call: Call) -> Node:
    """An empty vector may stand among parts of any rank."""
    rank = max(x.ndim for x in parts)
    return ops.concatenate([ops.cast(x, call.dtype) for x in parts if x.ndim == rank], dim % rank)


@operator("repeat")
def repeat(x: Node, counts: Sequence[Size]) -> Node:
    own = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = tuple(size for pair in zip(counts, own, strict=True) for size in pair)
    tiles = ops.view(ops.reshape(x, own), pairs, axes(pairs)[1::2])
    return ops.reshape(tiles, [count * size for count, size in zip(counts, own, strict=True)])


@operator("constant_pad_nd")
def pad(x: Node, widths: Sequence[Size], value: Scalar = 0) -> Node:
    """The widths start from the last axis, and a negative one cuts."""
    added: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for k in range(len(widths) // 2):
        axis, (before, after) = x.ndim - 1 - k, widths[2 * k : 2 * k + 2]
        added[axis] = sizes.maximum(before, 0), sizes.maximum(after, 0)
    x = ops.pad(x, added, as_node(value, x.dtype))
    for k in range(len(widths) // 2):
        axis = x.ndim - 1 - k
        before, after = (sizes.maximum(-width, 0) for width in widths[2 * k : 2 * k + 2])
        x = ops.slice_axis(x, axis, before, x.shape[axis] - before - after)
    return x
