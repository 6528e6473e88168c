"""Sums, products, signs and extremes: the entries that are one or two machine operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.catalogue.casts import cast_array, widened
from canela.catalogue.entries import entry, uniform
from canela.catalogue.formats import choose, is_nan, known
from canela.ir import scalar
from canela.ir.scalar import Expr, convert, equal, select
from canela.types import dtypes
from canela.types.dtypes import ALL, BFLOAT16, BOOL, FLOATS, NUMBERS, UINT32, UINT64, Array


@entry("add", uniform(2, ALL), np.add, lambda call, y, a, b: (1, 1))
def add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype == BOOL else a + b


@entry("subtract", uniform(2, NUMBERS), np.subtract, lambda call, y, a, b: (1, -1))
def subtract(a: Expr, b: Expr) -> Expr:
    return a - b


@entry("multiply", uniform(2, ALL), np.multiply, lambda call, y, a, b: (b, a))
def multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype == BOOL else a * b


@entry("divide", uniform(2, FLOATS), np.divide, lambda call, y, a, b: (1 / b, -1 * y / b))
def divide(a: Expr, b: Expr) -> Expr:
    divisor = known(b)
    if divisor is not None and abs(math.frexp(divisor)[0]) == 0.5 and 1e-30 < abs(divisor) < 1e30:
        # The reciprocal of a power of two is exact, so the product has the quotient's bits.
        return a * (1 / divisor)
    return a / b


@entry("negative", uniform(1, NUMBERS), np.negative, lambda call, y, x: (-1,))
def negative(x: Expr) -> Expr:
    return -x


@entry("positive", uniform(1, NUMBERS), np.positive, lambda call, y, x: (1,), widens=False)
def positive(x: Expr) -> Expr:
    return x


@entry("absolute", uniform(1, ALL), np.absolute, lambda call, y, x: (call("sign", x),))
def absolute(x: Expr) -> Expr:
    return x if x.dtype.kind in "bu" else abs(x)


@entry("sign", uniform(1, NUMBERS), np.sign, lambda call, y, x: (None,), widens=False)
def sign(x: Expr) -> Expr:
    if dtypes.is_float(x.dtype):
        wide = widened(x)
        # NumPy makes both zeros +0, whereas ml_dtypes keeps the sign.
        return select(wide > 0, 1, select(wide < 0, -1, wide if x.dtype == BFLOAT16 else abs(wide)))
    return scalar.apply("min", x if x.dtype.kind == "u" else scalar.apply("max", x, -1), 1)


@entry("square", uniform(1, NUMBERS), np.square, lambda call, y, x: (2 * x,))
def square(x: Expr) -> Expr:
    return x * x


def _reciprocal_reference(x: Array) -> Array:
    if dtypes.is_float(x.dtype):
        return np.reciprocal(x)
    return np.where(x == 0, cast_array(np.array(np.inf), x.dtype), np.reciprocal(x))


@entry("reciprocal", uniform(1, NUMBERS), _reciprocal_reference, lambda call, y, x: (-1 * y * y,))
def reciprocal(x: Expr) -> Expr:
    """For the integer 0, the infinite quotient is cast to the type."""
    if dtypes.is_float(x.dtype):
        return 1 / x
    infinite = int(cast_array(np.array(np.inf), x.dtype))
    return select(equal(x, 0), infinite, select(equal(absolute(x), 1), x, 0))


def _shares(comparison: str, keeps_nan: bool) -> Callable[..., tuple[Any, Any]]:
    """The derivative goes to the operand that was picked; a tie splits it evenly."""

    def derivative(call: Callable[..., Any], _: Any, a: Any, b: Any) -> tuple[Any, Any]:
        def share(own: Any, other: Any) -> Any:
            loses = call(comparison, other, own)
            if not keeps_nan:
                loses = loses | (call("isnan", own) & ~call("isnan", other))
            return call("where", loses, 0.0, call("where", call("equal", a, b), 0.5, 1.0))

        return share(a, b), share(b, a)

    return derivative


def _extreme(op: str, a: Expr, b: Expr, keeps_nan: bool) -> Expr:
    """Built on the machine's `min` or `max`, which gives its second operand if either is NaN."""
    if a.dtype == BOOL:
        return a & b if op == "min" else a | b
    if dtypes.is_integer(a.dtype):
        return scalar.apply(op, a, b)
    for limit, x in ((a, b), (b, a)):
        if (value := known(limit)) is not None and not math.isnan(value):
            return scalar.apply(op, limit, x) if keeps_nan else scalar.apply(op, x, limit)
    return select(is_nan(a if keeps_nan else b), a, scalar.apply(op, a, b))


@entry("minimum", uniform(2, ALL), np.minimum, _shares("less", keeps_nan=True))
def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme("min", a, b, keeps_nan=True)


@entry("maximum", uniform(2, ALL), np.maximum, _shares("greater", keeps_nan=True))
def maximum(a: Expr, b: Expr) -> Expr:
    return _extreme("max", a, b, keeps_nan=True)


@entry("fmin", uniform(2, ALL), np.fmin, _shares("less", keeps_nan=False))
def fmin(a: Expr, b: Expr) -> Expr:
    return _extreme("min", a, b, keeps_nan=False)


@entry("fmax", uniform(2, ALL), np.fmax, _shares("greater", keeps_nan=False))
def fmax(a: Expr, b: Expr) -> Expr:
    return _extreme("max", a, b, keeps_nan=False)


@entry(
    "heaviside",
    uniform(2, FLOATS),
    np.heaviside,
    lambda call, y, x, at_zero: (None, call("where", call("equal", x, 0.0), 1.0, 0.0)),
)
def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return select(equal(x, 0), at_zero, select(is_nan(x), x, choose(x > 0, 1, 0, x.dtype)))


def _multiply_high_reference(a: Array, b: Array) -> Array:
    product = np.asarray(a).astype(object) * np.asarray(b).astype(object)
    return np.asarray(product >> dtypes.bits(a.dtype), a.dtype)


@entry("multiply_high", uniform(2, (UINT32, UINT64)), _multiply_high_reference)
def multiply_high(a: Expr, b: Expr) -> Expr:
    """The upper half of the double-width product."""
    if a.dtype == UINT32:
        return convert((convert(a, UINT64) * convert(b, UINT64)) >> 32, UINT32)
    low = 0xFFFF_FFFF
    first = (a >> 32) * (b & low) + (((a & low) * (b & low)) >> 32)
    second = (a & low) * (b >> 32) + (first & low)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
