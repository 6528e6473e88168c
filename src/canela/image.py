"""Image resizing that agrees with OpenCV's."""

from typing import Any

from canela.api import prototypes
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import to_shape
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library import resampling
from canela.types.dtypes import NUMBERS

__all__ = ["resize"]


@eager
def resize(x: Any, size: Any, method: str = "bilinear", layout: str = "NCHW") -> Any:
    """`x` at `size`, which is (height, width), by the "bilinear" or "bicubic" method.

    Pixel centres are at halves and edges are clamped. Integer images round and saturate. The
    batch axis may be missing, and in NCHW the channel axis too.
    """
    (image,), extents = prototypes.promoted("resize", NUMBERS, x), to_shape(size)
    if method not in resampling.METHODS:
        raise ValueError(f"method must be one of {list(resampling.METHODS)}, not {method!r}")
    if len(extents) != 2:
        raise ValueError(f"size must be (height, width), not {ops.show_shape(extents)}")
    rows = image.ndim - 2 - prototypes.is_channels_last(layout)
    if rows < 0:
        raise ValueError(f"shape {ops.show_shape(image.shape)} is no image in layout {layout}")
    return fresh(resampling.resize(image, dict(enumerate(extents, rows)), method))
