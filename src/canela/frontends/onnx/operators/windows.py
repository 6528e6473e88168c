"""The attributes that convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from canela.frontends.onnx.operators.table import choice
from canela.types import sizes
from canela.types.sizes import Shape, Size

Ints: TypeAlias = Sequence[int] | None


class Sliding(NamedTuple):
    stride: Sequence[int]
    padding: list[tuple[Size, Size]]
    dilation: Sequence[int]


def halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def sliding(
    space: Shape, window: Shape, strides: Ints, pads: Ints, dilations: Ints, auto_pad: str
) -> Sliding:
    rank = len(window)
    stride, dilation = strides or (1,) * rank, dilations or (1,) * rank
    given = pads if pads and auto_pad != "VALID" else (0,) * 2 * rank
    if not len(space) == len(stride) == len(dilation) == rank or len(given) != 2 * rank:
        raise ValueError(f"the input and the attributes must all have {rank} spatial axes")
    if min((*stride, *dilation), default=1) < 1:
        raise ValueError("strides and dilations must be positive")
    modes = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    if not choice("auto_pad", auto_pad, modes):
        return Sliding(stride, list(zip(given[:rank], given[rank:], strict=True)), dilation)
    totals = [
        (sizes.ceil_divide(size, step) - 1) * step + (taps - 1) * gap + 1 - size
        for size, taps, step, gap in zip(space, window, stride, dilation, strict=True)
    ]
    return Sliding(
        stride, [halves(sizes.maximum(total, 0), auto_pad) for total in totals], dilation
    )
