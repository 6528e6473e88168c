"""What ONNX Runtime's optimiser makes of several operators: here, those operators again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from canela.frontends.onnx.known import axis_of
from canela.frontends.onnx.operators import elementwise, linear
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import OPERATORS, Operator, choice, operator
from canela.graph import library, ops
from canela.graph.library import arithmetic, quantisation
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import FLOAT32, INT32

# Each takes its parameters by position.
_ACTIVATIONS: dict[str, Callable[..., Node]] = {
    "": lambda x: x,
    "Clip": elementwise.clip,
    "Elu": lambda x, alpha=1.0: elementwise.elu(x, alpha=alpha),
    "HardSigmoid": lambda x, a=0.2, b=0.5: elementwise.hard_sigmoid(x, alpha=a, beta=b),
    "HardSwish": lambda x, *_: elementwise.hard_swish(x),
    "LeakyRelu": lambda x, alpha=0.01: elementwise.leaky_relu(x, alpha=alpha),
    "Relu": elementwise.relu,
    "Selu": lambda x, alpha, gamma: elementwise.selu(x, alpha=alpha, gamma=gamma),
    "Sigmoid": partial(ops.apply, "sigmoid"),
    "Softplus": elementwise.softplus,
    "Softsign": elementwise.softsign,
    "Tanh": partial(ops.apply, "tanh"),
    "ThresholdedRelu": lambda x, alpha=1.0: elementwise.thresholded_relu(x, alpha=alpha),
}


def _total(first: Node, *others: Node | None) -> Node:
    return sum((widen(x) for x in others if x is not None), widen(first))


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Node, bias: Node | None = None) -> Node:
    return ops.cast(arithmetic.gelu(_total(x, bias)), x.dtype)


@operator("com.microsoft.FastGelu")
def gelu_by_tanh(x: Node, bias: Node | None = None) -> Node:
    return ops.cast(arithmetic.gelu(_total(x, bias), approximate=True), x.dtype)


@operator("com.microsoft.QuickGelu")
def gelu_by_sigmoid(x: Node, *, alpha: float = 1.702) -> Node:
    return ops.cast(widen(x) * ops.apply("sigmoid", widen(x) * alpha), x.dtype)


@operator("com.microsoft.BiasSplitGelu")
def gated_gelu(x: Node, bias: Node) -> Node:
    value, gate = pieces(_total(x, bias), x.ndim - 1, [x.shape[-1] // 2] * 2)
    return ops.cast(value * arithmetic.gelu(gate), x.dtype)


@operator("com.microsoft.BiasAdd")
def add_bias(x: Node, bias: Node, skip: Node) -> Node:
    return ops.cast(_total(x, bias, skip), x.dtype)


def _as_matrices(x: Node, is_transposed: int, is_batch_transposed: int) -> Node:
    if is_batch_transposed and x.ndim > 2:
        x = ops.move_axis(x, 0, x.ndim - 2)
    return ops.move_axis(x, x.ndim - 1, x.ndim - 2) if is_transposed and x.ndim > 1 else x


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def scaled_product(
    a: Node,
    b: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    left, right = _as_matrices(a, transA, transBatchA), _as_matrices(b, transB, transBatchB)
    product = linear.matmul(widen(left), widen(right))
    return ops.cast(product if alpha == 1 else product * alpha, a.dtype)


def activated_gemm(*operands: Any, activation: str = "", **options: Any) -> Node:
    given = (options.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma"))
    parameters = [value for value in given if value is not None]
    activate = choice("the activation", activation, _ACTIVATIONS)
    result: Node = activate(linear.gemm(*operands, **options), *parameters)
    return result


def activated_convolution(
    x: Node,
    w: Node,
    bias: Node | None = None,
    residual: Node | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **options: Any,
) -> Node:
    total = ops.cast(_total(linear.convolution(x, w, bias, **options), residual), x.dtype)
    result: Node = choice("the activation", activation, _ACTIVATIONS)(total, *activation_params)
    return result


OPERATORS["com.microsoft.FusedGemm"] = Operator(
    activated_gemm,
    OPERATORS["Gemm"].keywords
    | {"activation", "activation_alpha", "activation_beta", "activation_gamma"},
)
OPERATORS["com.microsoft.FusedConv"] = Operator(
    activated_convolution, OPERATORS["Conv"].keywords | {"activation", "activation_params"}
)


def _root_mean_square_norm(x: Node, scale: Node, axis: int, epsilon: float) -> tuple[Node, Node]:
    """Widened, and with the factor that normalised it."""
    power = library.mean(widen(x) * widen(x), range(axis_of(axis, x.ndim), x.ndim), keepdims=True)
    factor = 1.0 / ops.apply("sqrt", power + epsilon)
    return widen(x) * factor * ops.cast(scale, factor.dtype), factor


@operator("SimplifiedLayerNormalization")
def simplified_norm(
    x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Node, Node]:
    result, factor = _root_mean_square_norm(x, scale, axis, epsilon)
    return ops.cast(result, scale.dtype), ops.cast(factor, FLOAT32)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def simplified_norm_of_sum(
    x: Node, skip: Node, scale: Node, bias: Node | None = None, *, epsilon: float = 1e-12
) -> tuple[Node, ...]:
    total = _total(x, skip, bias)
    result, factor = _root_mean_square_norm(total, scale, -1, epsilon)
    centre = ops.full(factor.shape, 0, FLOAT32)
    return ops.cast(result, x.dtype), centre, ops.cast(factor, FLOAT32), ops.cast(total, x.dtype)


@operator("com.microsoft.SkipLayerNormalization")
def norm_of_sum(
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Node, ...]:
    total, last = _total(x, skip, bias), [x.ndim - 1]
    statistics = (ops.cast(s, FLOAT32) for s in library.moments(total, last, epsilon))
    result = library.layer_norm(total, last, scale, shift, epsilon)
    return ops.cast(result, x.dtype), *statistics, ops.cast(total, x.dtype)


def _embedded(table: Node, ids: Node) -> Node:
    rows = ops.checked_index(ids, table.shape[0], 0, wrap=False)
    return quantisation.look_up(table, ops.indices_along(table.shape, rows, 0))


@operator("com.microsoft.EmbedLayerNormalization")
def norm_of_embeddings(
    ids: Node,
    segment_ids: Node | None,
    words: Node,
    positions: Node,
    segments: Node | None,
    scale: Node,
    shift: Node,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Node, ...]:
    batch, length = ids.shape
    places = position_ids or ops.formula((length,), sizes.axes((length,))[0])
    of_segments = segments and segment_ids and _embedded(segments, segment_ids)
    total = _total(_embedded(words, ids), _embedded(positions, places), of_segments)
    lengths = ops.full((batch,), 0, INT32)
    if mask is not None:
        lengths = ops.reduce("add", ops.cast(ops.apply("equal", mask, 1), INT32), [1])
    result = library.layer_norm(total, [2], scale, shift, epsilon)
    return ops.cast(result, words.dtype), lengths, ops.cast(total, words.dtype)
