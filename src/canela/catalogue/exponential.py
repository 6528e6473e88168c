"""Exponentials. Each writes its argument as `n ln 2 + r`, and scales a polynomial in `r` by 2^n."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from canela.catalogue.coefficients import EXP, EXP2, EXPM1, LN2, LN10
from canela.catalogue.entries import approximation, in_float64
from canela.catalogue.formats import (
    FORMATS,
    as_exponent,
    at_least,
    bits,
    choose,
    clamp,
    signed_bits,
    with_sign,
)
from canela.catalogue.precision import exact_product, ordered_sum, polynomial, split
from canela.ir.scalar import Expr, bitcast, muladd, select
from canela.types.dtypes import Array, DType


@dataclass(frozen=True, slots=True)
class Reduction:
    """`x = n ln 2 + head + n * correction`, where `head` is exact."""

    tagged: Expr
    """Holds `n` plus an offset in its low bits."""
    n: Expr
    head: Expr
    correction: float

    @classmethod
    def of(cls, x: Expr, offset: int) -> Self:
        form = FORMATS[x.dtype]
        high, low = split(LN2, x.dtype, spare=form.bias.bit_length() + 1)
        tagged = muladd(x, float(1 / LN2), form.rounder + offset)
        n = tagged - (form.rounder + offset)
        return cls(tagged, n, muladd(n, -high, x), -low)

    @property
    def r(self) -> Expr:
        return muladd(self.n, self.correction, self.head)


def exponent_limit(dtype: DType) -> int:
    """Beyond this power of two, either way, a result is surely 0 or infinite."""
    return FORMATS[dtype].bias + FORMATS[dtype].fraction + 8


def scaled(value: Expr, tagged: Expr, x: Expr) -> Expr:
    """`value * 2^n`, in two steps so as to reach subnormals and infinity.

    The offset in `tagged` is twice the bias, and `x` has the sign of `n`.
    """
    last = choose(signed_bits(x) < 0, 2.0**-64, 2.0**64, x.dtype)
    return value * bitcast(bits(as_exponent(tagged)) - bits(last), x.dtype) * last


def _bounded(x: Expr, unit: float) -> Expr:
    limit = exponent_limit(x.dtype) * unit
    return clamp(x, -limit, limit)


@approximation("exp", 1, np.exp, lambda call, y, x: (y,))
def exp(x: Expr) -> Expr:
    x = _bounded(x, float(LN2))
    reduced = Reduction.of(x, 2 * FORMATS[x.dtype].bias)
    return scaled(polynomial(reduced.r, (1, 1, *EXP[x.dtype])), reduced.tagged, x)


@approximation("exp2", 1, np.exp2, lambda call, y, x: (y * math.log(2),))
def exp2(x: Expr) -> Expr:
    x = _bounded(x, 1)
    rounder = FORMATS[x.dtype].rounder + 2 * FORMATS[x.dtype].bias
    tagged = x + rounder
    return scaled(polynomial(x - (tagged - rounder), (1, *EXP2[x.dtype])), tagged, x)


def exp_parts(reduced: Reduction, extra: Expr) -> tuple[Expr, Expr]:
    """`exp(r + extra)` for a tiny `extra`, as a float and a smaller one to add to it."""
    r, error = ordered_sum(reduced.head, muladd(reduced.n, reduced.correction, extra))
    high, low = ordered_sum(1, r)
    return high, muladd(r * r, polynomial(r, EXP[r.dtype]), muladd(error, high, low))


def exp_of_sum(x: Expr, extra: Expr) -> tuple[Expr, Expr]:
    """`exp(x + extra)`, so nearly rounded that an exact result comes out exactly, and its error."""
    inside = abs(x) < exponent_limit(x.dtype) * float(LN2)
    x = _bounded(x, float(LN2))
    reduced = Reduction.of(x, 2 * FORMATS[x.dtype].bias)
    high, low = ordered_sum(*exp_parts(reduced, select(inside, extra, 0)))
    return scaled(high, reduced.tagged, x), scaled(low, reduced.tagged, x)


@approximation("exp10", 1, in_float64(lambda x: 10.0**x), lambda call, y, x: (y * math.log(10),))
def exp10(x: Expr) -> Expr:
    """`10 ** x`."""
    high, low = split(LN10, x.dtype)
    product, error = exact_product(x, high)
    return exp_of_sum(product, muladd(x, low, error))[0]


def negative_power(n: Expr, step: int) -> Expr:
    """`2 ** (-step * n)`, or something negligible but normal if that is tiny."""
    form = FORMATS[n.dtype]
    rounder = form.rounder + form.bias
    return as_exponent(at_least(muladd(n, -step, rounder), rounder - 2 * form.fraction))


@approximation("expm1", 1, np.expm1, lambda call, y, x: (call("exp", x),))
def expm1(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    inside = clamp(x, -(form.fraction + 3) * float(LN2), (form.bias + 1.25) * float(LN2))
    reduced = Reduction.of(inside, form.bias - 1)
    r = reduced.r
    tail = muladd(r * r, polynomial(r, EXPM1[x.dtype]), reduced.n * reduced.correction)
    # Where this cancels, the sum in brackets is exact.
    value = ((1 - negative_power(reduced.n, 1)) + reduced.head) + tail
    return with_sign((value + value) * as_exponent(reduced.tagged), x)


def _sigmoid_reference(x: Array) -> Array:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@approximation("sigmoid", 1, in_float64(_sigmoid_reference), lambda call, y, x: (y * (1 - y),))
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    # This is 2^n / (2^n + 1 + expm1(-r)), whose numerator is exact. All of it is scaled up, so that
    # 2^n is a normal number for every result, and exactly 0 at the lower limit.
    form = FORMATS[x.dtype]
    lowest = exponent_limit(x.dtype)
    one = 2.0 ** (lowest - form.bias)
    reduced = Reduction.of(clamp(x, -lowest * float(LN2), form.fraction), lowest)
    slope = [(-1) ** k * one * c for k, c in enumerate((1, *EXP[x.dtype]), 1)]
    power = as_exponent(reduced.tagged)
    return power / (muladd(reduced.r, polynomial(reduced.r, slope), power) + one)
