"""Matrix products, convolutions and the determinant."""

from canela.frontends.onnx.operators.table import operator
from canela.frontends.onnx.operators.windows import Ints, halves, sliding
from canela.graph import library, ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT64, INT64


def _require_one_type(*operands: Node | None) -> None:
    types = {str(x.dtype) for x in operands if x is not None}
    if len(types) > 1:
        raise ValueError(f"the operands differ in type: {' and '.join(sorted(types))}")


@operator("MatMul")
def matmul(a: Node, b: Node) -> Node:
    _require_one_type(a, b)
    if b.ndim == 1:
        column = matmul(a, ops.expand_dims(b, [1]))
        return ops.reshape(column, column.shape[:-1])
    if a.ndim == 1:
        row = ops.matmul(ops.expand_dims(a, [0]), b)
        return ops.reshape(row, (*row.shape[:-2], row.shape[-1]))
    return ops.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    _require_one_type(a, b, c)
    if a.ndim == 0 or b.ndim != 2:
        raise ValueError(f"it cannot multiply operands of rank {a.ndim} and {b.ndim}")
    left = ops.move_axis(a, a.ndim - 1, a.ndim - 2) if transA and a.ndim > 1 else a
    right = ops.transpose(b, (1, 0)) if transB else b
    result = matmul(widen(left), widen(right))
    if dtypes.is_integer(a.dtype) and not (alpha.is_integer() and beta.is_integer()):
        result = ops.cast(result, FLOAT64)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        offset = ops.cast(c, result.dtype)
        result = result + ops.broadcast_to(offset if beta == 1 else offset * beta, result.shape)
    return ops.cast(result, a.dtype)


@operator("Einsum")
def einsum(*operands: Node, equation: str) -> Node:
    _require_one_type(*operands)
    return library.einsum(equation, operands)


@operator("Conv")
def convolution(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    _require_one_type(x, w, bias)
    slide = sliding(x.shape[2:], w.shape[2:], strides, pads, dilations, auto_pad)
    return library.convolution(x, w, *slide, group, bias)


@operator("ConvTranspose")
def transposed_convolution(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Node:
    _require_one_type(x, w, bias)
    space, window = x.shape[2:], w.shape[2:]
    stride, padding, dilation = sliding(space, window, strides, pads, dilations, auto_pad)
    extra = output_padding or (0,) * len(space)
    if output_shape or auto_pad.startswith("SAME"):
        for k, size in enumerate(space):
            full = (size - 1) * stride[k] + (window[k] - 1) * dilation[k] + 1 + extra[k]
            total = full - (output_shape[k - len(space)] if output_shape else size * stride[k])
            padding[k] = (0, total) if sizes.nonnegative(-total) else halves(total, auto_pad)
    return library.transposed_convolution(
        x, w, stride, padding, dilation, group, bias, output_padding=extra
    )


@operator("Det")
def determinant(x: Node) -> Node:
    """Gaussian elimination with partial pivoting."""
    ops.require_same(x.shape[-2], x.shape[-1], "a matrix of {} by {} is not square")
    batch, order = x.shape[:-2], x.shape[-1]
    count = sizes.product(batch)
    rows = ops.iota((count, order, 1), 1)

    def eliminate(k: Node, matrix: Node, product: Node) -> list[Node]:
        here = ops.reshape(k, (1,))
        column = ops.apply("absolute", ops.take(matrix, here, 2))
        best = ops.reduce("argmax", ops.where(rows >= k, column, -1), [1], keepdims=True)
        source = ops.where(ops.apply("equal", rows, best), k, rows)
        source = ops.where(ops.apply("equal", rows, k), best, source)
        matrix = ops.take_along_axis(matrix, ops.broadcast_to(source, matrix.shape), 1)
        row = ops.take(matrix, here, 1)
        pivot = ops.take(row, here, 2)
        active = (rows > k) & ops.apply("not_equal", pivot, 0)
        reduced = ops.where(active, matrix - ops.take(matrix, here, 2) / pivot * row, matrix)
        return [k + 1, reduced, product * ops.where(best > k, -pivot, pivot)]

    wide = ops.reshape(widen(x), (count, order, order))
    state = [ops.constant(0, INT64), wide, ops.full((count, 1, 1), 1, wide.dtype)]
    done = ops.while_loop(lambda k, *_: k < ops.size_value(order), eliminate, state)
    return ops.cast(ops.reshape(done[2], batch), x.dtype)
