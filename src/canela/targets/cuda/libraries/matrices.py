"""Rewrites products, triangular systems and Cholesky factorisation as library calls."""

import numpy as np

from canela.graph import ops
from canela.graph.library.factorisation import transposed
from canela.graph.nodes import Node, View
from canela.targets.cuda.libraries import dense
from canela.targets.cuda.libraries.calling import call_library
from canela.types import sizes
from canela.types.dtypes import INT32, INT64
from canela.types.sizes import Size


def multiply(node: Node, a: Node, b: Node) -> Node | None:
    if node.shape[-2:] == (1, 1):
        return None  # A sum of products, which fuses with its operands.
    (left, a), (right, b) = _factor(a), _factor(b)
    routine = dense.Multiply(left, right)
    return call_library("cuBLAS gemm", routine, [a, b], (node.shape, node.dtype))[0]


def _position(x: Node) -> Size:
    """Where the element `axes(x.shape)` lies, in the array that x is a view of."""
    index, shape = sizes.axes(x.shape), x.shape
    if isinstance(x.op, View):
        index, shape = x.op.index, x.operands[0].shape
    return sizes.dot(index, sizes.contiguous_strides(shape))


def _factor(x: Node) -> tuple[dense.Factor, Node]:
    """Looks through broadcasts, transposes and reshapes, which then cost no copy."""
    *batch, row, _ = sizes.axes(x.shape)
    position, matrix = _position(x), x.shape[-2:]
    is_transposed = isinstance(row, sizes.Symbol) and sizes.coefficient(position, row) == 1
    shared = sizes.symbols_of(position).isdisjoint(sizes.symbols_of(*batch))
    if shared:
        x = ops.view(x, matrix, (*(0 for _ in batch), *sizes.axes(matrix)))
    x = transposed(x) if is_transposed else x
    dense_position = sizes.dot(sizes.axes(x.shape), sizes.contiguous_strides(x.shape))
    if isinstance(x.op, View) and x.size == x.operands[0].size and _position(x) == dense_position:
        x = x.operands[0]
    return dense.Factor(is_transposed, shared), x


def substitute(node: Node, a: Node, b: Node) -> Node:
    table = node.shape[:-2], INT64
    solution = node.shape, node.dtype
    return call_library("cuBLAS trsm", dense.substitute, [a, b], solution, table, table)[0]


def cholesky(node: Node, a: Node) -> Node:
    batch, square = node.shape[:-2], node.shape[-2:]
    results = (node.shape, node.dtype), ((*batch, 1, 1), INT32), (batch, INT64)
    factor, statuses, _ = call_library("cuSOLVER potrf", dense.cholesky, [a], *results)
    factor = ops.where(ops.apply("equal", statuses, 0), factor, np.nan)
    return ops.where(ops.iota(square, 0) >= ops.iota(square, 1), factor, 0.0)
