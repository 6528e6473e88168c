"""Activation functions, and the gradients of the common ones."""

from canela.frontends.torch.operators.table import pointwise
from canela.graph import ops
from canela.graph.library import arithmetic
from canela.graph.nodes import Node


@pointwise("relu")
def relu(x: Node) -> Node:
    return ops.apply("maximum", x, 0)


@pointwise("threshold_backward")
def threshold_gradient(gradient: Node, x: Node, threshold: Node) -> Node:
    return ops.where(x <= threshold, 0, gradient)


@pointwise("leaky_relu")
def leaky_relu(x: Node, slope: Node | float = 0.01) -> Node:
    return ops.where(x > 0, x, x * slope)


@pointwise("elu")
def elu(x: Node, alpha: Node | float = 1, scale: Node | float = 1, steep: Node | float = 1) -> Node:
    return ops.where(x > 0, x, ops.apply("expm1", x * steep) * alpha) * scale


@pointwise("gelu")
def gelu(x: Node, *, approximate: str = "none") -> Node:
    return arithmetic.gelu(x, approximate == "tanh")


@pointwise("gelu_backward")
def gelu_gradient(gradient: Node, x: Node, *, approximate: str = "none") -> Node:
    return gradient * arithmetic.gelu_slope(x, approximate == "tanh")


@pointwise("silu")
def silu(x: Node) -> Node:
    return x / (ops.apply("exp", -x) + 1)


@pointwise("tanh_backward")
def tanh_gradient(gradient: Node, result: Node) -> Node:
    return gradient * (1 - result * result)


@pointwise("sigmoid_backward")
def sigmoid_gradient(gradient: Node, result: Node) -> Node:
    return gradient * (1 - result) * result
