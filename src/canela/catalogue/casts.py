"""Conversions between the thirteen types."""

from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.types.dtypes import DType


def cast(x: Expr, dtype: DType) -> Expr:
    return scalar.convert(x, dtype)
