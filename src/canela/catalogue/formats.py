"""The bit layout of the float types, and the small moves on it that expansions share."""

from dataclasses import dataclass

import numpy as np

from canela.ir import scalar
from canela.ir.scalar import Expr, Operand, bitcast, select
from canela.types import dtypes
from canela.types.dtypes import DType


@dataclass(frozen=True, slots=True)
class Format:
    fraction: int
    """How many bits of the significand are stored."""
    bias: int
    sign: int
    """The mask of the sign bit."""

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        return (2 - 2.0**-self.fraction) * 2.0**self.bias

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which is left in the low bits."""
        return 1.5 * 2.0**self.fraction


FORMATS = {
    dtypes.FLOAT16: Format(10, 15, 1 << 15),
    dtypes.BFLOAT16: Format(7, 127, 1 << 15),
    dtypes.FLOAT32: Format(23, 127, 1 << 31),
    dtypes.FLOAT64: Format(52, 1023, 1 << 63),
}


def bits(x: Expr) -> Expr:
    return bitcast(x, dtypes.unsigned(x.dtype))


def signed_bits(x: Expr) -> Expr:
    return bitcast(x, dtypes.signed(x.dtype))


def pattern(value: float, dtype: DType) -> int:
    """The bits of a number."""
    return int(np.array(value, dtype).view(dtypes.unsigned(dtype)))


def known(x: Expr) -> float | None:
    """The value of a constant as a Python number; None for any other expression."""
    return scalar.constant_value(x).item() if x.op == "constant" else None


def is_nan(x: Expr) -> Expr:
    return scalar.unequal(x, x)


def sign_bit(x: Expr) -> Expr:
    return bits(x) & FORMATS[x.dtype].sign


def flip(x: Expr, sign: Expr) -> Expr:
    """`-x` where `sign` is the sign bit, and `x` where it is 0."""
    return bitcast(bits(x) ^ sign, x.dtype)


def with_sign(magnitude: Expr, x: Expr) -> Expr:
    """`copysign`, one operation cheaper, for a magnitude whose own sign bit needs no clearing."""
    return bitcast(bits(magnitude) | sign_bit(x), x.dtype)


def as_exponent(x: Expr) -> Expr:
    """The float whose exponent field is the integer that adding `rounder` left in `x`."""
    return bitcast(bits(x) << FORMATS[x.dtype].fraction, x.dtype)


def at_most(x: Expr, limit: Operand) -> Expr:
    """A NaN in `x` passes through."""
    return scalar.apply("min", limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    """A NaN in `x` passes through."""
    return scalar.apply("max", limit, x)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return at_most(at_least(x, low), high)


def choose(condition: Expr, if_true: float, if_false: float, dtype: DType) -> Expr:
    """`select` between two numbers."""
    return select(condition, scalar.constant(if_true, dtype), if_false)


def power_of_two(exponent: Expr, dtype: DType) -> Expr:
    """`2 ** exponent` for an integer within the normal range."""
    form = FORMATS[dtype]
    return bitcast(
        scalar.convert(exponent + form.bias, dtypes.signed(dtype)) << form.fraction, dtype
    )
