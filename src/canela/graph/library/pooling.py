"""Max and average pooling over any number of spatial axes: a reduction of a sliding-window view."""

from collections.abc import Sequence
from dataclasses import dataclass

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.library.convolutions import (
    Padding,
    from_channels_last,
    require_positive,
    to_channels_last,
)
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node, Reduce
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Shape, Size


@dataclass(frozen=True, slots=True)
class _Slide:
    """How the window moves along one axis, which it visits `count` times."""

    size: Size
    window: int
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size

    def position(self, output: Size, tap: Size) -> Size:
        return output * self.stride + tap * self.dilation - self.before

    @property
    def overhang(self) -> Size:
        return sizes.maximum(self.position(self.count - 1, self.window - 1) + 1 - self.size, 0)

    @property
    def clamps(self) -> bool:
        """Whether each tap outside the input would, if clamped, repeat a tap of its own window."""
        widths = (self.before, self.after)
        return self.dilation == 1 and all(sizes.nonnegative(self.window - 1 - w) for w in widths)

    def taps_within(self, output: Size, low: Size, high: Size) -> Size:
        start = self.position(output, 0)
        first = sizes.maximum(sizes.ceil_divide(low - start, self.dilation), 0)
        stop = sizes.minimum(sizes.ceil_divide(high - start, self.dilation), self.window)
        return sizes.maximum(stop - first, 0)


def _slides(
    x: Node,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int] | None,
    ceil_mode: bool,
    channels_last: bool,
) -> list[_Slide]:
    shapes = f"input {ops.show_shape(x.shape)} and window {ops.show_shape(tuple(window))}"
    if x.ndim != len(window) + 2:
        raise ValueError(f"{shapes}: the input must have {len(window) + 2} axes")
    dilation = dilation or (1,) * len(window)
    require_positive(window=window, stride=stride, dilation=dilation)
    space = x.shape[1:-1] if channels_last else x.shape[2:]
    slides = []
    for size, taps, step, gap, (before, after) in zip(
        space, window, stride, dilation, padding, strict=True
    ):
        ops.require_at_least(sizes.minimum(before, after), 0, "padding cannot be {}")
        ops.require_at_least(size, 1, f"{shapes}: there is nothing to pool")
        padded, reach = before + size + after, (taps - 1) * gap + 1
        message = f"{shapes}: a padded size of {{}} is below the window's {{}}"
        ops.require_at_least(padded, max(reach - step + 1, 1) if ceil_mode else reach, message)
        count = (padded - reach) // step + 1
        if ceil_mode:
            # The extra window is dropped if it would start past the input.
            rounded_up = sizes.ceil_divide(padded - reach, step) + 1
            starts = sizes.ceil_divide(before + size, step)
            count = sizes.maximum(count, sizes.minimum(rounded_up, starts))
        slides.append(_Slide(size, taps, step, gap, before, after, count))
    return slides


def _windows(image: Node, slides: Sequence[_Slide], fill: float, clamp: bool) -> Node:
    """[batch, *space, channels] to [batch, *outputs, *taps, channels]."""
    rank = len(slides)
    counts, taps = [s.count for s in slides], [s.window for s in slides]
    shape: Shape = (image.shape[0], *counts, *taps, image.shape[-1])
    at = sizes.axes(shape)
    index: list[Size] = []
    widths: list[tuple[Size, Size]] = []
    for axis, slide in enumerate(slides, 1):
        position = slide.position(at[axis], at[axis + rank])
        if clamp and slide.clamps:
            index.append(sizes.minimum(sizes.maximum(position, 0), slide.size - 1))
            widths.append((0, 0))
        else:
            index.append(position + slide.before)
            widths.append((slide.before, slide.overhang))
    return ops.view(ops.pad(image, [(0, 0), *widths, (0, 0)], fill), shape, (at[0], *index, at[-1]))


def max_pool(
    x: Node,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int] | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Node:
    """Padding never wins. The gradient goes to each window's first maximum."""
    slides = _slides(x, window, stride, padding, dilation, ceil_mode, channels_last)
    image = widen(to_channels_last(x, channels_last))
    windows = _windows(image, slides, dtypes.limits(image.dtype)[0], clamp=True)
    kept = len(slides) + 1
    op = Reduce("maximum", tuple(range(kept, windows.ndim - 1)), first_wins=x.dtype != BOOL)
    pooled = emit(op, (windows,), (*windows.shape[:kept], windows.shape[-1]), image.dtype)
    return from_channels_last(ops.cast(pooled, x.dtype), channels_last)


def max_pool_positions(
    x: Node,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int] | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> list[Node]:
    """For each spatial axis, the int64 coordinate in `x` of each window's first maximum."""
    slides = _slides(x, window, stride, padding, dilation, ceil_mode, channels_last)
    image = to_channels_last(x, channels_last)
    windows = _windows(image, slides, dtypes.limits(x.dtype)[0], clamp=True)
    kept = len(slides) + 1
    flat = ops.reshape(windows, (*windows.shape[:kept], sizes.product(window), image.shape[-1]))
    winner = ops.reduce("argmax", flat, [kept])
    taps = sizes.unflatten(sizes.axes((flat.shape[kept],))[0], tuple(window))
    coordinates = []
    for axis, (slide, tap) in enumerate(zip(slides, taps, strict=True), 1):
        offset = ops.take(ops.formula((flat.shape[kept],), tap * slide.dilation), winner, 0)
        start = ops.formula(winner.shape, slide.position(sizes.axes(winner.shape)[axis], 0))
        inside = ops.apply("maximum", start + offset, 0)
        inside = ops.apply("minimum", inside, ops.size_value(slide.size - 1))
        coordinates.append(from_channels_last(inside, channels_last))
    return coordinates


def average_pool(
    x: Node,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int] | None = None,
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    """What a window reaches past the padding, in `ceil_mode`, is never counted."""
    slides = _slides(x, window, stride, padding, dilation, ceil_mode, channels_last)
    windows = _windows(widen(to_channels_last(x, channels_last)), slides, 0, clamp=False)
    total = ops.reduce("add", windows, range(len(slides) + 1, windows.ndim - 1))
    shape = (*total.shape[1:-1], 1)
    count = divisor or sizes.product(
        slide.taps_within(output, -slide.before, slide.size + slide.after)
        if count_padding
        else slide.taps_within(output, 0, slide.size)
        for slide, output in zip(slides, sizes.axes(shape), strict=False)
    )
    average = total / ops.cast(ops.formula(shape, count), total.dtype)
    return from_channels_last(ops.cast(average, x.dtype), channels_last)
