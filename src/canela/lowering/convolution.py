"""Convolution as a matrix product whose left operand is a view of sliding windows."""

from collections.abc import Callable

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Concat, Convolve, Node
from canela.types import sizes
from canela.types.sizes import Shape, Size, axes


def _spread(x: Node, spread: tuple[int, ...]) -> Node:
    if all(gap == 1 for gap in spread):
        return x
    steps = (1, *spread, 1)
    shape = tuple((size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True))
    return ops.update(
        ops.full(shape, 0, x.dtype), x, ops.slice_index(x.shape, (0,) * x.ndim, steps)
    )


def _padded(x: Node, widths: list[tuple[Size, Size]]) -> Node:
    for axis, (before, after) in reversed(list(enumerate(widths, 1))):
        first, last = (
            ops.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), 0, x.dtype)
            for width in (before, after)
        )
        parts = [part for part in (first, x, last) if part.shape[axis] != 0]
        shape = (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :])
        x = emit(Concat(axis), parts, shape, x.dtype) if len(parts) > 1 else parts[0]
    return x


def convolve(
    op: Convolve,
    x: Node,
    w: Node,
    result: Shape,
    reduce: Callable[[str, Node, tuple[int, ...]], Node],
    product: Callable[[Node, Node, int, int], Node],
) -> Node:
    """`reduce` and `product` are the target's; the latter takes counts of batch and depth axes."""
    if 0 in x.shape or 0 in w.shape:
        return ops.full(result, 0, x.dtype)
    rank, groups = len(op.stride), op.groups
    channels, filters = w.shape[-2], w.shape[-1] // groups
    widths = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in op.padding]
    x = _padded(_spread(x, op.spread), widths)

    shape = (groups, *result[:-1], *w.shape[:-1])
    group, image, *others, channel = axes(shape)
    space = (
        others[k] * op.stride[k]
        + others[rank + k] * op.dilation[k]
        + widths[k][0]
        - op.padding[k][0]
        for k in range(rank)
    )
    windows = ops.view(x, shape, (image, *space, group * channels + channel))
    shape = (groups, *w.shape[:-1], filters)
    group, *others, column = axes(shape)
    weights = ops.view(w, shape, (*others, group * filters + column))

    if groups > 1 and channels == 1:
        # Depthwise: too little depth for a product, so the lanes run along the channels.
        whole = (*windows.shape[1:-1], groups, filters)
        taps = ops.broadcast_to(ops.move_axis(windows, 0, windows.ndim - 2), whole)
        terms = taps * ops.broadcast_to(ops.reshape(w, whole[1 + rank :]), whole)
        return ops.reshape(reduce("add", terms, tuple(range(1 + rank, 1 + 2 * rank))), result)
    done = product(windows, weights, 1, rank + 1)
    return ops.reshape(ops.move_axis(done, 0, done.ndim - 2), result)
