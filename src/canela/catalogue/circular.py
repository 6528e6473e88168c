"""Sine, cosine and tangent. Each takes whole quarter turns off its argument, leaving |r| <= π/4."""

from functools import cache
from itertools import pairwise

import numpy as np

from canela.catalogue.arithmetic import multiply_high
from canela.catalogue.coefficients import COS, PI, SIN, TAN, TWO_OVER_PI
from canela.catalogue.entries import approximation
from canela.catalogue.formats import FORMATS, bits, flip, sign_bit
from canela.catalogue.precision import exact_product, ordered_sum, polynomial, split
from canela.ir import scalar
from canela.ir.scalar import Expr, Function, bitcast, convert, fma, muladd, select
from canela.types import dtypes
from canela.types.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType

_NEAR = {FLOAT32: 2.0**17, FLOAT64: 2.0**40}
"""Up to here, three floats hold enough of π (Cody and Waite)."""

_TWO_OVER_PI = scalar.Table("two_over_pi", UINT64, np.array(TWO_OVER_PI, UINT64).tobytes())


def _quarter_turns(size: Expr) -> tuple[Expr, Expr]:
    """The nearest whole number of them: in the low bits of an integer, and as a float."""
    rounder = FORMATS[size.dtype].rounder
    tagged = muladd(size, float(2 / PI), rounder)
    return bits(tagged), tagged - rounder


def _reduce_far(size: Expr) -> tuple[Expr, Expr, Expr]:
    """The quarter turns, `r` and its error for a large float64, by Payne and Hanek's method.

    The significand is multiplied by the 192 bits of 2/π that decide the product modulo 4.
    """
    significand = (bits(size) & ((1 << 52) - 1)) | (1 << 52)
    first_bit = scalar.apply("max", bits(size) >> 52, 1013) - 1013
    words = [scalar.lookup(_TWO_OVER_PI, (first_bit >> 6) + k) for k in range(4)]
    shift = first_bit & 63
    top, middle, bottom = ((a << shift) | (b >> 1 >> (63 - shift)) for a, b in pairwise(words))
    low = significand * middle + multiply_high(significand, bottom)
    carry = convert(low < significand * middle, UINT64)
    high = significand * top + multiply_high(significand, middle) + carry
    turns = (high + (1 << 61)) >> 62

    def real(piece: Expr, exponent: int) -> Expr:
        return convert(bitcast(piece, INT64), FLOAT64) * 2.0**exponent

    head = real((high - (turns << 62)) & -2048, -62)
    head, tail = ordered_sum(head, real(((high & 2047) << 42) | (low >> 22), -104))
    tail = tail + real(low & ((1 << 22) - 1), -126)
    pi_high, pi_low = split(PI / 2, FLOAT64)
    r, error = exact_product(head, pi_high)
    r, error = ordered_sum(r, muladd(head, pi_low, muladd(tail, pi_high, error)))
    # The difference is NaN for an infinity.
    return turns, r + (size - size), error


def _is_odd(turns: Expr) -> Expr:
    return bitcast(turns << (dtypes.bits(turns.dtype) - 1), dtypes.signed(turns.dtype)) < 0


def _sine(turns: Expr, r: Expr) -> Expr:
    square = r * r
    sine = muladd(square * r, polynomial(square, SIN[r.dtype]), r)
    cosine = polynomial(square, (1, *COS[r.dtype]))
    sign = (turns << (dtypes.bits(r.dtype) - 2)) & FORMATS[r.dtype].sign
    return flip(select(_is_odd(turns), cosine, sine), sign)


@cache
def _far_sine(dtype: DType) -> Function:
    def body(size: Expr, phase: Expr) -> Expr:
        turns, r, _ = _reduce_far(convert(size, FLOAT64))
        return _sine(convert(turns, phase.dtype) + phase, convert(r, dtype))

    return scalar.outline(f"far_sine_{dtype}", (dtype, dtypes.unsigned(dtype)), body)


def _shifted_sine(size: Expr, phase: int) -> Expr:
    """The sine of `size` plus `phase` quarter turns."""
    turns, n = _quarter_turns(size)
    r = size
    for part in split(PI / 2, size.dtype, 3):
        r = fma(n, -part, r)
    near = _sine(turns + phase if phase else turns, r)
    arguments = (size, scalar.constant(phase, turns.dtype))
    return scalar.rarely(size > _NEAR[size.dtype], _far_sine(size.dtype), arguments, near)


@approximation("sin", 1, np.sin, lambda call, y, x: (call("cos", x),))
def sin(x: Expr) -> Expr:
    return flip(_shifted_sine(abs(x), 0), sign_bit(x))


@approximation("cos", 1, np.cos, lambda call, y, x: (-1 * call("sin", x),))
def cos(x: Expr) -> Expr:
    return _shifted_sine(abs(x), 1)


def _tangent(turns: Expr, r: Expr, error: Expr) -> Expr:
    c = polynomial(r * r, (1, *TAN[r.dtype]))
    top, bottom = select(_is_odd(turns), -c, r), select(_is_odd(turns), r, c)
    inverse = 1 / bottom
    rough = top * inverse
    # One correction makes up for the quotient's rounding and, by the slope, for that of r.
    return rough + muladd(fma(-rough, bottom, top), inverse, error * muladd(rough, rough, 1))


@cache
def _far_tangent(dtype: DType) -> Function:
    def body(size: Expr) -> Expr:
        return convert(_tangent(*_reduce_far(convert(size, FLOAT64))), dtype)

    return scalar.outline(f"far_tangent_{dtype}", (dtype,), body)


@approximation("tan", 1, np.tan, lambda call, y, x: (1 + y * y,))
def tan(x: Expr) -> Expr:
    size = abs(x)
    turns, n = _quarter_turns(size)
    first, second, third = split(PI / 2, x.dtype, 3)
    step, step_error = exact_product(n, -second)
    r, error = ordered_sum(fma(n, -first, size), step)
    near = _tangent(turns, *ordered_sum(r, error + muladd(n, -third, step_error)))
    value = scalar.rarely(size > _NEAR[x.dtype], _far_tangent(x.dtype), (size,), near)
    return flip(value, sign_bit(x))
