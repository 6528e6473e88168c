"""Reading between and beyond an image's pixels: grids, antialiased resizing and padded edges.

Plain resizing is traced through PyTorch's own definition, which ends in gathers.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from canela.frontends.torch.operators.table import as_node, gradient_of, operator
from canela.graph import builder, ops
from canela.graph.autodiff import gradients
from canela.graph.library import sampling
from canela.graph.library.normalisation import widen
from canela.graph.library.sampling import Kernel
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import FLOAT64, INT32, INT64, UINT8
from canela.types.sizes import Size

_KERNELS = (Kernel("linear"), None, Kernel("cubic"))
_MOST_FRACTION_BITS = 22
_BORDERS: tuple[sampling.BorderName, ...] = ("zeros", "border", "reflection")


@operator("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Node, grid: Node, mode: int, border: int, corners: bool) -> Node:
    return sampling.grid_sample(x, grid, _KERNELS[mode], _BORDERS[border], corners)


@operator("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_gradients(
    gradient: Node, x: Node, grid: Node, mode: int, border: int, corners: bool, _: object
) -> list[Node]:
    def sample(x: Node, grid: Node) -> Node:
        if _KERNELS[mode] == Kernel("linear"):
            return _sample_linearly(x, grid, _BORDERS[border], corners)
        return grid_sample(x, grid, mode, border, corners)

    return gradients(sample, [x, grid], gradient)


def _sample_linearly(x: Node, grid: Node, border: sampling.BorderName, corners: bool) -> Node:
    """With PyTorch's slopes: at a pixel's centre, that towards the next; at a border, zero."""
    taps, last = [], grid.ndim - 1
    for axis, size in enumerate(x.shape[2:]):
        picked = ops.slice_axis(widen(grid), last, x.ndim - 3 - axis, 1)
        unit, extent = ops.move_axis(picked, last, 1) + 1, as_node(size, picked.dtype)
        point = unit / 2 * (extent - 1) if corners else (unit * extent - 1) / 2
        if border == "reflection":
            point = sampling.reflect(point, size, corners)
        if border != "zeros":
            point = ops.where(point <= 0, 0, ops.where(point >= extent - 1, extent - 1, point))
        below = ops.apply("floor", point)
        first, fraction = ops.saturate(below, INT64), point - below
        taps.append([(first, 1 - fraction), (first + 1, fraction)])
    lead = (*x.shape[:2], *(1,) * len(taps))
    terms = sampling.sample_terms(widen(x), [ops.iota(lead, 0), ops.iota(lead, 1)], taps)
    return ops.cast(sampling.total(terms), x.dtype)


def smooth_resize(
    kernel: Kernel, x: Node, extents: Sequence[Size], corners: bool, *scales: float | None
) -> Node:
    """Where an axis shrinks, the kernel is stretched to cover all the pixels."""
    image, resample = widen(x), _resample_bytes if x.dtype == UINT8 else sampling.resample_axis
    passes = list(zip((2, 3), extents, (*scales, None, None), strict=False))
    # Bytes are rounded after each pass, so their order is PyTorch's: the width first.
    for axis, extent, scale in reversed(passes) if x.dtype == UINT8 else passes:
        old, new = builder.specialise(x.shape[axis]), builder.specialise(extent)
        if old == new:
            continue
        if corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            step = 1 / scale if scale else old / new
        point, width = (ops.cast(ops.iota((new,), 0), FLOAT64) + 0.5) * step - 0.5, max(step, 1.0)
        taps = kernel.taps(point, math.ceil(kernel.radius * width), 1 / width)
        image = resample(image, axis, sampling.normalised(sampling.within(taps, old)))
    return image


def _resample_bytes(x: Node, axis: int, taps: Sequence[sampling.Tap]) -> Node:
    """In fixed point, with as many fraction bits as leave the largest weight an int16."""
    weights = ops.concatenate([weight for _, weight in taps], 0)
    units = ops.constant([2.0**bits for bits in range(1, _MOST_FRACTION_BITS + 1)], FLOAT64)
    fitting = ops.reduce("maximum", weights) * units + 0.5 < 2**15
    bits = ops.reduce("add", ops.cast(fitting, INT32))
    one = ops.apply("left_shift", ops.constant(1, INT32), bits)
    whole = [(at, ops.apply("round_away", w * ops.cast(one, FLOAT64))) for at, w in taps]
    total = sampling.resample_axis(ops.cast(x, INT32), axis, whole)
    rounded = ops.apply("right_shift", total + ops.apply("right_shift", one, 1), bits)
    return ops.cast(ops.apply("minimum", ops.apply("maximum", rounded, 0), 255), UINT8)


def smooth_resize_gradient(
    kernel: Kernel, gradient: Node, extents: Sequence[Size], shape: Sequence[Size], *rest: Any
) -> Node:
    blank = ops.full(tuple(shape), 0, gradient.dtype)
    return gradients(lambda x: smooth_resize(kernel, x, extents, *rest), [blank], gradient)[0]


for _name, _kernel in (("bilinear", Kernel("linear")), ("bicubic", Kernel("cubic", -0.5))):
    operator(f"_upsample_{_name}2d_aa.default")(partial(smooth_resize, _kernel))
    operator(f"_upsample_{_name}2d_aa_backward")(partial(smooth_resize_gradient, _kernel))


def _edge_padded(mirror: bool, x: Node, widths: Sequence[Size]) -> Node:
    """The widths start from the last axis. A negative one cuts."""
    starts = {x.ndim - 1 - k: before for k, before in enumerate(widths[::2])}
    shape = list(x.shape)
    for k, width in enumerate(widths):
        shape[-1 - k // 2] += width
    index = list(sizes.axes(tuple(shape)))
    for axis, before in starts.items():
        at, last = index[axis] - before, x.shape[axis] - 1
        if mirror:
            at = sizes.minimum(sizes.maximum(at, -at), 2 * last - at)
        index[axis] = sizes.minimum(sizes.maximum(at, 0), last)
    return ops.view(x, tuple(shape), tuple(index))


for _rank in (1, 2, 3):
    for _name, _mirror in (("reflection", True), ("replication", False)):
        operator(f"{_name}_pad{_rank}d")(partial(_edge_padded, _mirror))
        operator(f"{_name}_pad{_rank}d_backward")(gradient_of(partial(_edge_padded, _mirror)))
