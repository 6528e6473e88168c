"""Powers. A result that the type can hold exactly comes out exactly."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from canela.catalogue.coefficients import EXP2, LN2, LOG2_COARSE, LOG_FINE
from canela.catalogue.entries import Expansion, entry, uniform
from canela.catalogue.exponential import exp2, exp_of_sum, exponent_limit
from canela.catalogue.formats import (
    FORMATS,
    as_exponent,
    bits,
    clamp,
    flip,
    is_nan,
    known,
    sign_bit,
)
from canela.catalogue.logarithm import decompose, normalised, with_limits
from canela.catalogue.precision import exact_product, ordered_sum, polynomial, split
from canela.catalogue.roots import sqrt
from canela.ir import scalar
from canela.ir.scalar import Expr, Function, convert, equal, fma, muladd, select, unequal
from canela.types import dtypes
from canela.types.dtypes import FLOAT32, FLOAT64, NUMBERS, Array, DType

_UNROLLED_BITS = 6
"""A larger integer exponent overflows every type, unless the base is 0, 1 or -1."""


def _reference(x: Array, y: Array) -> Array:
    # A negative integer exponent is the front end's to refuse; here it counts as its bit pattern.
    if dtypes.is_integer(x.dtype):
        pattern = dtypes.unsigned(x.dtype)
        return np.power(x.astype(pattern), y.astype(pattern)).astype(x.dtype)
    return np.power(x, y)


def _derivative(call: Callable[..., Any], result: Any, x: Any, y: Any) -> tuple[Any, Any]:
    lower = call("power", x, y - 1)
    is_constant = call("equal", y, 0.0) & ~call("isfinite", lower)
    vanishes = call("equal", x, 0.0) & (y >= 0)
    by_exponent = result * call("log", x)
    return call("where", is_constant, 0.0, y * lower), call("where", vanishes, 0.0, by_exponent)


@entry("power", uniform(2, NUMBERS), _reference, _derivative, ulps=2)
def power(x: Expr, y: Expr) -> Expr:
    """Exact for integers. As in NumPy, a constant exponent of 0.5 is `sqrt`."""
    if dtypes.is_integer(x.dtype):
        return _integer_power(x, bits(y))
    exponent, base = known(y), known(x)
    if exponent is not None and (simple := _simple_power(x, exponent)) is not None:
        return simple
    if base == 2:
        return exp2(y)
    if base is not None and 0 < base < math.inf and base != 1:
        return _power_of_constant(base, y)
    magnitude = _power_float32(abs(x), y) if x.dtype == FLOAT32 else _power_float64(abs(x), y)
    negative = (x < 0) & (x > -np.inf)
    if exponent is not None and math.isfinite(exponent):
        if not exponent.is_integer():
            return select(negative, np.nan, magnitude)
        return flip(magnitude, sign_bit(x)) if exponent % 2 else magnitude
    whole = scalar.apply("trunc", y)
    odd = equal(whole, y) & unequal(scalar.apply("trunc", whole * 0.5), whole * 0.5)
    signed = select(odd, flip(magnitude, sign_bit(x)), magnitude)
    one = equal(y, 0) | equal(x, 1) | (equal(x, -1) & equal(abs(y), np.inf))
    return select(one, 1, select(negative & unequal(whole, y), np.nan, signed))


def _by_squaring(x: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return x if exponent else scalar.constant(1, x.dtype)
    root = _by_squaring(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _unsigned(x: Expr) -> Expr:
    """Unlike a square root, a fractional power takes -0 and -inf as positive."""
    return select(equal(x, -np.inf), np.inf, x + 0.0)


def _inverse_root_cubed(x: Expr) -> Expr:
    """One Newton step on the inverse root leaves room for the rounding of the last division."""
    inverse = 1 / sqrt(x)
    root, error = exact_product(x, inverse)
    shortfall = muladd(-error, inverse, fma(-root, inverse, 1))
    return select(is_nan(root), inverse, muladd(inverse * 0.5, shortfall, inverse)) / x


_SHORTCUTS: dict[float, Expansion] = {
    -2: lambda x: 1 / x / x,
    -1.5: lambda x: _inverse_root_cubed(_unsigned(x)),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / sqrt(_unsigned(x)),
    0.5: sqrt,
    1.5: lambda x: _unsigned(x) * sqrt(_unsigned(x)),
}


def _simple_power(x: Expr, exponent: float) -> Expr | None:
    """A few products and roots, for the exponents where they stay within the bound."""
    if exponent in (0, 1, 2, 3, 4):
        return _by_squaring(x, int(exponent))
    if exponent in _SHORTCUTS:
        return _SHORTCUTS[exponent](x)
    if x.dtype == FLOAT64 or abs(exponent) > 64 or not exponent.is_integer():
        return None
    wide = _by_squaring(convert(x, FLOAT64), int(abs(exponent)))
    return convert(1 / wide if exponent < 0 else wide, FLOAT32)


def _power_of_constant(base: float, y: Expr) -> Expr:
    logarithm = Fraction(Context(prec=40).ln(Decimal(base)))
    if y.dtype == FLOAT32:
        return _exp2_to_float32(convert(y, FLOAT64) * float(logarithm / LN2))
    high, low = split(logarithm, FLOAT64)
    product, error = exact_product(y, high)
    return exp_of_sum(product, muladd(y, low, error))[0]


def _exp2_to_float32(t: Expr) -> Expr:
    t = clamp(t, -exponent_limit(FLOAT32), exponent_limit(FLOAT32))
    rounder = FORMATS[FLOAT64].rounder + FORMATS[FLOAT64].bias
    tagged = t + rounder
    value = polynomial(t - (tagged - rounder), (1, *EXP2[FLOAT32]))
    return convert(value * as_exponent(tagged), FLOAT32)


def _power_float32(x: Expr, y: Expr) -> Expr:
    """The exponent multiplies the logarithm's error by up to 150, so that is taken in float64."""
    n, f = decompose(normalised(x))
    n, f = convert(with_limits(n, x), FLOAT64), convert(f, FLOAT64)
    s = f / (f + 2)
    logarithm = muladd(s, polynomial(s * s, LOG2_COARSE[FLOAT64]), n)
    return _exp2_to_float32(convert(y, FLOAT64) * logarithm)


