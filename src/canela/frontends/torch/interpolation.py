"""Makes `interpolate` read the pixels that it reads in eager mode.

PyTorch traces it through a definition that always follows `scale_factor`. Its kernels do not: the
linear ones copy an axis whose size stays, and some nearest ones also double one whose size doubles.
That definition is applied before a back end's own, so the calls are changed in Dynamo's graph.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

_LINEAR = ("linear", "bilinear", "trilinear")
_SMALL_IMAGE = 128
"""Up to this height plus width of its result, an image takes the kernel for channels last."""


def follow_eager_scales(module: fx.GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            calls = [node for node in part.graph.nodes if node.target is functional.interpolate]
            for node in calls:
                node.target = _interpolate
            if calls:
                part.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *rest: Any,
    **options: Any,
) -> Tensor:
    if scale_factor is not None and mode in (*_LINEAR, "nearest"):
        several = isinstance(scale_factor, Sequence)
        scales = scale_factor if several else [scale_factor] * (input.ndim - 2)
        scale_factor = [_applied(input, scales, mode, axis) for axis in range(len(scales))]
    return functional.interpolate(input, size, scale_factor, mode, *rest, **options)


def _applied(x: Tensor, scales: Sequence[Any], mode: str, axis: int) -> Any:
    """The order of the tests keeps common scales from adding guards on dynamic sizes."""
    scale, old = scales[axis], x.shape[2 + axis]
    for whole in (1, 2) if mode == "nearest" else (1,):
        rounds_down = whole < scale < whole + 1 and torch.sym_int(old * scale) == old * whole
        if rounds_down and (mode in _LINEAR or _has_shortcuts(x, scales)):
            return float(whole)
    return scale


def _has_shortcuts(x: Tensor, scales: Sequence[Any]) -> bool:
    """Whether nearest resizing takes the kernel for channels last."""
    form = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    if form is not None and x.is_contiguous(memory_format=form) and x.shape[1] > 3:
        return True
    extents = (torch.sym_int(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True))
    return x.ndim == 4 and bool(sum(extents) <= _SMALL_IMAGE)
