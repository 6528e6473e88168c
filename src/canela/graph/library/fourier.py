"""The discrete Fourier transform of the last axis, as a few small matrix products."""

import math

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import FLOAT64, DType
from canela.types.sizes import Shape, Size

_DIRECT = 32
"""Up to this length, one matrix product costs less than the passes of a split."""
_DIRECT_PRIME = 256


def _roots(shape: Shape, exponent: Size, order: Size, sign: int, dtype: DType) -> tuple[Node, Node]:
    """The real and imaginary parts of `exp(sign * 2 pi i * exponent / order)`."""
    steps = ops.cast(ops.formula(shape, exponent % order), FLOAT64)
    halves = steps * 2 / ops.cast(ops.size_value(order), FLOAT64)
    # Whole quarter turns must give exact zeros, so both become sines of small angles.
    halves = ops.where(halves > 1, halves - 2, halves)
    away = ops.apply("absolute", halves)
    nearest = ops.apply("copysign", ops.apply("minimum", away, 1 - away), halves)
    cosine = ops.apply("sin", (0.5 - away) * math.pi)
    return ops.cast(cosine, dtype), ops.cast(ops.apply("sin", nearest * (sign * math.pi)), dtype)


def _table(shape: Shape, order: Size, sign: int, dtype: DType) -> tuple[Node, Node]:
    row, column = sizes.axes(shape)
    return _roots(shape, row * column, order, sign, dtype)


def _times(z: tuple[Node, Node | None], w: tuple[Node, Node]) -> tuple[Node, Node]:
    if z[1] is None:
        return z[0] * w[0], z[0] * w[1]
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _direct(real: Node, imaginary: Node | None, sign: int) -> tuple[Node, Node]:
    length = real.shape[-1]
    cosine, sine = _table((length, length), length, sign, real.dtype)

    def product(x: Node, table: Node) -> Node:
        rows = ops.reshape(x, (sizes.product(x.shape[:-1]), length))
        return ops.reshape(ops.matmul(rows, table), x.shape)

    first, second = product(real, cosine), product(real, sine)
    if imaginary is None:
        return first, second
    return first - product(imaginary, sine), second + product(imaginary, cosine)


def _split(real: Node, imaginary: Node | None, sign: int, factor: int) -> tuple[Node, Node]:
    """One step of Cooley and Tukey's method (1965)."""
    *lead, length = real.shape
    rest = length // factor

    def swapped(x: Node) -> Node:
        return ops.move_axis(x, x.ndim - 1, x.ndim - 2)

    def strided(x: Node) -> Node:
        return swapped(ops.reshape(x, (*lead, rest, factor)))

    inner = transform(strided(real), imaginary and strided(imaginary), sign)
    a, b = _times(inner, _table((factor, rest), length, sign, real.dtype))
    a, b = transform(swapped(a), swapped(b), sign)
    return ops.reshape(swapped(a), real.shape), ops.reshape(swapped(b), real.shape)


def _chirped(real: Node, imaginary: Node | None, sign: int, length: int) -> tuple[Node, Node]:
    """Bluestein's method (1970): a convolution, whose length can be a power of two."""
    wide, last = 1 << (2 * length - 2).bit_length(), real.ndim - 1

    def chirp(count: int, direction: int) -> tuple[Node, Node]:
        (place,) = sizes.axes((count,))
        away = sizes.minimum(place, wide - place)
        return _roots((count,), away * away, 2 * length, direction, real.dtype)

    widths = [*[(0, 0)] * last, (0, wide - length)]
    a, b = (ops.pad(x, widths) for x in _times((real, imaginary), chirp(length, sign)))
    spectrum = _times(transform(a, b, -1), transform(*chirp(wide, -sign), -1))
    a, b = (ops.slice_axis(x, last, 0, length) / wide for x in transform(*spectrum, 1))
    return _times((a, b), chirp(length, sign))


def transform(real: Node, imaginary: Node | None, sign: int) -> tuple[Node, Node]:
    """Unscaled; `sign` is -1 forwards and 1 backwards. A symbolic length takes quadratic time."""
    length = real.shape[-1]
    if not isinstance(length, int) or length <= _DIRECT:
        return _direct(real, imaginary, sign)
    factor = max(k for k in range(1, math.isqrt(length) + 1) if length % k == 0)
    if factor > 1:
        return _split(real, imaginary, sign, factor)
    if length <= _DIRECT_PRIME:
        return _direct(real, imaginary, sign)
    return _chirped(real, imaginary, sign, length)
