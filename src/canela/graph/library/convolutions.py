"""Convolution and its transpose, with filters laid out as PyTorch and ONNX have them."""

from collections.abc import Sequence

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.sizes import Size

Padding = Sequence[tuple[Size, Size]]
"""(before, after) for each spatial axis."""


def to_channels_last(x: Node, channels_last: bool) -> Node:
    return x if channels_last else ops.move_axis(x, 1, x.ndim - 1)


def from_channels_last(x: Node, channels_last: bool) -> Node:
    return x if channels_last else ops.move_axis(x, x.ndim - 1, 1)


def require_positive(**options: Sequence[int]) -> None:
    for name, values in options.items():
        if any(value < 1 for value in values):
            raise ValueError(f"{name} must be positive, not {tuple(values)}")


def _describe(x: Node, w: Node, stride: Sequence[int], dilation: Sequence[int], groups: int) -> str:
    """Both shapes, for messages, once the ranks and options are known to be sound."""
    shapes = f"input {ops.show_shape(x.shape)} and filter {ops.show_shape(w.shape)}"
    if not x.ndim == w.ndim == len(stride) + 2:
        raise ValueError(f"{shapes} must both have {len(stride) + 2} axes")
    require_positive(stride=stride, dilation=dilation, groups=[groups])
    ops.require_same(w.shape[0] % groups, 0, f"{shapes} do not divide into {groups} groups")
    for size in w.shape[2:]:
        ops.require_at_least(size, 1, f"{shapes}: the window is empty")
    return shapes


def convolution(
    x: Node,
    w: Node,
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    groups: int = 1,
    bias: Node | None = None,
    channels_last: bool = False,
) -> Node:
    """`w` is (outputs, inputs / groups, *window) and `bias` is (outputs,)."""
    shapes = _describe(x, w, stride, dilation, groups)
    image = to_channels_last(x, channels_last)
    ops.require_same(
        image.shape[-1],
        w.shape[1] * groups,
        f"{shapes} with groups={groups} have {{}} and {{}} input channels",
    )
    for axis, (before, after) in enumerate(padding):
        ops.require_at_least(
            before + image.shape[1 + axis] + after,
            (w.shape[2 + axis] - 1) * dilation[axis] + 1,
            f"{shapes}: a padded size of {{}} is below the window's {{}}",
        )
    filters = ops.transpose(w, [*range(2, w.ndim), 1, 0])
    result = ops.convolve(image, filters, stride, padding, dilation, groups)
    return from_channels_last(result if bias is None else result + bias, channels_last)


def transposed_convolution(
    x: Node,
    w: Node,
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    groups: int = 1,
    bias: Node | None = None,
    channels_last: bool = False,
    output_padding: Sequence[Size] | None = None,
) -> Node:
    """`w` is (inputs, outputs / groups, *window). `padding` is cut from the result's edges."""
    shapes = _describe(x, w, stride, dilation, groups)
    image = to_channels_last(x, channels_last)
    ops.require_same(image.shape[-1], w.shape[0], f"{shapes} have {{}} and {{}} input channels")
    extra = output_padding or (0,) * len(stride)
    reaches = [(size - 1) * step for size, step in zip(w.shape[2:], dilation, strict=True)]
    widths = [
        (reach - before, reach - after + more)
        for reach, (before, after), more in zip(reaches, padding, extra, strict=True)
    ]
    filters = reversed_filter(ops.transpose(w, [*range(2, w.ndim), 1, 0]), groups)
    result = ops.convolve(image, filters, (1,) * len(stride), widths, dilation, groups, stride)
    return from_channels_last(result if bias is None else result + bias, channels_last)


def reversed_filter(w: Node, groups: int) -> Node:
    """[*window, c, groups * k] to [*window, k, groups * c], with the window flipped."""
    *window, inputs, outputs = w.shape
    rank = len(window)
    for axis in range(rank):
        w = ops.flip(w, axis)
    split = ops.reshape(w, (*window, inputs, groups, outputs // groups))
    swapped = ops.transpose(split, [*range(rank), rank + 2, rank + 1, rank])
    return ops.reshape(swapped, (*window, outputs // groups, groups * inputs))
