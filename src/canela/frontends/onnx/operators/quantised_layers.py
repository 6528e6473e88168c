"""ONNX Runtime's layers on quantised tensors. Most dequantise, apply an operator, and quantise."""

from collections.abc import Callable
from functools import partial
from typing import Any

from canela.frontends.onnx.operators import elementwise, normalisation, pooling, recurrent, shapes
from canela.frontends.onnx.operators.fused import norm_of_embeddings
from canela.frontends.onnx.operators.linear import gemm, matmul
from canela.frontends.onnx.operators.quantisation import (
    dequantise,
    quantise,
    quantise_by_range,
    quantised_convolution,
)
from canela.frontends.onnx.operators.table import OPERATORS, Operator, operator
from canela.graph import ops
from canela.graph.library import quantisation
from canela.graph.library.quantisation import centred
from canela.graph.nodes import Node
from canela.types.dtypes import FLOAT32


def _dequantised(operands: tuple[Any, ...]) -> list[Node]:
    """Of codes, a scale and a zero point for each tensor."""
    return [dequantise(*operands[k : k + 3]) for k in range(0, len(operands), 3)]


def _requantised(x: Node, like: Node, scale: Node, zero: Node | None = None) -> Node:
    return quantise(x, scale, zero or ops.constant(0, like.dtype))


def _either_layout(build: Callable[..., Node]) -> Callable[..., Node]:
    def laid_out(x: Node, *others: Any, channels_last: int = 0, **options: Any) -> Node:
        if not channels_last:
            return build(x, *others, **options)
        return ops.move_axis(
            build(ops.move_axis(x, x.ndim - 1, 1), *others, **options), 1, x.ndim - 1
        )

    return laid_out


def _between_quantisers(
    layer: Callable[..., Node], count: int, *operands: Any, **options: Any
) -> Node:
    """`count` quantised tensors come first, and then the result's scale and zero point."""
    result = layer(*_dequantised(operands[: 3 * count]), **options)
    return _requantised(result, operands[0], *operands[3 * count :])


def _greatest(x: Node, **options: Any) -> Node:
    return pooling.max_pool(x, **options)[0]


# Each with the operator whose attributes it takes.
_LAYERS: dict[str, tuple[Callable[..., Node], str]] = {
    **{
        f"QLinear{name}": (partial(_between_quantisers, layer, count), name)
        for name, layer, count in (
            ("Add", partial(ops.apply, "add"), 2),
            ("AveragePool", pooling.average_pool, 1),
            ("GlobalAveragePool", pooling.global_average_pool, 1),
            ("LeakyRelu", elementwise.leaky_relu, 1),
            ("Mul", partial(ops.apply, "multiply"), 2),
            ("Sigmoid", partial(ops.apply, "sigmoid"), 1),
            ("Softmax", normalisation.softmax, 1),
        )
    },
    "NhwcMaxPool": (partial(_either_layout(_greatest), channels_last=1), "MaxPool"),
    "QLinearConv": (quantised_convolution, "Conv"),
}
for _name, (_layer, _like) in _LAYERS.items():
    _keywords = OPERATORS[_like].keywords | {"channels_last"}
    OPERATORS[f"com.microsoft.{_name}"] = Operator(_either_layout(_layer), _keywords)
operator("com.microsoft.QuantizeLinear")(quantise)
operator("com.microsoft.DequantizeLinear")(dequantise)


@operator("com.microsoft.QLinearConcat")
def concatenate(scale: Node, zero: Node, *operands: Any, axis: int) -> Node:
    parts = [quantise(x, scale, zero) for x in _dequantised(operands)]
    return shapes.concatenate(*parts, axis=axis)


@operator("com.microsoft.QLinearWhere")
def where(condition: Node, *operands: Any) -> Node:
    return _requantised(
        ops.where(condition, *_dequantised(operands[:6])), *operands[:1], *operands[6:]
    )


@operator("com.microsoft.QGemm")
def quantised_gemm(
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    bias: Node | None = None,
    scale: Node | None = None,
    zero: Node | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    b_zero = ops.reshape(b_zero, (b_zero.size, 1) if transB else (b_zero.size,))
    total = gemm(centred(a, a_zero), centred(b, b_zero), bias, transA=transA, transB=transB)
    factor = a_scale * b_scale * alpha
    if scale is None:
        return ops.cast(total, FLOAT32) * factor
    return _requantised(
        ops.cast(total, FLOAT32) * (factor / scale), a, ops.constant(1, FLOAT32), zero
    )


@operator("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    a_zero, b_zero = (x and (ops.reshape(x, ()) if x.size == 1 else x) for x in (a_zero, b_zero))
    total = ops.cast(matmul(centred(a, a_zero), centred(b, b_zero)), FLOAT32)
    result = total * (ops.cast(a_scale, FLOAT32) * ops.cast(b_scale, FLOAT32))
    return ops.cast(result if bias is None else result + ops.cast(bias, FLOAT32), a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def product_by_range(
    a: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    codes, scale, zero = quantise_by_range(a)
    return scaled_product(codes, b, scale, b_scale, zero, b_zero, bias)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantised_embeddings(
    ids: Node, segment_ids: Node | None, *operands: Any, epsilon: float = 1e-12
) -> tuple[Node, ...]:
    """After the ids come five tensors, the mask, their five scales and their five zero points."""
    parts = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    words, positions, segments, scale, shift = (part[0] and dequantise(*part) for part in parts)
    return norm_of_embeddings(
        ids, segment_ids, words, positions, segments, scale, shift, operands[5], epsilon=epsilon
    )


def _rounded_by_range(x: Node) -> Node:
    return quantisation.dequantise(*quantise_by_range(x))


def quantised_lstm(x: Node, w: Node, r: Node, *operands: Any, **options: Any) -> tuple[Node, ...]:
    """The weights have their gates last, and a scale for each direction or each of its columns."""
    *state, w_scale, w_zero, r_scale, r_zero = operands

    def weights(codes: Node, *parameters: Node) -> Node:
        each = (ops.reshape(p, (p.shape[0], 1, p.size // p.shape[0])) for p in parameters)
        return ops.transpose(quantisation.dequantise(codes, *each), (0, 2, 1))

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    return recurrent.long_short_layer(x, w, r, *state, rounded=_rounded_by_range, **options)


OPERATORS["com.microsoft.DynamicQuantizeLSTM"] = Operator(
    quantised_lstm, OPERATORS["LSTM"].keywords
)
