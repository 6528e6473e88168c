"""Polynomials, and sums and products that keep their rounding errors (Dekker, 1971)."""

import math
from collections.abc import Sequence
from fractions import Fraction

from canela.catalogue.formats import FORMATS, bits
from canela.ir.scalar import Expr, Operand, bitcast, fma, muladd, select
from canela.types.dtypes import DType


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule; the constant term comes first."""
    if len(coefficients) > 8:
        # Two chains halve the latency. The first terms stay in one, as they decide the error.
        even, odd = (_horner(x * x, coefficients[start::2]) for start in (2, 3))
        return _horner(x, (*coefficients[:2], muladd(odd, x, even)))
    return _horner(x, coefficients)


def _horner(x: Expr, terms: Sequence[Operand]) -> Expr:
    total = muladd(terms[-1], x, terms[-2])
    for term in reversed(terms[:-2]):
        total = muladd(total, x, term)
    return total


def split(value: Fraction, dtype: DType, count: int = 2, spare: int = 0) -> list[float]:
    """Floats that sum to nearly `value`. The first ends in `spare` zero bits."""
    parts = []
    for _ in range(count):
        unit = Fraction(2) ** (math.frexp(value)[1] - FORMATS[dtype].fraction - 1 + spare)
        parts.append(float(round(value / unit) * unit))
        value, spare = value - Fraction(parts[-1]), 0
    return parts


def ordered_sum(large: Operand, small: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error, if `large` is 0 or its exponent is not the smaller."""
    total = large + small
    return total, (large - total) + small


def exact_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def exact_product(a: Expr, b: Operand) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    product = a * b
    return product, fma(a, b, -product)


def round_to_odd(nearest: Expr, error: Expr) -> Expr:
    """Of the two floats around `nearest + error`, the odd one; `nearest` if the error is 0 or NaN.

    Rounding it to at least two bits fewer equals rounding once (Boldo and Melquiond, 2008).
    """
    inward = (bits(nearest) ^ bits(error)) >> (8 * nearest.dtype.itemsize - 1)
    return select(abs(error) > 0, bitcast((bits(nearest) - inward) | 1, nearest.dtype), nearest)
