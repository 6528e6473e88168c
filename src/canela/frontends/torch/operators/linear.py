"""Matrix products, convolution, attention and factorisation."""

from collections.abc import Sequence
from typing import Any

from canela.frontends.torch.operators.elementwise import scaled
from canela.frontends.torch.operators.normalisation import masked_softmax
from canela.frontends.torch.operators.table import Call, Scalar, as_node, operator, per_axis
from canela.graph import builder, library, ops
from canela.graph.autodiff import gradients
from canela.graph.library import factorisation
from canela.graph.library.factorisation import transposed
from canela.graph.library.normalisation import attention_scores, inverse_root, widen
from canela.graph.nodes import Node
from canela.types.sizes import Size


@operator("mm", "bmm", "_int_mm")
def multiply(a: Node, b: Node, *_: object, call: Call) -> Node:
    return ops.matmul(ops.cast(a, call.dtype), ops.cast(b, call.dtype))


@operator("addmm", "baddbmm")
def add_product(x: Node, a: Node, b: Node, *_: object, beta: Scalar = 1, alpha: Scalar = 1) -> Node:
    product = scaled(ops.matmul(widen(a), widen(b)), alpha)
    return product if beta == 0 else product + scaled(ops.cast(x, product.dtype), beta)


@operator("addbmm")
def add_products(x: Node, a: Node, b: Node, *, beta: Scalar = 1, alpha: Scalar = 1) -> Node:
    depth = b.shape[0] * b.shape[1]
    left = ops.reshape(ops.move_axis(a, 0, 1), (a.shape[1], depth))
    return add_product(x, left, ops.reshape(b, (depth, b.shape[2])), beta=beta, alpha=alpha)


@operator("convolution")
def convolution(x: Node, *rest: Any, call: Call) -> Node:
    """With no input channels, PyTorch gives no output channels."""
    return ops.full(call.shape, 0, call.dtype) if 0 in call.shape else _convolved(x, *rest)


def _convolved(
    x: Node,
    w: Node,
    bias: Node | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Node:
    rank, bias = w.ndim - 2, None if bias is None else widen(bias)
    widths = [(width, width) for width in per_axis(padding, rank)]
    slide = per_axis(stride, rank), widths, per_axis(dilation, rank), builder.specialise(groups)
    if is_transposed:
        extra = per_axis(output_padding, rank)
        return library.transposed_convolution(widen(x), widen(w), *slide, bias, False, extra)
    return library.convolution(widen(x), widen(w), *slide, bias)


@operator("convolution_backward")
def convolution_gradients(gradient: Node, x: Node, w: Node, _: object, *rest: Any) -> list[Node]:
    *options, _wanted = rest
    if 0 in gradient.shape:
        channels = w.shape[1] * options[-1] if options[3] else w.shape[0]
        return [ops.full(shape, 0, x.dtype) for shape in (x.shape, w.shape, (channels,))]
    found = gradients(lambda x, w: _convolved(x, w, None, *options), [x, w], gradient)
    return [*found, ops.reduce("add", gradient, [0, *range(2, gradient.ndim)])]


def _grouped(x: Node, groups: Size) -> Node:
    """[batch, heads, ...] to [batch, groups, heads in each, ...]; a group shares one key head."""
    if x.shape[1] == 1:
        return ops.expand_dims(x, [1])
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


def _scores(q: Node, k: Node, mask: Node | None, causal: bool, scale: float | None) -> Node:
    if mask is not None:
        mask = _grouped(ops.reshape(mask, (1,) * (4 - mask.ndim) + mask.shape), k.shape[1])
    return attention_scores(_grouped(q, k.shape[1]), _grouped(k, k.shape[1]), mask, causal, scale)


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Node,
    k: Node,
    v: Node,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> tuple[Node, Node]:
    """Also the logarithm of each row's total weight. A query that sees no key gives zeros."""
    weights, log_total = masked_softmax(_scores(q, k, attn_mask, causal, scale), 4)
    result = ops.matmul(weights, _grouped(widen(v), k.shape[1]))
    return ops.reshape(result, (*q.shape[:3], v.shape[3])), ops.reshape(log_total, q.shape[:3])


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_gradients(
    gradient: Node,
    q: Node,
    k: Node,
    v: Node,
    result: Node,
    log_total: Node,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> tuple[Node, Node, Node]:
    """The weights are computed again, as in FlashAttention (Dao and others, 2022)."""
    scores = _scores(q, k, attn_mask, causal, scale)
    gradient, queries, keys, values, result, log_total = (
        _grouped(widen(x), k.shape[1])
        for x in (gradient, q, k, v, result, ops.expand_dims(log_total, [3]))
    )
    weights = ops.apply("exp", scores - log_total)
    expected = ops.reduce("add", gradient * result, [4], keepdims=True)
    factor = as_node(inverse_root(q.shape[3]) if scale is None else scale, weights.dtype)
    of_scores = weights * (ops.matmul(gradient, transposed(values)) - expected) * factor
    return (
        ops.reshape(ops.matmul(of_scores, keys), q.shape),
        ops.reduce("add", ops.matmul(transposed(of_scores), queries), [2]),
        ops.reduce("add", ops.matmul(transposed(weights), gradient), [2]),
    )


@operator("linalg_solve_triangular")
def solve_triangular(
    a: Node, b: Node, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Node:
    return factorisation.triangular_solve(a, b, left, upper, unit_diagonal=unitriangular)
