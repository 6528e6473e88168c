"""The discrete Fourier transform of the last axis.

Nothing is scaled, and `sign` is -1 forwards and 1 backwards. Lengths that a target may have a
kernel for become a `Fourier` node. The others are spelled out.
"""

from typing import TypeGuard

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.library import stockham
from canela.graph.library.butterflies import Complex
from canela.graph.nodes import Fourier, Node
from canela.types.sizes import Size

_LENGTHS = range(16, (1 << 15) + 1)


def _is_primitive(length: Size) -> TypeGuard[int]:
    return isinstance(length, int) and length in _LENGTHS


def packed(z: Complex) -> Node:
    """Each real part, followed by its imaginary part."""
    *rows, length = z.real.shape
    columns = z.each(lambda x: ops.expand_dims(x, (x.ndim,)))
    pairs = ops.concatenate([columns.real, columns.imaginary], z.real.ndim)
    return ops.reshape(pairs, (*rows, 2 * length))


def unpacked(x: Node) -> Complex:
    return Complex(*(ops.slice_axis(x, x.ndim - 1, k, x.shape[-1] // 2, 2) for k in (0, 1)))


def applied(primitive: Fourier, x: Node) -> Node:
    return emit(primitive, [x], (*x.shape[:-1], primitive.widths[1]), x.dtype)


def transform(z: Complex, sign: int) -> Complex:
    if not _is_primitive(length := z.real.shape[-1]):
        return stockham.transform(z, sign)
    return unpacked(applied(Fourier(length, sign), packed(z)))


def transform_real(x: Node, sign: int) -> Complex:
    """The frequencies up to half the length."""
    if not _is_primitive(length := x.shape[-1]):
        return stockham.transform_real(x, sign)
    if length % 2:
        return stockham.part(transform(Complex.of(x), sign), 0, length // 2 + 1)
    return unpacked(applied(Fourier(length, sign, "operand"), x))


def transform_to_real(z: Complex, length: Size, sign: int) -> Node:
    """Of the row whose first `length // 2 + 1` frequencies are `z`, and the rest their mirror."""
    if not _is_primitive(length):
        return stockham.transform_to_real(z, length, sign)
    if length % 2:
        return transform(stockham.padded(stockham.doubled(z, length), length), sign).real
    return applied(Fourier(length, sign, "result"), packed(z))


def spelled_out(primitive: Fourier, x: Node) -> Node:
    """The node's value, from elementwise operations and matrix products."""
    match primitive.real:
        case "operand":
            return packed(stockham.transform_real(x, primitive.sign))
        case "result":
            return stockham.transform_to_real(unpacked(x), primitive.length, primitive.sign)
    return packed(stockham.transform(unpacked(x), primitive.sign))


def adjoint(primitive: Fourier, cotangent: Node) -> Node:
    length, sign = primitive.length, -primitive.sign
    match primitive.real:
        case "operand":
            return transform(stockham.padded(unpacked(cotangent), length), sign).real
        case "result":
            return packed(stockham.doubled(transform_real(cotangent, sign), length))
    return applied(Fourier(length, sign), cotangent)
