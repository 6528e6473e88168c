"""Resize, and sampling at the points of a grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from canela.frontends.onnx import known
from canela.frontends.onnx.operators.table import choice, operator
from canela.frontends.onnx.operators.windows import Ints, sliding
from canela.graph import builder, ops
from canela.graph.library import sampling
from canela.graph.library.normalisation import widen
from canela.graph.library.sampling import Kernel, Tap
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT32, FLOAT64, INT64
from canela.types.sizes import Size


def _real(size: Size) -> Node:
    return ops.cast(ops.size_value(size), FLOAT64)


@dataclass(frozen=True, slots=True)
class _Stretch:
    """How one axis is resized."""

    old: Size
    new: Size
    given_scale: float | None
    region: Sequence[float] = (0.0, 1.0)

    @property
    def output(self) -> Node:
        return ops.cast(ops.iota((self.new,), 0), FLOAT64)

    @property
    def whole_factor(self) -> int | None:
        factor = sizes.exact_quotient(self.new, self.old)
        return factor if isinstance(factor, int) and self.given_scale in (None, factor) else None

    def unscaled(self, x: Node) -> Node:
        if self.given_scale is None:
            return x * _real(self.old) / _real(self.new)
        return x / self.given_scale

    def half_pixel(self) -> Node:
        return self.unscaled(self.output + 0.5) - 0.5

    def symmetric(self) -> Node:
        return self.half_pixel() + (_real(self.old) - self.unscaled(_real(self.new))) / 2

    def aligned(self) -> Node:
        return self.output * _real(self.old - 1) / _real(sizes.maximum(self.new - 1, 1))

    def cropped(self) -> Node:
        (low, high), last = self.region, _real(self.old - 1)
        within = ops.where(_real(self.new) > 1, self.aligned(), last / 2)
        return within * (high - low) + last * low


_SOURCES: dict[str, Callable[[_Stretch], Node]] = {
    "half_pixel": _Stretch.half_pixel,
    "half_pixel_symmetric": _Stretch.symmetric,
    "pytorch_half_pixel": lambda s: ops.where(_real(s.new) > 1, s.half_pixel(), 0),
    "align_corners": _Stretch.aligned,
    "asymmetric": lambda s: s.unscaled(s.output),
    "tf_half_pixel_for_nn": lambda s: s.unscaled(s.output + 0.5),
    "tf_crop_and_resize": _Stretch.cropped,
}
_ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "round_prefer_floor": lambda x: ops.apply("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: ops.apply("floor", x + 0.5),
    "floor": lambda x: ops.apply("floor", x),
    "ceil": lambda x: ops.apply("ceil", x),
}
_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
"""With these, to enlarge by a whole factor is to repeat each element."""


def _repeated(x: Node, axis: int, factor: int) -> Node:
    shape = (*x.shape[:axis], x.shape[axis] * factor, *x.shape[axis + 1 :])
    index = (at // factor if k == axis else at for k, at in enumerate(sizes.axes(shape)))
    return ops.view(x, shape, tuple(index))


def _scaled(size: Size, scale: float) -> Size:
    if scale <= 0:
        raise ValueError(f"a scale of {scale} is not positive")
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 64:
        return size * numerator // denominator
    # In float32, as other runtimes do: 0.7 is stored as a little less, yet makes 7 of 10.
    if isinstance(size, int):
        return int(FLOAT32.type(size * scale))
    return ops.bind(ops.cast(ops.cast(_real(size) * scale, FLOAT32), INT64))


def _targets(
    old: Sequence[Size], scales: known.Given | None, wanted: Node | None, policy: str
) -> list[tuple[Size, float | None]]:
    if wanted is None or wanted.size == 0:
        if scales is None:
            raise ValueError("it needs scales or sizes")
        return [(_scaled(n, s), s) for n, s in zip(old, known.numbers(scales), strict=True)]
    pick = choice("policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    if pick is None:
        return [(new, None) for new in known.extents(wanted)]
    fixed = [builder.specialise(size) for size in old]
    scale = pick(new / size for new, size in zip(known.numbers(wanted), fixed, strict=True))
    return [(int(scale * size + 0.5), scale) for size in fixed]


def _filter(
    stretch: _Stretch, point: Node, kernel: Kernel, antialias: int, exclude_outside: int
) -> list[Tap]:
    squeeze = 1.0
    if antialias:
        ratio = builder.specialise(stretch.new) / builder.specialise(stretch.old)
        squeeze = min(stretch.given_scale or ratio, 1.0) or 1.0
    taps = kernel.taps(point, math.ceil(kernel.radius / squeeze), squeeze)
    if exclude_outside:
        taps = sampling.within(taps, stretch.old)
    return sampling.normalised(taps) if antialias or exclude_outside else taps


@operator("Resize")
def resize(
    x: Node,
    roi: Node | None = None,
    scales: known.Given | None = None,
    wanted: Node | None = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Node:
    if opset < 11:
        return upsample(x, roi or (), mode=mode)
    kernels = {"nearest": None, "linear": Kernel("linear"), "cubic": Kernel("cubic", cubic_coeff_a)}
    kernel = choice("mode", mode, kernels)
    source = choice("the coordinate mode", coordinate_transformation_mode, _SOURCES)
    crops = source is _Stretch.cropped
    chosen = known.axes_of(range(x.ndim) if axes is None else axes, x.ndim)
    targets = _targets([x.shape[k] for k in chosen], scales, wanted, keep_aspect_ratio_policy)
    regions = known.numbers(roi or ()) if crops else [0.0] * len(chosen) + [1.0] * len(chosen)
    result = x if kernel is None else widen(x) if dtypes.is_float(x.dtype) else ops.cast(x, FLOAT64)
    outside = []
    for k, (axis, (new, scale)) in enumerate(zip(chosen, targets, strict=True)):
        stretch = _Stretch(x.shape[axis], new, scale, regions[k :: len(chosen)])
        if new == stretch.old and scale in (None, 1) and list(stretch.region) == [0, 1]:
            continue
        point = source(stretch)
        if kernel is None:
            rounding = nearest_mode or ("ceil" if scale is not None and scale < 1 else "floor")
            nearest = choice("nearest_mode", rounding, _ROUNDINGS)(point)
            factor = stretch.whole_factor
            if factor and (coordinate_transformation_mode, rounding) in _REPEATING:
                result = _repeated(result, axis, factor)
            else:
                result = ops.take(result, ops.saturate(nearest, INT64), axis)
        else:
            taps = _filter(stretch, point, kernel, antialias, exclude_outside)
            result = sampling.resample_axis(result, axis, taps)
        if crops:
            beyond = (point < 0) | (point > _real(stretch.old - 1))
            outside.append(ops.reshape(beyond, (new,) + (1,) * (x.ndim - 1 - axis)))
    for beyond in outside:
        result = ops.where(beyond, extrapolation_value, result)
    rounds = kernel is not None and not dtypes.is_float(x.dtype)
    return ops.saturate(ops.apply("rint", result) if rounds else result, x.dtype)


@operator("Upsample")
def upsample(x: Node, scales: known.Given, *, mode: str = "nearest") -> Node:
    options: dict[str, Any] = {
        "mode": "linear" if mode == "bilinear" else mode,
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "",  # Up where an axis shrinks, and down where it grows.
    }
    return resize(x, None, scales, opset=11, **options)


@operator("GridSample")
def grid_sample(
    x: Node,
    grid: Node,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Node:
    kernels = {"nearest": None, "linear": Kernel("linear"), "cubic": Kernel("cubic")}
    kernel = choice("mode", mode.removeprefix("bi"), kernels)
    border = choice("padding_mode", padding_mode, {x: x for x in get_args(sampling.BorderName)})
    return sampling.grid_sample(x, grid, kernel, border, bool(align_corners))


@operator("DeformConv")
def deformable_convolution(
    x: Node,
    w: Node,
    offset: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    (batch, channels, *space), window, places = x.shape, w.shape[2:], offset.shape[2:]
    stride, padding, dilation = sliding(tuple(space), window, strides, pads, dilations, "NOTSET")
    rank, count = len(space), sizes.product(window)
    shifts = ops.reshape(widen(offset), (batch, offset_group, 1, count, rank, *places))
    shape = (batch, offset_group, channels // offset_group, count, *places)
    image, part, channel, tap, *place = sizes.axes(shape)
    taps = []
    for k, within in enumerate(sizes.unflatten(tap, window)):
        regular = ops.formula(shape, place[k] * stride[k] + within * dilation[k] - padding[k][0])
        shift = ops.view(shifts, shape, (image, part, 0, tap, k, *place))
        taps.append(Kernel("linear").taps(ops.cast(regular, shift.dtype) + shift))
    leading = [ops.iota(shape, 0), ops.formula(shape, part * shape[2] + channel)]
    columns = sampling.total(sampling.sample_terms(widen(x), leading, taps))
    if mask is not None:
        columns = columns * ops.reshape(widen(mask), (batch, offset_group, 1, count, *places))
    depth = channels // group * count
    result = ops.matmul(
        ops.reshape(widen(w), (group, w.shape[0] // group, depth)),
        ops.reshape(columns, (batch, group, depth, sizes.product(places))),
    )
    result = ops.reshape(result, (batch, w.shape[0], *places))
    if bias is not None:
        result = result + ops.reshape(widen(bias), (w.shape[0],) + (1,) * rank)
    return ops.cast(result, x.dtype)