def _power_float64(x: Expr, y: Expr) -> Expr:
    high, low = _logarithm_parts(x)
    product, error = exact_product(y, high)
    return exp_of_sum(product, muladd(y, low, error))[0]


def _logarithm_parts(x: Expr) -> tuple[Expr, Expr]:
    """`log(x)` to about 64 bits, as the sum of two float64s."""
    n, f = decompose(normalised(x))
    s = f / (f + 2)
    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(s, square)
    third_high, third_low = split(Fraction(2, 3), FLOAT64)
    series = muladd(square, polynomial(square, LOG_FINE[FLOAT64]), third_low)
    factor, factor_error = ordered_sum(third_high, series)
    tail, low = exact_product(cube, factor)
    low = muladd(cube, factor_error, muladd(muladd(s, square_error, cube_error), factor, low))
    # What the division left over moves the logarithm by that much over 1 + s.
    left_over = fma(-s, f, muladd(s, -2, f))
    low = muladd(muladd(left_over, -s, left_over), polynomial(square, (1, 1, 1)), low)
    ln2_high, ln2_low = split(LN2, FLOAT64, spare=11)
    head, head_error = ordered_sum(with_limits(n, x) * ln2_high, s + s)
    high, high_error = ordered_sum(head, tail)
    return high, muladd(n, ln2_low, low + (head_error + high_error))


def _square_and_multiply(result: Expr, base: Expr, exponent: Expr) -> tuple[Expr, Expr, Expr]:
    return select(unequal(exponent & 1, 0), result * base, result), base * base, exponent >> 1


@cache
def _long_power(dtype: DType) -> Function:
    def body(x: Expr, y: Expr) -> Expr:
        start = (scalar.constant(1, dtype), x, y)
        return scalar.iterate(lambda _, base, left: unequal(left, 0), _square_and_multiply, start)

    return scalar.outline(f"long_power_{dtype}", (dtype, dtypes.unsigned(dtype)), body)


def _integer_power(x: Expr, y: Expr) -> Expr:
    if (exponent := known(y)) is not None:
        return _by_squaring(x, int(exponent))
    state = (scalar.constant(1, x.dtype), x, y)
    for _ in range(_UNROLLED_BITS):
        state = _square_and_multiply(*state)
    return scalar.rarely(unequal(state[2], 0), _long_power(x.dtype), (x, y), state[0])
