"""The error function and its complement."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.catalogue.coefficients import ERF, ERF_TAIL, ERFC
from canela.catalogue.entries import approximation, in_float64
from canela.catalogue.exponential import Reduction, exp_parts
from canela.catalogue.formats import FORMATS, as_exponent, at_most, with_sign
from canela.catalogue.precision import exact_product, ordered_sum, polynomial
from canela.ir.scalar import Expr, fma, muladd, select
from canela.types.dtypes import FLOAT32, FLOAT64

_SPLIT = 1.125
_ERF_IS_ONE = {FLOAT32: 4.0, FLOAT64: 6.0}
_ERFC_IS_ZERO = {FLOAT32: 10.5, FLOAT64: 27.5}


def _slope(call: Callable[..., Any], x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * call("exp", -1 * x * x)


@approximation(
    "erf", 1, in_float64(np.vectorize(math.erf, "d")), lambda call, y, x: (_slope(call, x),)
)
def erf(x: Expr) -> Expr:
    """The error function."""
    size = at_most(abs(x), _ERF_IS_ONE[x.dtype])
    inner = muladd(size, polynomial(size * size, ERF[x.dtype]), size)
    # The fourth root of erfc is gentle enough for a polynomial, which saves an exponential.
    root = polynomial(size - _SPLIT, ERF_TAIL[x.dtype])
    outer = muladd(-(root * root), root * root, 1)
    return with_sign(select(size < _SPLIT, inner, outer), x)


@approximation(
    "erfc", 1, in_float64(np.vectorize(math.erfc, "d")), lambda call, y, x: (-1 * _slope(call, x),)
)
def erfc(x: Expr) -> Expr:
    """`1 - erf(x)`, without the cancellation."""
    size = at_most(abs(x), _ERFC_IS_ZERO[x.dtype])
    square, square_error = exact_product(-size, size)
    reduced = Reduction.of(square, FORMATS[x.dtype].bias + 96)
    decay, decay_error = ordered_sum(*exp_parts(reduced, square_error))
    t = size / (size + 3)
    excess = t * polynomial(t - 0.5, ERFC[x.dtype])
    top = muladd(decay, excess, decay)
    top_error = fma(decay, excess, decay - top) + muladd(decay_error, excess, decay_error)
    bottom, bottom_error = ordered_sum(1, size + size)
    inverse = 1 / bottom
    rough = top * inverse
    residual = fma(-rough, bottom, top) + muladd(-rough, bottom_error, top_error)
    value = muladd(residual, inverse, rough) * as_exponent(reduced.tagged) * 2.0**-96
    return select(x < 0, 2 - value, value)
