"""The ufuncs on real nodes that are not simply the catalogue's entry of the same name."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canela.graph import ops
from canela.graph.library.derivatives import standing_for, with_slopes
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import FLOAT64, INT64, UINT64

NEGATIVE_POWER = "Integers to negative integer powers are not allowed."
_MAX_PRODUCT = 8


def _angle(to_degrees: bool) -> Callable[[Node], Node]:
    def convert(x: Node) -> Node:
        wide = dtypes.computed_in(x.dtype)
        half_turn, pi = wide.type(180), wide.type(np.pi)
        factor = half_turn / pi if to_degrees else pi / half_turn
        return ops.cast(ops.cast(x, wide) * ops.constant(factor), x.dtype)

    return convert


def _modf(x: Node) -> tuple[Node, Node]:
    whole = ops.apply("trunc", x)
    fraction = ops.where(ops.apply("isinf", x), 0, x - whole)
    return standing_for(ops.apply("copysign", fraction, x), fraction), whole


def normal_cdf(x: Node) -> Node:
    return ops.apply("erfc", x * -math.sqrt(0.5)) * 0.5


def _logit(x: Node) -> Node:
    """Near a half, the quotient would lose the digits that matter."""
    twice = x + x - 1
    middle = ops.apply("arctanh", twice) * 2
    return ops.where((x > 0.3) & (x < 0.65), middle, ops.apply("log", x / (1 - x)))


def _times_logarithm(logarithm: str) -> Callable[[Node, Node], Node]:
    def product(x: Node, y: Node) -> Node:
        factor, is_zero = ops.apply(logarithm, y), ops.apply("equal", x, 0)
        value = ops.where(is_zero & ~ops.apply("isnan", y), 0, x * factor)
        is_special = is_zero & ~ops.apply("isnan", y) & ~ops.apply("isfinite", factor)
        return standing_for(value, ops.where(is_special, 0, x * factor))

    return product


COMPOSED: dict[str, Callable[..., Node | Sequence[Node]]] = {
    "conjugate": lambda x: x,
    "positive": lambda x: x,
    "fabs": lambda x: ops.apply("absolute", x),
    "float_power": lambda x, y: ops.apply("power", x, y),
    "deg2rad": _angle(False),
    "radians": _angle(False),
    "rad2deg": _angle(True),
    "degrees": _angle(True),
    "divmod": lambda x, y: (ops.apply("floor_divide", x, y), ops.apply("remainder", x, y)),
    "frexp": lambda x: (ops.apply("frexp_mantissa", x), ops.apply("frexp_exponent", x)),
    "ldexp": lambda x, exponent: ops.apply("ldexp", x, ops.cast(exponent, INT64)),
    "modf": _modf,
    "ndtr": normal_cdf,
    "logit": _logit,
    "log_expit": lambda x: -ops.apply("logaddexp", -x, 0),
    "xlogy": _times_logarithm("log"),
    "xlog1py": _times_logarithm("log1p"),
}


def compare_mixed(ufunc: np.ufunc, x: Node, y: Node) -> Node:
    """int64 against uint64, in either order, with no rounding."""
    signed, answer = (x, ufunc(-1, 0)) if x.dtype == INT64 else (y, ufunc(0, -1))
    plain = ops.apply(ufunc.__name__, ops.cast(x, UINT64), ops.cast(y, UINT64))
    return ops.where(signed < 0, bool(answer), plain)


def repeated(x: Any, count: int, multiply: Callable[[Any, Any], Any]) -> Any:
    """`x` to a positive power, by squaring."""
    result = x
    for bit in bin(count)[3:]:
        result = multiply(result, result)
        result = multiply(result, x) if bit == "1" else result
    return result


def has_shortcut(exponent: float) -> bool:
    return abs(exponent) <= _MAX_PRODUCT and float(2 * exponent).is_integer()


def _product_power(x: Node, exponent: float) -> Node:
    whole, half = divmod(abs(exponent), 1)
    result = repeated(x, int(whole), Node.__mul__) if whole else None
    if half:  # A power of -0.0 or -inf is positive, though the root is not.
        root = ops.apply("sqrt", x)
        result = ops.apply("absolute", root if result is None else result * root)
        result = ops.where(ops.apply("equal", x, -np.inf), np.inf, result)
    assert result is not None
    return result if exponent > 0 else 1 / result


def float_power(x: Node, y: Node, exponent: float) -> Node:
    """`x ** y`, where every element of `y` is `exponent`.

    NumPy has the shortcuts from -1 to 2. The others keep within 2 ULP: they round only twice, or
    work in a wider type.
    """
    if exponent == 0:
        return ops.full(x.shape, 1, x.dtype)
    if exponent == 0.5 and x.dtype not in dtypes.HALVES:
        return ops.apply("sqrt", x)
    if exponent in (-1, 1, 2) or (exponent in (1.5, 3) and x.dtype not in dtypes.HALVES):
        value = _product_power(x, exponent)
    elif x.dtype != FLOAT64 and has_shortcut(exponent):
        value = ops.cast(_product_power(ops.cast(x, FLOAT64), exponent), x.dtype)
    else:
        return ops.apply("power", x, y)
    if exponent > 0 and float(exponent).is_integer():
        return value
    # At 0, the slopes of a root or a quotient within the product would make NaN.
    return with_slopes(value, [x], lambda _, x: [_lower_power(x, exponent) * exponent])


def _lower_power(x: Node, exponent: float) -> Node:
    return float_power(x, ops.full(x.shape, exponent - 1, x.dtype), exponent - 1)


def scalar_power(x: Node, y: Node) -> Node:
    """`x ** y` for an exponent that is one number, known only when the program runs."""
    power = ops.apply("power", x, y)
    return standing_for(ops.where(ops.apply("equal", y, 0.5), ops.apply("sqrt", x), power), power)


def require_natural(exponent: Node) -> None:
    if exponent.dtype.kind == "i" and 0 not in exponent.shape:
        ops.check(~ops.reduce("maximum", exponent < 0), ValueError, NEGATIVE_POWER.format)


def integer_power(x: Node, y: Node, exponent: int | None) -> Node:
    if exponent is None or exponent < 0:
        require_natural(y)
        return ops.apply("power", x, y)
    return repeated(x, exponent, Node.__mul__) if exponent else ops.full(x.shape, 1, x.dtype)
