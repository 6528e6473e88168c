"""The inverse circular functions. Each is a multiple of π/4 plus an odd polynomial."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from canela.catalogue.coefficients import ARCSIN, ARCTAN, PI
from canela.catalogue.entries import approximation
from canela.catalogue.formats import (
    FORMATS,
    at_least,
    choose,
    flip,
    sign_bit,
    signed_bits,
    with_sign,
)
from canela.catalogue.precision import polynomial
from canela.catalogue.roots import sqrt
from canela.ir import scalar
from canela.ir.scalar import Expr, equal, muladd, select


def _angle(eighths: Expr, z: Expr, square: Expr, coefficients: Sequence[float]) -> Expr:
    """Up to four eighths of a turn, plus `z + z * square * P(square)`."""
    # A little under π/4, so that the first sum is never in a coarser binade than the result.
    high = 25 / 32
    low = float(PI / 4 - Fraction(high))
    tail = muladd(z * square, polynomial(square, coefficients), eighths * low)
    return muladd(eighths, high, z) + tail


def _half_angle_square(size: Expr) -> Expr:
    """Past 1/2, arcsin x = π/2 - 2 arcsin sqrt((1 - x) / 2). This is the square of the argument."""
    return scalar.apply("min", size * size, muladd(size, -0.5, 0.5))


@approximation("arcsin", 1, np.arcsin, lambda call, y, x: (call("rsqrt", (1 - x) * (1 + x)),))
def arcsin(x: Expr) -> Expr:
    size = abs(x)
    square, outer = _half_angle_square(size), size > 0.5
    z = select(outer, sqrt(square) * -2, size)
    return with_sign(_angle(choose(outer, 2, 0, x.dtype), z, square, ARCSIN[x.dtype]), x)


@approximation("arccos", 1, np.arccos, lambda call, y, x: (-1 * call("rsqrt", (1 - x) * (1 + x)),))
def arccos(x: Expr) -> Expr:
    square, outer = _half_angle_square(abs(x)), abs(x) > 0.5
    z = select(outer, with_sign(sqrt(square) * 2, x), -x)
    return _angle(select(outer, choose(x < 0, 4, 0, x.dtype), 2), z, square, ARCSIN[x.dtype])


@approximation("arctan", 1, np.arctan, lambda call, y, x: (1 / (1 + x * x),))
def arctan(x: Expr) -> Expr:
    size = abs(x)
    # Between 1/2 and 2, the difference from 1 is exact.
    middle, outer = size > 0.5, size > 2
    step = choose(middle, 1, 0, x.dtype)
    z = select(outer, -1, size - step) / select(outer, size, muladd(size, step, 1))
    return with_sign(_angle(select(outer, 2, step), z, z * z, ARCTAN[x.dtype]), x)


def _arctan2_derivative(call: Callable[..., Any], angle: Any, y: Any, x: Any) -> tuple[Any, Any]:
    length = call("hypot", y, x)
    length = call("where", call("equal", length, 0.0), 1.0, length)
    return x / length / length, -1 * y / length / length


@approximation("arctan2", 2, np.arctan2, _arctan2_derivative)
def arctan2(y: Expr, x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    steep = abs(y) > abs(x)
    near, far = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    # Halving keeps the sum below finite, and a positive divisor makes the origin's angle 0.
    scale = choose(near > 1, 0.5, 1, x.dtype)
    near, far = near * scale, at_least(far * scale, form.smallest_normal * 2.0**-form.fraction)
    middle = near + near >= far
    z = select(middle, near - far, near) / select(middle, near + far, far)
    z = select(middle & equal(near, np.inf), 0, z)
    eighths = choose(middle, 1, 0, x.dtype)
    eighths = select(steep, 2 - eighths, eighths)
    eighths = select(signed_bits(x) < 0, 4 - eighths, eighths)
    z = flip(select(steep, -z, z), sign_bit(x))
    return with_sign(_angle(eighths, z, z * z, ARCTAN[x.dtype]), y)
