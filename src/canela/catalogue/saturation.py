"""Conversions of floats to integers that stop at the type's ends, for images and quantisers."""

from functools import cache

import numpy as np

from canela.catalogue.entries import Intrinsic, uniform
from canela.catalogue.formats import FORMATS, is_nan
from canela.ir import scalar
from canela.ir.scalar import Expr, convert, select
from canela.types import dtypes
from canela.types.dtypes import INT32, Array, DType


@cache
def saturation(dtype: DType) -> Intrinsic:
    """Truncates towards zero, and NaN gives 0."""
    low, high = dtypes.limits(dtype)

    def reference(x: Array) -> Array:
        least, most = np.array(low, dtype), np.array(high, dtype)
        wide = x.astype(np.float64)
        inside = np.where((wide > least) & (wide < most), wide, 0).astype(dtype)
        return np.where(wide <= least, least, np.where(wide >= most, most, inside))

    def expansion(x: Expr) -> Expr:
        # `max` turns a NaN into its second operand. For unsigned types that is -0.5, which converts
        # to 0, as LLVM spends two instructions on a maximum with 0 itself.
        raised = scalar.apply("max", x if low == 0 else select(is_nan(x), 0, x), low or -0.5)
        if dtypes.bits(dtype) > FORMATS[x.dtype].fraction:
            return select(x >= float(high + 1), high, convert(raised, dtype))
        inside = scalar.apply("min", raised, high)
        return convert(convert(inside, INT32) if dtype.itemsize < 4 else inside, dtype)

    return Intrinsic(f"saturate_{dtype}", uniform(1, dtypes.FLOATS, dtype), reference, expansion)
