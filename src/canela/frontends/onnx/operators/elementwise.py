"""Arithmetic, logic, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

from canela.frontends.onnx.operators.shapes import expanded
from canela.frontends.onnx.operators.table import choice, operator
from canela.frontends.onnx.tensors import element_type
from canela.graph import nodes, ops
from canela.graph.library import arithmetic
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT64, INT64

_INTRINSICS = {
    "Abs": "absolute",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Add": "add",
    "And": "bitwise_and",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "invert",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log1p": "log1p",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "invert",
    "Or": "bitwise_or",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tan": "tan",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "bitwise_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _applying(intrinsic: str) -> Callable[..., Node]:
    return lambda *operands: ops.apply(intrinsic, *operands)


def _combining(intrinsic: str) -> Callable[..., Node]:
    return lambda *operands: reduce(_applying(intrinsic), operands)


for _name, _intrinsic in _INTRINSICS.items():
    operator(_name)(_applying(_intrinsic))
for _name, _intrinsic in _VARIADIC.items():
    operator(_name)(_combining(_intrinsic))


def is_map(x: Node, name: str) -> bool:
    return isinstance(x.op, nodes.Map) and x.op.intrinsic.name == name


@operator("Mean")
def mean(*operands: Node) -> Node:
    total = reduce(_applying("add"), map(widen, operands))
    return ops.cast(total / len(operands), operands[0].dtype)


@operator("Div")
def divide(a: Node, b: Node) -> Node:
    if dtypes.is_integer(a.dtype):
        return arithmetic.truncated_quotient(a, b)
    # Other divisions stay exact, since a Floor or Round may follow.
    value = ops.uniform_value(b)
    power_of_two = value is not None and math.frexp(value)[0] == 0.5 and 1e-4 < value < 1e4
    normalises = is_map(b, "sqrt") and b.shape[-1:] == (1,) and a.shape[-1:] != (1,)
    if power_of_two or (normalises and a.dtype not in dtypes.HALVES):
        return a * (1.0 / b)
    return a / b


@operator("Erf")
def erf(x: Node) -> Node:
    if dtypes.is_integer(x.dtype):
        return ops.cast(ops.apply("erf", ops.cast(x, FLOAT64)), x.dtype)
    if is_map(x, "divide") and x.dtype not in dtypes.HALVES:  # As GELU is spelled out.
        divisor = ops.uniform_value(x.operands[1])
        if divisor is not None and 1 < divisor < 2:
            x = x.operands[0] * (1 / float(divisor))
    return ops.apply("erf", x)


@operator("Pow")
def power(x: Node, y: Node) -> Node:
    exponent = ops.uniform_value(y)
    if exponent is not None and exponent in (1, 2, 3, 4):
        product = reduce(_applying("multiply"), [widen(x)] * int(exponent))
        return expanded(ops.cast(product, x.dtype), y.shape)
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(y.dtype):
        return ops.cast(arithmetic.integer_power(ops.cast(x, INT64), ops.cast(y, INT64)), x.dtype)
    wide = FLOAT64 if dtypes.is_integer(x.dtype) or y.dtype == FLOAT64 else widen(x).dtype
    return ops.cast(ops.apply("power", ops.cast(x, wide), ops.cast(y, wide)), x.dtype)


@operator("Mod")
def modulo(a: Node, b: Node, *, fmod: int = 0) -> Node:
    return ops.apply("fmod" if fmod else "remainder", a, b)


@operator("BitShift")
def shift(x: Node, y: Node, *, direction: str) -> Node:
    intrinsic = choice("direction", direction, {"LEFT": "left_shift", "RIGHT": "right_shift"})
    return ops.apply(intrinsic, x, y)


@operator("IsInf")
def is_infinite(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    wanted = ops.where(x < 0, ops.constant(bool(detect_negative)), bool(detect_positive))
    return ops.apply("isinf", x) & wanted


# `saturate` and `round_mode` concern only the 8-bit floats.
@operator("Cast")
def cast(x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    return ops.cast(x, element_type(to))


@operator("CastLike")
def cast_like(x: Node, model: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return ops.cast(x, model.dtype)


@operator("BitCast")
def bitcast(x: Node, *, to: int) -> Node:
    dtype = element_type(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return ops.cast(x, dtype) if BOOL in (x.dtype, dtype) else ops.bitcast(x, dtype)


@operator("Clip")
def clip(x: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    for intrinsic, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = ops.apply(
                intrinsic, x, ops.reshape(bound, ()) if isinstance(bound, Node) else bound
            )
    return x


@operator("Relu")
def relu(x: Node) -> Node:
    return ops.apply("maximum", x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float = 0.01) -> Node:
    return ops.where(x < 0, x * alpha, x)


@operator("PRelu")
def parametric_relu(x: Node, slope: Node) -> Node:
    return ops.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float = 1.0) -> Node:
    return ops.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Node, *, alpha: float = 1.0) -> Node:
    return ops.where(x < 0, ops.apply("expm1", x) * alpha, x)


@operator("Selu")
def selu(x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Node:
    return ops.cast(elu(widen(x), alpha=alpha) * gamma, x.dtype)


@operator("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return clip(x * alpha + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Node) -> Node:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Softplus")
def softplus(x: Node) -> Node:
    return ops.apply("logaddexp", x, 0)


@operator("Softsign")
def softsign(x: Node) -> Node:
    return x / (ops.apply("absolute", x) + 1)


@operator("Gelu")
def gelu(x: Node, *, approximate: str = "none") -> Node:
    by_tanh = choice("approximate", approximate, {"none": False, "tanh": True})
    return ops.cast(arithmetic.gelu(widen(x), by_tanh), x.dtype)


@operator("ai.onnx.ml.Binarizer")
def binarise(x: Node, *, threshold: float = 0.0) -> Node:
    return ops.cast(ops.cast(x, FLOAT64) > threshold, x.dtype)
