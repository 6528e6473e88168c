"""Conversions between the thirteen types, equal to NumPy's and ml_dtypes' `astype`.

A float becomes an integer as on x86-64, whatever the platform. It goes through int32 or int64,
whichever first holds the integer type, and then wraps. NaN, and what that signed type cannot hold,
give its least value. For uint64, 2**63 is first taken off a value that large, and then added again.
"""

import numpy as np

from canela.catalogue.formats import bits, is_nan
from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, convert, select
from canela.types import dtypes
from canela.types.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT16,
    UINT32,
    UINT64,
    Array,
    DType,
)


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        return _truncate(widened(x), dtype)
    if x.op == "constant":
        with np.errstate(all="ignore"):
            return scalar.constant(np.array(scalar.constant_value(x)).astype(dtype), dtype)
    if x.dtype == BFLOAT16:
        return cast(bitcast(convert(bits(x), UINT32) << 16, FLOAT32), dtype)
    if x.dtype == FLOAT16:
        return cast(convert(x, FLOAT32), dtype)
    if dtype not in dtypes.HALVES:
        return convert(x, dtype)
    # An integer that float32 would round is far past the range of float16.
    if dtype == BFLOAT16 and dtypes.is_integer(x.dtype) and x.dtype.itemsize >= 4:
        x = _integer_to_float64(x)
    if x.dtype == FLOAT64:
        # Thirteen bits are enough for either half type, and float32 holds them at bfloat16's least.
        x = bitcast(_to_odd(bits(x), 53 - 13), FLOAT64)
    single = convert(x, FLOAT32)
    return convert(single, FLOAT16) if dtype == FLOAT16 else _to_bfloat16(single)


def widened(x: Expr) -> Expr:
    """In the type that arithmetic on it is done in."""
    return cast(x, dtypes.computed_in(x.dtype))


def _to_odd(word: Expr, count: int) -> Expr:
    """Fold the low `count` bits into the next, so that a later rounding still sees them."""
    dropped = (1 << count) - 1
    return (word | ((word & dropped) + dropped)) & ~dropped


def _integer_to_float64(x: Expr) -> Expr:
    """Exact, or else rounded to odd."""
    if x.dtype.itemsize == 8:
        size = x if x.dtype.kind == "u" else bits(abs(x))
        x = select(size < 1 << 53, x, _to_odd(x, 11))
    return convert(x, FLOAT64)


def _to_bfloat16(x: Expr) -> Expr:
    rounded = bits(x) + 0x7FFF + ((bits(x) >> 16) & 1)
    quiet = (bits(x) & 0x8000_0000) | 0x7FC0_0000
    return bitcast(convert(select(is_nan(x), quiet, rounded) >> 16, UINT16), BFLOAT16)


def _truncate(x: Expr, dtype: DType) -> Expr:
    if dtype == UINT64:
        is_high = x >= 2.0**63
        low_bits = convert(_truncate(select(is_high, x - 2.0**63, x), INT64), UINT64)
        return low_bits ^ (convert(is_high, UINT64) << 63)
    if dtype == UINT32:
        # It wraps while still a float, exactly, as few machines convert vectors to int64.
        whole = scalar.apply("trunc", x)
        wrapped = whole - scalar.apply("rint", whole * 2.0**-32) * 2.0**32
        return select(abs(x) < 2.0**63, convert(_truncate(wrapped, INT32), UINT32), 0)
    signed = INT64 if dtype == INT64 else INT32
    least = dtypes.limits(signed)[0]
    beyond = least if dtype == signed else 0
    return convert(select(abs(x) < -float(least), convert(x, signed), beyond), dtype)


def cast_array(x: Array, dtype: DType) -> Array:
    """What `cast` gives, for the interpreter and for constants."""
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return x.astype(dtype)
    wide = x.astype(FLOAT64)
    if dtype == UINT64:
        is_high = wide >= 2.0**63
        low_bits = cast_array(np.where(is_high, wide - 2.0**63, wide), INT64).astype(UINT64)
        return np.asarray(low_bits ^ (is_high.astype(UINT64) << np.uint64(63)))
    signed = INT32 if np.can_cast(dtype, INT32) else INT64
    least = float(dtypes.limits(signed)[0])
    return np.where(abs(wide) < -least, wide, least).astype(signed).astype(dtype)
