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
        return _saturate(cast(x, dtypes.computed_in(x.dtype)), dtype)
    if x.op == "constant":
        with np.errstate(all="ignore"):
            return scalar.constant(np.array(scalar.constant_value(x)).astype(dtype), dtype)
    if x.dtype == BFLOAT16:
        return cast(bitcast(convert(bits(x), UINT32) << 16, FLOAT32), dtype)
    if x.dtype == FLOAT16:
        return cast(convert(x, FLOAT32), dtype)
    if dtype == BFLOAT16:
        # ml_dtypes goes through float32 from every type, so it too rounds twice.
        return _to_bfloat16(convert(x, FLOAT32))
    if dtype == FLOAT16:
        return convert(convert(_sticky(x) if x.dtype == FLOAT64 else x, FLOAT32), FLOAT16)
    return convert(x, dtype)


def _sticky(x: Expr) -> Expr:
    """A float64 rounded to odd at 24 bits, after which rounding to float16 is still correct."""
    dropped = (1 << 29) - 1
    return bitcast((bits(x) | ((bits(x) & dropped) + dropped)) & ~dropped, FLOAT64)


def _to_bfloat16(x: Expr) -> Expr:
    rounded = bits(x) + 0x7FFF + ((bits(x) >> 16) & 1)
    quiet = (bits(x) & 0x8000_0000) | 0x7FC0_0000
    return bitcast(convert(select(is_nan(x), quiet, rounded) >> 16, UINT16), BFLOAT16)


def _saturate(x: Expr, dtype: DType) -> Expr:
    low, high = dtypes.limits(dtype)
    # `max` turns a NaN into its second operand, which for unsigned types is already 0.
    raised = scalar.apply("max", x if low == 0 else select(is_nan(x), 0, x), low)
    if dtypes.bits(dtype) > FORMATS[x.dtype].fraction:
        return select(x >= float(high + 1), high, convert(raised, dtype))
    inside = scalar.apply("min", raised, high)
    return convert(convert(inside, INT32) if dtype.itemsize < 4 else inside, dtype)
