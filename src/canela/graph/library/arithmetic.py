"""Element-wise functions that ONNX and PyTorch define alike, and NumPy does not."""

import math

from canela.graph import ops
from canela.graph.nodes import Node

_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715 * _TANH_SLOPE


def truncated_quotient(a: Node, b: Node) -> Node:
    """Of integers, rounded towards zero."""
    return ops.apply("floor_divide", a - ops.apply("fmod", a, b), b)


def integer_power(base: Node, exponent: Node) -> Node:
    """A negative exponent gives the true value, rounded towards zero."""
    negative = exponent < 0
    whole = ops.apply("power", base, ops.where(negative, exponent & 1, exponent))
    return ops.where(negative & ops.apply("not_equal", ops.apply("absolute", base), 1), 0, whole)


def _step(x: Node, approximate: bool) -> Node:
    if approximate:
        return ops.apply("tanh", x * (x * x * _TANH_CUBIC + _TANH_SLOPE))
    return ops.apply("erf", x * math.sqrt(0.5))


def gelu(x: Node, approximate: bool = False) -> Node:
    return x * 0.5 * (_step(x, approximate) + 1)


def gelu_slope(x: Node, approximate: bool = False) -> Node:
    step = _step(x, approximate)
    if approximate:
        rise = (1 - step * step) * (x * x * (3 * _TANH_CUBIC) + _TANH_SLOPE)
    else:
        rise = ops.apply("exp", x * x * -0.5) * _TANH_SLOPE
    return (step + 1 + x * rise) * 0.5
