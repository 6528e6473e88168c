"""Arithmetic, logic and casts."""

import math
from collections.abc import Callable
from functools import partial

from canela.frontends.torch.operators.table import (
    Call,
    Scalar,
    as_node,
    operator,
    pointwise,
    promote,
)
from canela.graph import ops
from canela.graph.library import arithmetic
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64

_SAME_NAMES = (
    "bitwise_and bitwise_or bitwise_xor cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 floor "
    "fmax fmin gcd hypot lcm log log10 log1p log2 logaddexp logaddexp2 maximum minimum reciprocal "
    "rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
_INTRINSICS = {
    **{name: name for name in _SAME_NAMES.split()},
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "bitwise_left_shift": "left_shift",
    "bitwise_not": "invert",
    "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "mul": "multiply",
    "neg": "negative",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _comparing(intrinsic: str) -> Callable[..., Node]:
    def compare(a: Scalar, b: Scalar, *, call: Call) -> Node:
        dtype = call.promoted
        return ops.apply(intrinsic, as_node(a, dtype), as_node(b, dtype))

    return compare


def _on_truth(intrinsic: str, *operands: Node) -> Node:
    return ops.apply(intrinsic, *(ops.cast(x, BOOL) for x in operands))


for _name, _intrinsic in _INTRINSICS.items():
    pointwise(_name, f"prims.{_name}")(partial(ops.apply, _intrinsic))
for _name, _intrinsic in _COMPARISONS.items():
    operator(_name, f"prims.{_name}")(_comparing(_intrinsic))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    operator(_name)(partial(_on_truth, _name))
for _name in ("isnan", "isinf", "isfinite", "nextafter"):
    operator(_name, f"prims.{_name}")(partial(ops.apply, _name))


def scaled(x: Node, factor: Scalar) -> Node:
    return x if factor == 1 else x * as_node(factor, x.dtype)


@pointwise("add", "prims.add")
def add(a: Node, b: Node, factor: Scalar = 1, *, alpha: Scalar = 1) -> Node:
    """`alpha` is positional, as `factor`, in the overload for scalars."""
    return a + scaled(scaled(b, factor), alpha)


@pointwise("sub", "prims.sub")
def subtract(a: Node, b: Node, factor: Scalar = 1, *, alpha: Scalar = 1) -> Node:
    return a - scaled(scaled(b, factor), alpha)


@pointwise("rsub")
def subtract_from(a: Node, b: Node, factor: Scalar = 1, *, alpha: Scalar = 1) -> Node:
    return subtract(b, a, factor, alpha=alpha)


def _divisor(b: Node, a: Node) -> Node:
    if not dtypes.is_float(b.dtype) and not ops.uniform_value(b) and 0 not in a.shape:
        nonzero = ops.reduce("minimum", ops.cast(b, BOOL))
        ops.check(nonzero, RuntimeError, "ZeroDivisionError".format)
    return b


@pointwise("div", "true_divide")
def divide(a: Node, b: Node, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return ops.apply("floor_divide", a, _divisor(b, a))
    if dtypes.is_float(a.dtype):
        return ops.apply("trunc", a / b)
    return arithmetic.truncated_quotient(a, _divisor(b, a))


@pointwise("prims.div")
def divide_in_type(a: Node, b: Node) -> Node:
    return divide(a, b, rounding_mode=None if dtypes.is_float(a.dtype) else "trunc")


@pointwise("floor_divide")
def floor_divide(a: Node, b: Node) -> Node:
    return divide(a, b, rounding_mode="floor")


@pointwise("remainder", "prims.remainder")
def remainder(a: Node, b: Node) -> Node:
    return ops.apply("remainder", a, _divisor(b, a))


@pointwise("fmod", "prims.fmod")
def fmod(a: Node, b: Node) -> Node:
    return ops.apply("fmod", a, _divisor(b, a))


_SHORT_POWERS: dict[float, Callable[[Node], Node]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: ops.apply("sqrt", x),
    -0.5: lambda x: 1 / ops.apply("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@operator("pow", "prims.pow")
def power(x: Scalar, y: Scalar, *, call: Call) -> Node:
    base, exponent = promote(x, call.dtype), promote(y, call.dtype)
    if base.dtype == BOOL:
        return base | ~exponent
    if not dtypes.is_float(base.dtype):
        if isinstance(y, int) and y < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed.")
        return arithmetic.integer_power(base, exponent)
    if isinstance(y, int | float) and y in _SHORT_POWERS:
        return _SHORT_POWERS[y](base)
    return ops.apply("power", base, exponent)


@operator("round", "prims.round")
def round_to_even(x: Node, *, decimals: int = 0) -> Node:
    if not dtypes.is_float(x.dtype):
        return x
    wide, scale = promote(x, x.dtype), 10.0 ** abs(decimals)
    if decimals < 0:
        return ops.apply("rint", wide / scale) * scale
    return ops.apply("rint", wide * scale) / scale if decimals else ops.apply("rint", x)


@operator("sign", "sgn", "prims.sign")
def sign(x: Node) -> Node:
    """NaN gives 0."""
    return x if x.dtype == BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


@operator("signbit", "prims.signbit")
def sign_bit(x: Node) -> Node:
    return ops.apply("signbit", x) if dtypes.is_float(x.dtype) else x < 0


@pointwise("angle")
def angle(x: Node) -> Node:
    return ops.where(ops.apply("isnan", x), x, ops.cast(x < 0, x.dtype) * math.pi)


@pointwise("clamp")
def clamp(x: Node, low: Node | float | None = None, high: Node | float | None = None) -> Node:
    x = x if low is None else ops.apply("maximum", x, low)
    return x if high is None else ops.apply("minimum", x, high)


@pointwise("hardtanh")
def hard_tanh(x: Node, low: Node | float = -1, high: Node | float = 1) -> Node:
    return clamp(x, low, high)


@pointwise("lerp")
def interpolate(start: Node, end: Node, weight: Node) -> Node:
    """From the nearer end, so that both ends are exact."""
    near = ops.apply("absolute", weight) < 0.5
    return ops.where(near, start, end) + ops.where(near, weight, weight - 1) * (end - start)


@pointwise("addcmul")
def add_product(x: Node, a: Node, b: Node, *, value: Scalar = 1) -> Node:
    return x + scaled(a, value) * b


@pointwise("prims.fma")
def multiply_add(a: Node, b: Node, c: Node) -> Node:
    """Dynamo's spelling of `addcmul_`, `addcdiv_`, and `add_` with a tensor for `alpha`."""
    return a * b + c


@pointwise("addcdiv")
def add_quotient(x: Node, a: Node, b: Node, *, value: Scalar = 1) -> Node:
    return x + scaled(a, value) / b


@operator("where.self", "prims.where")
def where(condition: Node, a: Scalar, b: Scalar, *, call: Call) -> Node:
    return ops.where(ops.cast(condition, BOOL), as_node(a, call.dtype), as_node(b, call.dtype))


@operator("masked_fill")
def masked_fill(x: Node, mask: Node, value: Scalar) -> Node:
    return ops.where(mask, as_node(value, x.dtype), x)


@operator("_to_copy", "prims.convert_element_type")
def convert(x: Node, *_: object, call: Call) -> Node:
    """A float becomes a narrow integer by way of a wide one, so it wraps."""
    narrows = dtypes.is_integer(call.dtype) and call.dtype.itemsize < 4
    return ops.cast(x, INT64) if narrows and dtypes.is_float(x.dtype) else x


@operator("copy")
def copy(destination: Node, source: Node, *_: object, call: Call) -> Node:
    source = ops.reshape(source, source.shape[max(source.ndim - destination.ndim, 0) :])
    return ops.broadcast_to(convert(source, call=call), destination.shape)


@operator("frexp", "prims.frexp")
def split_exponent(x: Node) -> list[Node]:
    return [ops.apply(part, x) for part in ("frexp_mantissa", "frexp_exponent")]
