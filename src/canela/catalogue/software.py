"""Exact stand-ins for the core operations that SSE2 lacks, in terms of the others."""

from collections.abc import Callable
from functools import cache

import numpy as np

from canela.catalogue.formats import FORMATS, at_most, bits, clamp, is_nan, pattern, with_sign
from canela.catalogue.fused import wide_fma
from canela.catalogue.precision import exact_sum, round_to_odd
from canela.catalogue.representation import frexp_exponent, frexp_mantissa, ldexp
from canela.ir import scalar
from canela.ir.scalar import Expr, Function, bitcast, convert, equal, select, unequal
from canela.types.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, UINT16, UINT32


def _nearest(size: Expr) -> Expr:
    integral = 2.0 ** FORMATS[size.dtype].fraction
    return select(size < integral, (size + integral) - integral, size)


def _rint(x: Expr) -> Expr:
    return with_sign(_nearest(abs(x)), x)


def _floor(x: Expr) -> Expr:
    return select(_rint(x) > x, _rint(x) - 1, _rint(x))


def _ceil(x: Expr) -> Expr:
    return -_floor(-x)


def _trunc(x: Expr) -> Expr:
    nearest = _nearest(abs(x))
    return with_sign(select(nearest > abs(x), nearest - 1, nearest), x)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """Veltkamp's split into two floats of 26 bits."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _moderate_fma(a: Expr, b: Expr, c: Expr) -> tuple[Expr, Expr]:
    """The result, and a number with its error's sign, if nothing overflows or underflows.

    The method is Boldo and Melquiond's (2008).
    """
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    high, low = exact_sum(c, product)
    return exact_sum(high, round_to_odd(*exact_sum(low, error)))


def _extreme_fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """Scales the product to near 1, and the result back."""
    exponent = convert(frexp_exponent(a) + frexp_exponent(b), INT64)
    gap = convert(frexp_exponent(c), INT64) - exponent
    addend = ldexp(frexp_mantissa(c), clamp(gap, -200, 200))
    value, error = _moderate_fma(frexp_mantissa(a), frexp_mantissa(b), addend)
    result = ldexp(value, exponent)
    # A subnormal result is rounded again, which goes wrong only on a tie that was not one.
    dropped = value - ldexp(result, -exponent)
    tie = equal(abs(dropped), ldexp(scalar.constant(1, FLOAT64), -1075 - exponent))
    result = select(tie & (dropped * error > 0), ldexp(value + dropped, exponent), result)
    result = select(((gap > 200) & unequal(c, 0)) | ~(abs(c) < np.inf), c, result)
    return select((abs(a) < np.inf) & (abs(b) < np.inf), result, a * b + c)


@cache
def _fma_float64() -> Function:
    extreme = scalar.outline("extreme_fma", (FLOAT64,) * 3, _extreme_fma)

    def body(a: Expr, b: Expr, c: Expr) -> Expr:
        zero = equal(a, 0) | equal(b, 0)
        moderate = (abs(a * b) > 2.0**-900) & (abs(a) + abs(b) + abs(c) + abs(a * b) < 2.0**900)
        usual = select(zero, a * b + c, _moderate_fma(a, b, c)[0])
        return scalar.rarely(~(zero | moderate), extreme, (a, b, c), usual)

    return scalar.outline("software_fma", (FLOAT64,) * 3, body)


def _fma(a: Expr, b: Expr, c: Expr) -> Expr:
    if a.dtype == FLOAT32:
        return convert(wide_fma(a, b, c), FLOAT32)
    return scalar.call(_fma_float64(), (a, b, c))


FALLBACKS: dict[str, Callable[..., Expr]] = {
    "fma": _fma,
    "floor": _floor,
    "ceil": _ceil,
    "trunc": _trunc,
    "rint": _rint,
}


def _product_fits(a: Expr, b: Expr) -> Expr:
    """A product that wraps is off by 2^64 or more, which floats are exact enough to show."""
    wrapped, x, y = (convert(value, FLOAT64) for value in (a * b, a, b))
    return abs(x * y - wrapped) < 2.0**62


WITHOUT_FLAGS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add_fits": lambda a, b: ((a ^ (a + b)) & (b ^ (a + b))) >= 0,
    "sub_fits": lambda a, b: ((a ^ b) & (a ^ (a - b))) >= 0,
    "mul_fits": _product_fits,
}
"""For a machine that does not report overflow."""

_REBIAS = (127 - 15) << 23


def widen_half(x: Expr) -> Expr:
    """float16 to float32."""
    word = convert(bits(x), UINT32)
    moved = ((word & 0x7FFF) << 13) + _REBIAS
    size = bitcast(moved, FLOAT32)
    # A subnormal has just been read as 2^-15 plus half its value.
    finite = select(size < 2.0**-14, size * 2 - 2.0**-14, size)
    size = select(size < 2.0**16, finite, bitcast(moved + _REBIAS, FLOAT32))
    return bitcast(bits(size) | ((word & 0x8000) << 16), FLOAT32)


def narrow_half(x: Expr) -> Expr:
    """float32 to float16, to nearest and ties to even."""
    size = at_most(abs(x), 2.0**16)
    normal = (bits(size) + (0xFFF - _REBIAS) + ((bits(size) >> 13) & 1)) >> 13
    # The spacing of the floats above 1/2 is that of the subnormal halves.
    subnormal = bits(size + 0.5) - pattern(0.5, FLOAT32)
    word = select(is_nan(x), 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return bitcast(convert(word | ((bits(x) >> 16) & 0x8000), UINT16), FLOAT16)
