"""The hyperbolic functions and their inverses."""

import numpy as np

from canela.catalogue.coefficients import COSH, LN2, SINH, TANH
from canela.catalogue.entries import approximation
from canela.catalogue.exponential import Reduction, negative_power
from canela.catalogue.formats import FORMATS, as_exponent, at_least, at_most, bits, with_sign
from canela.catalogue.logarithm import decompose, natural
from canela.catalogue.precision import exact_product, ordered_sum, polynomial, split
from canela.catalogue.roots import sqrt
from canela.ir.scalar import Expr, bitcast, equal, fma, muladd, select
from canela.types.dtypes import FLOAT32


def _reduce(x: Expr) -> tuple[Reduction, Expr, Expr]:
    """For `|x| = n ln 2 + r`: the reduction, `cosh(r) - 1`, and `sinh(r)` less the exact head.

    The reduction's exponent is 2^(n - 4), which stays finite a little past overflow.
    """
    bias = FORMATS[x.dtype].bias
    reduced = Reduction.of(at_most(abs(x), (bias + 3) * float(LN2)), bias - 4)
    square = reduced.r * reduced.r
    odd = polynomial(square, SINH[x.dtype])
    odd = muladd(square * reduced.r, odd, reduced.n * reduced.correction)
    return reduced, square * polynomial(square, COSH[x.dtype]), odd


@approximation("sinh", 1, np.sinh, lambda call, y, x: (call("cosh", x),))
def sinh(x: Expr) -> Expr:
    reduced, even, odd = _reduce(x)
    mirror = negative_power(reduced.n, 2)
    head, error = ordered_sum(1 - mirror, reduced.head)
    tail = muladd(mirror, (odd - even) + reduced.head, (odd + even) + error)
    return with_sign((head + tail) * 8 * as_exponent(reduced.tagged), x)


@approximation("cosh", 1, np.cosh, lambda call, y, x: (call("sinh", x),))
def cosh(x: Expr) -> Expr:
    reduced, even, odd = _reduce(x)
    odd = odd + reduced.head
    rest = muladd(negative_power(reduced.n, 2), (even - odd) + 1, even + odd)
    return muladd(rest, 8, 8) * as_exponent(reduced.tagged)


@approximation("tanh", 1, np.tanh, lambda call, y, x: (1 - y * y,))
def tanh(x: Expr) -> Expr:
    # With |x| = 2n ln 2 + r and c = r coth r, exp(2|x|) = 16^n (c + r) / (c - r). Steps this wide
    # keep n at 0, where the result is just r / c, until rounding errors have room to hide.
    form = FORMATS[x.dtype]
    size = at_most(abs(x), (form.fraction + 5) * float(LN2) / 2)
    rounder = form.rounder + (form.bias + 1) // 4
    tagged = muladd(size, float(1 / (2 * LN2)), rounder)
    n = tagged - rounder
    step, step_error = split(2 * LN2, x.dtype)
    r = muladd(n, -step, size)
    slope = polynomial(r * r, TANH[x.dtype])
    c = muladd(r * r, slope, 1)
    gain = muladd(bitcast(bits(tagged) << (form.fraction + 2), x.dtype), 0.25, -0.5)
    if x.dtype == FLOAT32:
        top = muladd(gain, c + r, r)
    else:
        # The error peaks where n first becomes 1. For float32 a sweep shows that it is in bounds;
        # here we avoid the rounding of c, and add what the step's error amounts to at that point.
        top = muladd(gain, muladd(r * r, slope, 1 + r), muladd(n, -7.5 * step_error, r))
    # Building the denominator on the numerator makes the numerator's error nearly cancel.
    return with_sign(top / (top + (c - r)), x)


def _root_epsilon(x: Expr) -> float:
    """Below this, the square of a number is lost beside 1."""
    return 2.0 ** -(FORMATS[x.dtype].fraction // 2 + 1)


def _log_with_root(x: Expr, root: Expr, residual: Expr, parts: tuple[Expr, Expr]) -> Expr:
    """`log(x + sqrt(root^2 + residual))`, given `x + root` and its error; `log(2x)` for large x."""
    total, error = parts
    extra = muladd(residual, 0.5, root * error) / at_least(root * total, _root_epsilon(x) ** 2)
    large = x > 4 / _root_epsilon(x)
    n, f = decompose(bits(select(large, x, total)))
    value = natural(select(large, n + 1, n), f, select(large, 0, extra))
    return select(x < np.inf, value, x)


@approximation("arcsinh", 1, np.arcsinh, lambda call, y, x: (1 / call("hypot", x, 1.0),))
def arcsinh(x: Expr) -> Expr:
    size = abs(x)
    square = muladd(size, size, 1)
    root = sqrt(square)
    residual = fma(-root, root, square) + fma(size, size, 1 - square)
    value = _log_with_root(size, root, residual, ordered_sum(root, size))
    return select(size < _root_epsilon(x), x, with_sign(value, x))


@approximation("arccosh", 1, np.arccosh, lambda call, y, x: (call("rsqrt", (x - 1) * (x + 1)),))
def arccosh(x: Expr) -> Expr:
    square, error = exact_product(x, x)
    root = sqrt((square - 1) + error)
    residual = fma(-root, root, square - 1) + error
    return select(x < 1, np.nan, _log_with_root(x, root, residual, ordered_sum(x, root)))


@approximation("arctanh", 1, np.arctanh, lambda call, y, x: (1 / ((1 - x) * (1 + x)),))
def arctanh(x: Expr) -> Expr:
    size = abs(x)
    top, top_error = ordered_sum(1, size)
    bottom, bottom_error = ordered_sum(1, -size)
    ratio = top / bottom
    residual = fma(-ratio, bottom, top) + muladd(-ratio, bottom_error, top_error)
    value = natural(*decompose(bits(ratio)), residual / top) * 0.5
    value = select(size < 1, value, select(equal(size, 1), ratio, np.nan))
    return select(size < _root_epsilon(x), x, with_sign(value, x))
