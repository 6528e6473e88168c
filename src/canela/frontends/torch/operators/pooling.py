"""Pooling over two or three axes, with fixed or adaptive windows. The batch axis is optional."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from canela.frontends.torch.operators.table import gradient_of, operator, per_axis
from canela.graph import builder, library, ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Size, axes

Ints: TypeAlias = Sequence[int]


def _batched(x: Node, rank: int) -> Node:
    return x if x.ndim == rank + 2 else ops.expand_dims(x, [0])


def _ranked_as(result: Node, x: Node) -> Node:
    return ops.reshape(result, result.shape[result.ndim - x.ndim :])


def _slide(
    rank: int, window: Ints, stride: Ints, padding: Ints
) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    widths = [(width, width) for width in per_axis(padding, rank)]
    return per_axis(window, rank), per_axis(stride or window, rank), widths


def max_pool(
    rank: int,
    x: Node,
    window: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> tuple[Node, Node]:
    """Also each maximum's position in its own plane."""
    image = _batched(x, rank)
    options = (*_slide(rank, window, stride, padding), per_axis(dilation, rank), ceil_mode)
    position, *others = library.max_pool_positions(image, *options)
    for place, size in zip(others, image.shape[3:], strict=True):
        position = position * ops.size_value(size) + place
    return _ranked_as(library.max_pool(image, *options), x), _ranked_as(position, x)


def max_pool_gradient(rank: int, gradient: Node, x: Node, *rest: Any) -> Node:
    lead, positions = x.shape[:-rank], rest[-1]
    blank = ops.full((*lead, sizes.product(x.shape[-rank:])), 0, widen(x).dtype)
    places = [*(ops.iota(positions.shape, axis) for axis in range(len(lead))), positions]
    return ops.reshape(ops.scatter(blank, widen(gradient), places, "add"), x.shape)


def average_pool(
    rank: int,
    x: Node,
    window: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    pooled = library.average_pool(
        widen(_batched(x, rank)),
        *_slide(rank, window, stride, padding),
        ceil_mode=ceil_mode,
        count_padding=count_padding,
        divisor=divisor,
    )
    return _ranked_as(pooled, x)


def _adaptive_windows(x: Node, axis: int, count: Size) -> tuple[Node, Size]:
    """A new axis of taps after `axis`, and each window's length. A short one repeats its last."""
    size, count = x.shape[axis], builder.specialise(count)
    ops.require_at_least(size, 1, "adaptive pooling needs an axis that is not empty", RuntimeError)
    if count == 1 or builder.same(size % count, 0):
        shape = (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])
        return ops.reshape(x, shape), size // count
    size = builder.specialise(size)
    longest = max(-(-(k + 1) * size // count) - k * size // count for k in range(count))
    shape = (*x.shape[:axis], count, longest, *x.shape[axis + 1 :])
    index = list(axes(shape))
    output, tap = index[axis : axis + 2]
    start, stop = output * size // count, sizes.ceil_divide((output + 1) * size, count)
    index[axis : axis + 2] = [sizes.minimum(start + tap, stop - 1)]
    return ops.view(x, shape, tuple(index)), stop - start


def adaptive_average_pool(x: Node, extents: Sequence[Size]) -> Node:
    x = widen(x)
    for axis, count in enumerate(extents, x.ndim - len(extents)):
        windows, length = _adaptive_windows(x, axis, count)
        lengths = ops.formula(windows.shape, length)
        if length != windows.shape[axis + 1]:
            windows = ops.where(ops.iota(windows.shape, axis + 1) < lengths, windows, 0)
        total = ops.reduce("add", windows, [axis + 1])
        x = total / ops.cast(ops.formula(total.shape, length), x.dtype)
    return x


def adaptive_max_pool(x: Node, extents: Sequence[Size]) -> tuple[Node, Node]:
    space = x.shape[x.ndim - len(extents) :]
    plane = ops.formula(space, sizes.dot(axes(space), sizes.contiguous_strides(space)))
    positions = ops.broadcast_to(plane, x.shape)
    for axis in reversed(range(x.ndim - len(extents), x.ndim)):
        count = extents[axis - x.ndim]
        windows, places = (_adaptive_windows(part, axis, count)[0] for part in (x, positions))
        winner = ops.reduce("argmax", windows, [axis + 1], keepdims=True)
        x = ops.reduce("maximum", windows, [axis + 1])
        positions = ops.reshape(ops.take_along_axis(places, winner, axis + 1), x.shape)
    return x, positions


def adaptive_average_gradient(rank: int, gradient: Node, x: Node) -> Node:
    return gradient_of(adaptive_average_pool)(gradient, x, gradient.shape[-rank:])


for _rank in (2, 3):
    operator(f"max_pool{_rank}d_with_indices")(partial(max_pool, _rank))
    operator(f"max_pool{_rank}d_with_indices_backward", f"adaptive_max_pool{_rank}d_backward")(
        partial(max_pool_gradient, _rank)
    )
    operator(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    operator(f"avg_pool{_rank}d_backward")(gradient_of(partial(average_pool, _rank)))
    operator(f"adaptive_max_pool{_rank}d")(adaptive_max_pool)
    operator(f"_adaptive_avg_pool{_rank}d")(adaptive_average_pool)
    operator(f"_adaptive_avg_pool{_rank}d_backward")(partial(adaptive_average_gradient, _rank))
