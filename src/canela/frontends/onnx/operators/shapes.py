"""Operators that read a shape or rearrange elements."""

from collections.abc import Sequence
from itertools import accumulate

from canela.frontends.onnx import known
from canela.frontends.onnx.assumptions import Assumptions
from canela.frontends.onnx.known import Given, axes_of, axis_of
from canela.frontends.onnx.operators.table import choice, operator
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Shape, Size

# Exporters write "to the end" as the extreme of int64 or of int32.
_END = (1 << 31) - 1


@operator("Shape")
def shape_of(x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return known.from_sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Node) -> Node:
    return ops.size_value(x.size)


def _or_kept(size: Size, old: Shape, axis: int) -> Size:
    """A 0 asks for the old size. That takes a guard only where the old size need not be 0 too."""
    if size == 0:
        return old[axis]
    if isinstance(size, int) or axis >= len(old) or size == old[axis]:
        return size
    lost = old[axis] * (1 - sizes.minimum(size, 1))
    return old[axis] if known.is_at_least(0, lost) is False else size


@operator("Reshape")
def reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    wanted = known.shape_request(shape)
    new = wanted if allowzero else [_or_kept(size, x.shape, k) for k, size in enumerate(wanted)]
    if -1 in new:
        place = new.index(-1)
        others = sizes.product(new[:place] + new[place + 1 :])
        new[place] = x.size // others
    for size in new:
        ops.require_at_least(size, 0, "a size of {} is negative")
    return ops.reshape(x, new)


@operator("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Node:
    cut = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return ops.reshape(x, (sizes.product(x.shape[:cut]), sizes.product(x.shape[cut:])))


@operator("Squeeze")
def squeeze(x: Node, axes: Given | None = None, *, assumptions: Assumptions) -> Node:
    if axes is None:
        return ops.reshape(x, [size for size in x.shape if not assumptions.equals(size, 1)])
    return squeezed(x, axes)


def squeezed(x: Node, axes: Given) -> Node:
    dropped = axes_of(axes, x.ndim)
    for axis in dropped:
        ops.require_same(x.shape[axis], 1, "cannot squeeze an axis of size {}")
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Node, axes: Given) -> Node:
    new = known.numbers(axes)
    return ops.expand_dims(x, axes_of(new, x.ndim + len(new)))


@operator("Transpose")
def transpose(x: Node, *, perm: Sequence[int] | None = None) -> Node:
    order = list(reversed(range(x.ndim))) if perm is None else axes_of(perm, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"{order} is not an order of {x.ndim} axes")
    return ops.transpose(x, order)


@operator("Expand")
def expand(x: Node, shape: Node) -> Node:
    return expanded(x, tuple(known.extents(shape)))


def expanded(x: Node, other: Shape) -> Node:
    """`x`, broadcast against a tensor of the other shape."""
    shape = ops.broadcast_shapes(x.shape, other)
    for size, asked in zip(shape[::-1], other[::-1], strict=False):
        if asked not in (1, size) and builder.hint(size - asked) is None:
            have, want = ops.size_value(size), ops.size_value(asked)
            fits = ops.apply("equal", want, have) | ops.apply("equal", want, 1)
            ops.check(fits, ValueError, "cannot expand a size of {} to {}".format, [have, want])
    return ops.broadcast_to(x, shape)


@operator("Tile")
def tile(x: Node, repeats: Node) -> Node:
    shape = tuple(size * n for size, n in zip(x.shape, known.extents(repeats), strict=True))
    index = zip(sizes.axes(shape), x.shape, shape, strict=True)
    return ops.view(x, shape, tuple(at if old == new else at % old for at, old, new in index))


@operator("Concat")
def concatenate(*parts: Node, axis: int) -> Node:
    if len({(part.dtype, part.ndim) for part in parts}) != 1:
        raise ValueError("the parts differ in type or rank")
    return ops.concatenate(parts, axis_of(axis, parts[0].ndim))


def pieces(x: Node, axis: int, counts: Sequence[Size]) -> list[Node]:
    ops.require_same(sum(counts, 0), x.shape[axis], "parts that add up to {} do not make {}")
    starts = accumulate(counts, initial=0)
    return [ops.slice_axis(x, axis, s, n) for s, n in zip(starts, counts, strict=False)]


@operator("Split")
def split(
    x: Node, split: Given | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Node, ...]:
    axis = axis_of(axis, x.ndim)
    if split is not None:
        return tuple(pieces(x, axis, known.extents(split)))
    size, count = x.shape[axis], num_outputs or outputs
    if count != outputs:
        raise ValueError(f"num_outputs is {count}, but there are {outputs} outputs")
    each = sizes.ceil_divide(size, count)
    counts = [sizes.maximum(sizes.minimum(each, size - k * each), 0) for k in range(count)]
    return tuple(pieces(x, axis, counts))


