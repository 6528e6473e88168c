"""Functions of each element that are not ufuncs: rounding, closeness and complex parts."""

import math
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import installed
from canela.arrays.derivatives import differentiated_as
from canela.arrays.functions.parameters import array_of, float_limits, operand_of, smaller, unboxed
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values.array import scalar
from canela.arrays.values.evaluation import known
from canela.arrays.values.numbers import weakened
from canela.arrays.values.operands import as_traced, is_weak, result_type
from canela.graph import builder, ops
from canela.types import sizes

_SINC_TERMS = 10
"""Below an angle of 1, enough for two derivatives in float64."""


@implements(np.round, np.around, method="round")
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, digits = array_of(a), int(decimals)
    # NumPy builds its power of ten by multiplying, which rounds more than once beyond 1e22.
    scale = math.prod([10.0] * min(abs(digits), 400))
    if x.dtype.kind == "c":
        result = x.copy("K")
        result.real, result.imag = _round(x.real, digits), _round(x.imag, digits)
    elif x.dtype.kind in "iu" and digits >= 0 and installed.ROUND_RETURNS_ITS_INTEGERS:
        return x if out is None else deliver(x, out)
    elif x.dtype.kind in "iu":
        result = x if digits >= 0 else np.rint(x / scale) * scale
        result = result.astype(x.declared_dtype, "K" if digits >= 0 else "A")
    elif digits == 0:
        result = np.rint(x)
    elif x.dtype.kind == "b":
        raise TypeError("a bool array cannot be rounded to a number of decimals")
    else:
        result = np.rint(x * scale) / scale if digits > 0 else np.rint(x / scale) * scale
        result = result.astype(x.declared_dtype, "A")
    return deliver(unboxed(result), out)


@implements(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(array_of(x), out=out)


@implements(np.real)
def _real(val: Any) -> Any:
    return operand_of(val).real


@implements(np.imag)
def _imaginary(val: Any) -> Any:
    return operand_of(val).imag


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = array_of(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.isreal)
def _isreal(x: Any) -> Any:
    return array_of(x).imag == 0


@implements(np.iscomplex)
def _iscomplex(x: Any) -> Any:
    x = array_of(x)
    return np.not_equal(x.imag, 0, order="K" if x.dtype.kind == "c" else "C")


def _is_infinity(infinity: float, x: Any, out: Any = None) -> Any:
    if (x := array_of(x)).dtype.kind == "c":
        raise TypeError("the sign of a complex infinity is ambiguous")
    return np.equal(x, infinity, out=out)


implements(np.isposinf)(partial(_is_infinity, math.inf))
implements(np.isneginf)(partial(_is_infinity, -math.inf))


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * array_of(x)
    divisor = np.where(angle == 0, float_limits(angle.dtype).eps, angle)
    value = np.sin(divisor) / divisor
    # Near 0, the two terms of the quotient's slope cancel.
    return differentiated_as(value, lambda: np.where(abs(angle) < 1, _sinc_series(angle), value))


def _sinc_series(angle: Any) -> Any:
    total: Any = 1.0
    for k in range(_SINC_TERMS, 0, -1):
        total = 1 - total * (angle * angle) * (1 / (2 * k * (2 * k + 1)))
    return total


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = operand_of(a), operand_of(b)
    y = y * 1.0 if is_weak(y) else y.astype(result_type(y, 1.0), copy=False)
    x = as_traced(x) if is_weak(x) and is_weak(y) else x
    close = (abs(x - y) <= operand_of(atol) + operand_of(rtol) * abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def _verdict(holds: Any) -> Any:
    """NumPy gives a Python bool."""
    everywhere = holds.all()
    return weakened(everywhere.parts) if (value := known(everywhere)) is None else bool(value)


@implements(np.allclose)
def _allclose(*arguments: Any, **options: Any) -> Any:
    return _verdict(_isclose(*arguments, **options))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = array_of(a1), array_of(a2)
    if x.ndim != y.ndim:
        return False
    agree, overlap = as_traced(True), []
    for m, n in zip(x.sizes, y.sizes, strict=True):
        if builder.hint(m - n) is not None and not builder.same(m, n):
            return False
        agree = agree & (scalar(ops.size_value(m - n)) == 0)
        overlap.append(smaller(m, n))
    x, y = (z.viewed(tuple(overlap), sizes.axes(tuple(overlap))) for z in (x, y))
    return _verdict(agree & ((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all())


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    x, y = array_of(a1), array_of(a2)
    try:
        np.broadcast_shapes(*([*map(builder.specialise, z.sizes)] for z in (x, y)))
    except ValueError:
        return False
    return _verdict(x == y)
