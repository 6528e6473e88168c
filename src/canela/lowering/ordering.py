"""NumPy's sorting order, as the order of unsigned integers."""

import math

from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, select
from canela.types import dtypes


def sort_key(x: Expr) -> Expr:
    """Both zeros get one key, and every NaN the greatest."""
    if x.dtype == dtypes.BOOL:
        return scalar.convert(x, dtypes.UINT8)
    signed, unsigned = dtypes.signed(x.dtype), dtypes.unsigned(x.dtype)
    sign = 1 << (dtypes.bits(x.dtype) - 1)
    if x.dtype == unsigned:
        return x
    if dtypes.is_float(x.dtype):
        pattern = bitcast(x, signed)
        magnitude = pattern & (sign - 1)
        infinity = bitcast(scalar.constant(math.inf, x.dtype), signed)
        x = select(magnitude > infinity, sign - 1, select(pattern < 0, -magnitude, magnitude))
    return bitcast(x, unsigned) ^ sign