def _position(at: Size, size: Size, low: Size, high: Size) -> Size:
    if isinstance(at, int) and abs(at) >= _END and (builder.hint(size) or 0) < _END:
        return high if at > 0 else low
    from_end = size * sizes.minimum(sizes.maximum(-at, 0), 1)
    return sizes.minimum(sizes.maximum(at + from_end, low), high)


@operator("Slice")
def slice_of(
    x: Node, starts: Given, ends: Given, axes: Given | None = None, steps: Given | None = None
) -> Node:
    firsts, lasts = known.offsets(starts), known.offsets(ends)
    chosen = axes_of(range(len(firsts)) if axes is None else axes, x.ndim)
    strides = [1] * len(firsts) if steps is None else known.numbers(steps)
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        if step == 0:
            raise ValueError("a step is zero")
        if step > 0:
            start = _position(first, size, 0, size)
            span = _position(last, size, 0, size) - start
        else:
            start = _position(first, size, 0, size - 1)
            span = start - _position(last, size, -1, size - 1)
        x = ops.slice_axis(
            x, axis, start, sizes.ceil_divide(sizes.maximum(span, 0), abs(step)), step
        )
    return x


def _reflected(at: Size, size: Size, width: Size) -> Size:
    if size == 1:
        return 0
    period = sizes.maximum(2 * (size - 1), 1)
    folded = sizes.maximum(at, -at) if known.is_at_least(size - 1, width) else at % period
    return sizes.minimum(folded, period - folded)


_PAD_SOURCES = {
    "edge": lambda at, size, _: sizes.minimum(sizes.maximum(at, 0), size - 1),
    "wrap": lambda at, size, _: at % size,
    "reflect": _reflected,
}


@operator("Pad")
def pad(
    x: Node,
    pads: Given,
    value: Node | float | None = None,
    axes: Node | None = None,
    *,
    mode: str = "constant",
) -> Node:
    source = choice("mode", mode, {"constant": None, **_PAD_SOURCES})
    chosen, amounts = axes_of(range(x.ndim) if axes is None else axes, x.ndim), known.offsets(pads)
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    half = len(chosen)
    for axis, before, after in zip(chosen, amounts[:half], amounts[half:], strict=True):
        total = before + x.shape[axis] + after
        ops.require_at_least(total, 0, "negative padding leaves a size of {}")
        kept = sizes.maximum(x.shape[axis] + sizes.minimum(before, 0) + sizes.minimum(after, 0), 0)
        x = ops.slice_axis(x, axis, -sizes.minimum(before, 0), kept)
        ahead = sizes.minimum(sizes.maximum(before, 0), total)
        widths[axis] = ahead, total - kept - ahead
    if source is None:
        fill = ops.reshape(value, ()) if isinstance(value, Node) and value.size != 0 else None
        if fill is not None and fill.dtype != x.dtype:
            raise ValueError(f"the value is {fill.dtype}, but the data is {x.dtype}")
        return ops.pad(x, widths, fill or (value if isinstance(value, float) else 0))
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths, strict=True))
    index = list(sizes.axes(shape))
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            ops.require_at_least(x.shape[axis], 1, "cannot extend an axis of size {}")
            index[axis] = source(index[axis] - before, x.shape[axis], sizes.maximum(before, after))
    return ops.view(x, shape, tuple(index))


@operator("DepthToSpace")
def depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (batch, depth, height, width), block = x.shape, blocksize
    channels = depth // (block * block)
    layouts = {
        "DCR": ((block, block, channels), (0, 3, 4, 1, 5, 2)),
        "CRD": ((channels, block, block), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choice("mode", mode, layouts)
    moved = ops.transpose(ops.reshape(x, (batch, *parts, height, width)), order)
    return ops.reshape(moved, (batch, channels, height * block, width * block))


@operator("SpaceToDepth")
def space_to_depth(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (batch, channels, height, width), block = x.shape, blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    parts = ops.reshape(x, (batch, channels, height // block, block, width // block, block))
    shape = (batch, channels * block * block, height // block, width // block)
    return ops.reshape(ops.transpose(parts, order), shape)


@operator("Trilu")
def triangle(x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    above = ops.iota(x.shape[-2:], 1) - ops.iota(x.shape[-2:], 0)
    limit = 0 if k is None else ops.reshape(k, ())
    return ops.where(above >= limit if upper else above <= limit, x, 0)
