"""Convolution, pooling, softmax and attention. `canela.grad` differentiates them all.

A window, stride, dilation or padding is one int, or one for height and one for width. Either
padding may itself be a pair (before, after).
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.lib.array_utils import normalize_axis_tuple

from canela.api import prototypes
from canela.arrays.values.array import fresh, wrap
from canela.arrays.values.operands import as_traced, parts_as
from canela.frontends.numpy.jit import eager
from canela.graph import library, ops
from canela.graph.nodes import Node
from canela.types.dtypes import ALL, BOOL, FLOAT64, FLOATS, is_float

__all__ = [
    "attention",
    "avg_pool2d",
    "conv2d",
    "global_avg_pool2d",
    "log_softmax",
    "max_pool2d",
    "softmax",
]

_Item = TypeVar("_Item")


def _pair(name: str, value: Any, read: Callable[[Any], _Item]) -> tuple[_Item, _Item]:
    items = list(value) if isinstance(value, tuple | list) else [value] * 2
    if len(items) != 2 or isinstance(value, str):
        raise ValueError(f"{name} must be an int or a pair, not {value!r}")
    return read(items[0]), read(items[1])


def _ints(name: str, value: Any) -> tuple[int, int]:
    return _pair(name, value, operator.index)


def _padding(value: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    widths = _pair("padding", value, lambda sides: _ints("padding", sides))
    if min(map(min, widths)) < 0:
        raise ValueError(f"padding cannot be negative, but is {widths}")
    return widths


def _sliding(window: Any, stride: Any, padding: Any) -> tuple[Any, Any, Any]:
    sizes, widths = _ints("window", window), _padding(padding)
    if any(max(sides) >= size > 0 for sides, size in zip(widths, sizes, strict=True)):
        raise ValueError(f"padding {widths} would leave a window of {sizes} with nothing in it")
    return sizes, sizes if stride is None else _ints("stride", stride), widths


def _axes(x: Node, axis: Any) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.ndim))
    listed = axis if isinstance(axis, tuple | list) else [axis]
    return normalize_axis_tuple([operator.index(k) for k in listed], x.ndim)


@eager
def conv2d(
    x: Any,
    w: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> Any:
    """Cross-correlation with zero padding. In either layout, `w` is (out, in / groups, h, w)."""
    image, filters = prototypes.promoted("conv2d", FLOATS, x, w)
    steps = _ints("stride", stride), _padding(padding), _ints("dilation", dilation)
    last = prototypes.is_channels_last(layout)
    return fresh(library.convolution(image, filters, *steps, operator.index(groups), None, last))


@eager
def max_pool2d(
    x: Any, window: Any, stride: Any = None, padding: Any = 0, layout: str = "NCHW"
) -> Any:
    """The stride defaults to the window. The gradient goes to each window's first maximum."""
    (image,) = prototypes.promoted("max_pool2d", ALL, x)
    last = prototypes.is_channels_last(layout)
    return fresh(library.max_pool(image, *_sliding(window, stride, padding), channels_last=last))


@eager
def avg_pool2d(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    layout: str = "NCHW",
    count_padding: bool = True,
) -> Any:
    """The stride defaults to the window. With `count_padding`, padding counts as zeros."""
    (image,) = prototypes.promoted("avg_pool2d", FLOATS, x)
    last, sliding = prototypes.is_channels_last(layout), _sliding(window, stride, padding)
    return fresh(
        library.average_pool(image, *sliding, channels_last=last, count_padding=bool(count_padding))
    )


@eager
def global_avg_pool2d(x: Any, layout: str = "NCHW") -> Any:
    """The mean of each channel, as (N, C, 1, 1) or (N, 1, 1, C)."""
    (image,) = prototypes.promoted("global_avg_pool2d", FLOATS, x)
    if image.ndim != 4:
        raise ValueError(f"the input must have 4 axes, not shape {ops.show_shape(image.shape)}")
    return fresh(
        library.mean(image, (1, 2) if prototypes.is_channels_last(layout) else (2, 3), True)
    )


@eager
def softmax(x: Any, axis: Any = -1) -> Any:
    """Over one axis, a tuple of axes, or all of them for None."""
    (node,) = prototypes.promoted("softmax", FLOATS, x)
    return wrap(library.softmax(node, _axes(node, axis)))


@eager
def log_softmax(x: Any, axis: Any = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    (node,) = prototypes.promoted("log_softmax", FLOATS, x)
    return wrap(library.log_softmax(node, _axes(node, axis)))


@eager
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, scale: Any = None
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v`, where the scale defaults to `1 / sqrt(depth)`.

    A bool mask is true where a query may look. With `causal`, query i sees keys 0 to i.
    """
    query, key, value = prototypes.promoted("attention", FLOATS, q, k, v)
    bias = None if mask is None else as_traced(mask).node
    if bias is not None and bias.dtype != BOOL and not is_float(bias.dtype):
        raise TypeError(f"a mask is bool, or floats that are added to the scores, not {bias.dtype}")
    factor = scale if scale is None or type(scale) is float else parts_as(scale, FLOAT64)[0]
    return fresh(library.attention(query, key, value, bias, bool(causal), factor))
