"""Pooling, and the operators that put windows back."""

from collections.abc import Sequence

from canela.frontends.onnx import known
from canela.frontends.onnx.operators.table import operator
from canela.frontends.onnx.operators.windows import Ints, sliding
from canela.graph import library, ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Size


@operator("MaxPool")
def max_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: int,
) -> tuple[Node, ...]:
    space = x.shape[2:]
    slide = sliding(space, tuple(kernel_shape), strides, pads, dilations, auto_pad)
    pooled = library.max_pool(x, kernel_shape, *slide, bool(ceil_mode))
    if outputs == 1:
        return (pooled,)
    batch, channel, *_ = sizes.axes(pooled.shape)
    flat = ops.formula(pooled.shape, (batch * x.shape[1] + channel) * sizes.product(space))
    order = -1 if storage_order else 1
    steps = sizes.contiguous_strides(space[::order])[::order]
    places = library.max_pool_positions(x, kernel_shape, *slide, bool(ceil_mode))
    for place, step in zip(places, steps, strict=True):
        flat = flat + place * ops.size_value(step)
    return pooled, flat


@operator("AveragePool")
def average_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    slide = sliding(x.shape[2:], tuple(kernel_shape), strides, pads, dilations, auto_pad)
    counted = bool(count_include_pad)
    return library.average_pool(x, kernel_shape, *slide, bool(ceil_mode), count_padding=counted)


def _powers(x: Node, p: int) -> Node:
    return widen(x) * widen(x) if p == 2 else ops.apply("power", ops.apply("absolute", widen(x)), p)


@operator("LpPool")
def lp_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    slide = sliding(x.shape[2:], tuple(kernel_shape), strides, pads, dilations, auto_pad)
    powers = _powers(x, p)
    counts = library.average_pool(powers, kernel_shape, *slide, bool(ceil_mode)).shape[2:]
    # With padding out to the last window's end, every window has the same number of taps.
    widths: list[tuple[Size, Size]] = []
    for k, (before, _) in enumerate(slide.padding):
        end = (counts[k] - 1) * slide.stride[k] + (kernel_shape[k] - 1) * slide.dilation[k] + 1
        widths.append((before, sizes.maximum(end - before - x.shape[2 + k], 0)))
    mean = library.average_pool(powers, kernel_shape, slide.stride, widths, slide.dilation)
    total = mean * ops.cast(ops.size_value(sizes.product(kernel_shape)), mean.dtype)
    return ops.cast(ops.apply("power", total, 1 / p), x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return library.mean(x, range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Node) -> Node:
    return ops.reduce("maximum", x, range(2, x.ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Node, *, p: int = 2) -> Node:
    total = ops.reduce("add", _powers(x, p), range(2, x.ndim), keepdims=True)
    return ops.cast(ops.apply("power", total, 1 / p), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Node,
    indices: Node,
    output_shape: Node | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    stride, padding, _ = sliding(x.shape[2:], tuple(kernel_shape), strides, pads, None, "NOTSET")
    space = [
        (size - 1) * stride[k] + kernel_shape[k] - sum(padding[k], 0)
        for k, size in enumerate(x.shape[2:])
    ]
    shape = (*x.shape[:2], *space) if output_shape is None else known.extents(output_shape)
    count = sizes.product(shape)
    places = ops.checked_index(indices, count, 0, wrap=False)
    return ops.reshape(ops.scatter(ops.full((count,), 0, x.dtype), x, [places]), shape)


@operator("Col2Im")
def columns_to_image(
    x: Node,
    image_shape: Node,
    block_shape: Node,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    space, block = tuple(known.extents(image_shape)), tuple(known.extents(block_shape))
    stride, padding, dilation = sliding(space, block, strides, pads, dilations, "NOTSET")
    rank, lead = len(space), (x.shape[0], x.shape[1] // sizes.product(block))
    padded = [before + size + after for size, (before, after) in zip(space, padding, strict=True)]
    counts = [(padded[k] - (block[k] - 1) * dilation[k] - 1) // stride[k] + 1 for k in range(rank)]
    shape = (*lead, *block, *counts)
    at = sizes.axes(shape)
    places = [at[2 + k] * dilation[k] + at[2 + rank + k] * stride[k] for k in range(rank)]
    indices = [ops.formula(shape, place) for place in (*at[:2], *places)]
    blank = ops.full((*lead, *padded), 0, x.dtype)
    image = ops.scatter(blank, ops.reshape(x, shape), indices, "add")
    for k in range(rank):
        image = ops.slice_axis(image, 2 + k, padding[k][0], space[k])
    return image
