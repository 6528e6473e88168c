"""Comparisons, tests, choices, and operations on the bits of integers."""

import numpy as np

from canela.catalogue.arithmetic import absolute
from canela.catalogue.entries import Prototype, entry, uniform
from canela.catalogue.formats import bits, is_nan, known
from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, select
from canela.types import dtypes
from canela.types.dtypes import ALL, BOOL, INTEGERS, UINT8, Array

_BITS = (BOOL, *INTEGERS)


@entry("less", uniform(2, ALL, BOOL), np.less)
def less(a: Expr, b: Expr) -> Expr:
    return ~a & b if a.dtype == BOOL else a < b


@entry("less_equal", uniform(2, ALL, BOOL), np.less_equal)
def less_equal(a: Expr, b: Expr) -> Expr:
    return ~a | b if a.dtype == BOOL else a <= b


entry("greater", uniform(2, ALL, BOOL), np.greater)(lambda a, b: less(b, a))
entry("greater_equal", uniform(2, ALL, BOOL), np.greater_equal)(lambda a, b: less_equal(b, a))
entry("equal", uniform(2, ALL, BOOL), np.equal)(scalar.equal)
entry("not_equal", uniform(2, ALL, BOOL), np.not_equal)(scalar.unequal)

entry("logical_and", uniform(2, [BOOL]), np.logical_and)(Expr.__and__)
entry("logical_or", uniform(2, [BOOL]), np.logical_or)(Expr.__or__)
entry("logical_xor", uniform(2, [BOOL]), np.logical_xor)(Expr.__xor__)
entry("logical_not", uniform(1, [BOOL]), np.logical_not)(Expr.__invert__)
entry("bitwise_and", uniform(2, _BITS), np.bitwise_and)(Expr.__and__)
entry("bitwise_or", uniform(2, _BITS), np.bitwise_or)(Expr.__or__)
entry("bitwise_xor", uniform(2, _BITS), np.bitwise_xor)(Expr.__xor__)
entry("invert", uniform(1, _BITS), np.invert)(Expr.__invert__)

entry(
    "where",
    tuple(Prototype((BOOL, t, t), t) for t in ALL),
    np.where,
    lambda call, y, c, a, b: (None, call("where", c, 1.0, 0.0), call("where", c, 0.0, 1.0)),
    widens=False,
)(select)


@entry("isnan", uniform(1, ALL, BOOL), np.isnan)
def isnan(x: Expr) -> Expr:
    return is_nan(x) if dtypes.is_float(x.dtype) else scalar.constant(False, BOOL)


@entry("isinf", uniform(1, ALL, BOOL), np.isinf)
def isinf(x: Expr) -> Expr:
    return abs(x) >= np.inf if dtypes.is_float(x.dtype) else scalar.constant(False, BOOL)


@entry("isfinite", uniform(1, ALL, BOOL), np.isfinite)
def isfinite(x: Expr) -> Expr:
    return abs(x) < np.inf if dtypes.is_float(x.dtype) else scalar.constant(True, BOOL)


def _shift(op: str, x: Expr, count: Expr) -> Expr:
    """A shift that brings in zeros. A negative count is past the width, as in NumPy."""
    width = dtypes.bits(x.dtype)
    if (places := known(count)) is not None:
        return scalar.apply(op, x, count) if 0 <= places < width else scalar.constant(0, x.dtype)
    return select(bits(count) < width, scalar.apply(op, x, count & (width - 1)), 0)


@entry("left_shift", uniform(2, INTEGERS), np.left_shift)
def left_shift(x: Expr, count: Expr) -> Expr:
    return _shift("shl", x, count)


@entry("right_shift", uniform(2, INTEGERS), np.right_shift)
def right_shift(x: Expr, count: Expr) -> Expr:
    if x.dtype.kind == "u":
        return _shift("shr", x, count)
    most = dtypes.bits(x.dtype) - 1
    if (places := known(bits(count))) is not None:
        return x >> min(places, most)
    return x >> bitcast(scalar.apply("min", bits(count), most), x.dtype)


def _pattern(x: Array) -> Array:
    return x.astype(dtypes.unsigned(x.dtype))


@entry(
    "logical_right_shift",
    uniform(2, INTEGERS),
    lambda x, count: (_pattern(x) >> _pattern(count)).astype(x.dtype),
)
def logical_right_shift(x: Expr, count: Expr) -> Expr:
    """Shifts the two's-complement pattern, and brings in zeros."""
    return bitcast(_shift("shr", bits(x), bits(count)), x.dtype)


def _clz_reference(x: Array) -> Array:
    zeros = [(_pattern(x) >> places) == 0 for places in range(dtypes.bits(x.dtype))]
    return np.sum(zeros, axis=0, dtype=x.dtype)


@entry("clz", uniform(1, INTEGERS), _clz_reference)
def clz(x: Expr) -> Expr:
    """The leading zeros of the two's-complement pattern; the width for 0."""
    return scalar.apply("clz", x)


@entry("popc", uniform(1, INTEGERS), lambda x: np.bitwise_count(_pattern(x)).astype(x.dtype))
def popc(x: Expr) -> Expr:
    """The ones of the two's-complement pattern."""
    return scalar.apply("popc", x)


@entry("bitwise_count", uniform(1, INTEGERS, UINT8), np.bitwise_count)
def bitwise_count(x: Expr) -> Expr:
    return popc(absolute(x))
