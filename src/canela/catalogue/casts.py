"""Conversions between the thirteen types, equal to NumPy's and ml_dtypes' `astype`.

Where those vary by platform there is one answer: a float saturates to an integer, and NaN gives 0.
"""

import numpy as np

from canela.catalogue.formats import FORMATS, bits, is_nan
from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, convert, select
from canela.types import dtypes
from canela.types.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, UINT16, UINT32, DType


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        return _saturate(widened(x), dtype)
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


def _saturate(x: Expr, dtype: DType) -> Expr:
    low, high = dtypes.limits(dtype)
    # `max` turns a NaN into its second operand. For unsigned types that is -0.5, which converts to
    # 0, as LLVM spends two instructions on a maximum with 0 itself.
    raised = scalar.apply("max", x if low == 0 else select(is_nan(x), 0, x), low or -0.5)
    if dtypes.bits(dtype) > FORMATS[x.dtype].fraction:
        return select(x >= float(high + 1), high, convert(raised, dtype))
    inside = scalar.apply("min", raised, high)
    return convert(convert(inside, INT32) if dtype.itemsize < 4 else inside, dtype)
