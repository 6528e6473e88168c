"""Image resizing as OpenCV does it: half-pixel centres, clamped edges and no antialiasing."""

from collections.abc import Callable, Mapping

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT32, FLOAT64
from canela.types.sizes import Size

_SHARPNESS = -0.75
"""The `a` of Keys' cubic convolution."""


def _linear(t: Node) -> dict[int, Node]:
    return {0: 1.0 - t, 1: t}


def _cubic(t: Node) -> dict[int, Node]:
    def near(distance: Node) -> Node:
        return ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1.0

    def far(distance: Node) -> Node:
        return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * _SHARPNESS

    return {-1: far(1.0 + t), 0: near(t), 1: near(1.0 - t), 2: far(2.0 - t)}


METHODS: dict[str, Callable[[Node], dict[int, Node]]] = {"bilinear": _linear, "bicubic": _cubic}
"""How far a sample lies past a pixel, to the weight of each pixel at some offset from that one."""


def resize(x: Node, extents: Mapping[int, Size], method: str) -> Node:
    """`extents` is the new size of each resized axis. Integers round and saturate."""
    narrow = x.dtype.itemsize <= 2 or x.dtype == FLOAT32
    image = ops.cast(x, FLOAT32 if narrow else FLOAT64)
    for axis, extent in sorted(extents.items(), reverse=True):
        ops.require_at_least(extent, 1, "cannot resize to a size of {}")
        ops.require_at_least(x.shape[axis], 1, "cannot resize an image with a side of {}")
        if extent != x.shape[axis]:
            image = _resize_axis(image, axis, extent, method)
    return ops.saturate(image if dtypes.is_float(x.dtype) else ops.apply("rint", image), x.dtype)


def _resize_axis(x: Node, axis: int, extent: Size, method: str) -> Node:
    size = x.shape[axis]

    def numerator(output: Size) -> Size:
        """Of the source coordinate `(output + 1/2) * size / extent - 1/2`, over `2 * extent`."""
        return (2 * output + 1) * size - extent

    line = (extent, *(1,) * (x.ndim - axis - 1))
    past = ops.formula(line, numerator(sizes.axes(line)[0]) % (2 * extent))
    fraction = ops.cast(past, x.dtype) / ops.cast(ops.size_value(2 * extent), x.dtype)
    shape = (*x.shape[:axis], extent, *x.shape[axis + 1 :])
    index = list(sizes.axes(shape))
    pixel = numerator(index[axis]) // (2 * extent)
    terms = []
    for offset, weight in METHODS[method](fraction).items():
        index[axis] = sizes.minimum(sizes.maximum(pixel + offset, 0), size - 1)
        terms.append(ops.view(x, shape, tuple(index)) * weight)
    return sum(terms[1:], terms[0])
