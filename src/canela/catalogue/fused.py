"""The multiply-add that rounds once."""

import math
from fractions import Fraction

import numpy as np

from canela.catalogue.casts import cast
from canela.catalogue.entries import entry, uniform
from canela.catalogue.formats import FORMATS
from canela.catalogue.precision import exact_sum, round_to_odd
from canela.ir import scalar
from canela.ir.scalar import Expr, convert
from canela.types.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, Array


def _reference(a: Array, b: Array, c: Array) -> Array:
    form = FORMATS[a.dtype]

    def one(a: float, b: float, c: float) -> float:
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return a * b + c
        if not math.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        # The denominator is a power of two, so this is the exponent.
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        unit = Fraction(2) ** (max(exponent, 1 - form.bias) - form.fraction)
        size = round(abs(exact) / unit) * unit
        return (math.inf if size > form.largest else float(size)) * (-1 if exact < 0 else 1)

    wide = [x.astype(np.float64) for x in (a, b, c)]
    return np.vectorize(one, "d")(*wide).astype(a.dtype)


def wide_fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """`a * b + c` for a type narrower than float64, as a float64 that is safe to round again."""
    return round_to_odd(*exact_sum(cast(a, FLOAT64) * cast(b, FLOAT64), cast(c, FLOAT64)))


@entry("fma", uniform(3, FLOATS), _reference, lambda call, y, a, b, c: (b, a, 1), widens=False)
def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """`a * b + c`, rounded once."""
    if a.dtype not in HALVES:
        return scalar.fma(a, b, c)
    wide = wide_fma(a, b, c)
    nearest = convert(wide, FLOAT32)
    error = wide - convert(nearest, FLOAT64)
    # Only the error's sign matters, and the error itself may be too small for a float32.
    return round_to_odd(nearest, convert(error * 2.0**200, FLOAT32))
