"""Derivatives of matrix products, convolution and factorisation."""

from dataclasses import replace

from canela.graph import ops
from canela.graph.autodiff.movement import add_through
from canela.graph.autodiff.sweep import Sweep
from canela.graph.builder import emit
from canela.graph.library.convolutions import reversed_filter
from canela.graph.library.factorisation import transposed, triangular_solve
from canela.graph.nodes import Convolve, Node, View
from canela.types import sizes
from canela.types.sizes import Size


def contract(sweep: Sweep, node: Node, cotangent: Node) -> None:
    a, b = sweep.operands(node)
    _add_product(sweep, node.operands[0], cotangent, transposed(b))
    _add_product(sweep, node.operands[1], transposed(a), cotangent)


def _add_product(sweep: Sweep, operand: Node, left: Node, right: Node) -> None:
    """Where the operand is one matrix for the whole batch, the batch joins the summed axis."""
    if operand not in sweep.active:
        return
    batch, matrix = sizes.axes(operand.shape)[:-2], operand.shape[-2:]
    if not isinstance(operand.op, View) or sizes.symbols_of(*operand.op.index) & {*batch}:
        sweep.add(operand, ops.matmul(left, right))
        return
    depth = sizes.product(right.shape[:-1])
    columns = ops.reshape(transposed(left), (depth, matrix[0]))
    product = ops.matmul(transposed(columns), ops.reshape(right, (depth, matrix[1])))
    point = (*(0 for _ in batch), *sizes.axes(matrix))
    index = sizes.index_at(operand.op.index, operand.shape, point)
    add_through(sweep, operand.operands[0], product, index)


def convolve(sweep: Sweep, node: Node, cotangent: Node) -> None:
    forward = node.op
    assert isinstance(forward, Convolve)
    x, w = sweep.operands(node)
    sweep.add(node.operands[0], lambda: _data_gradient(forward, x, w, cotangent))
    sweep.add(node.operands[1], lambda: _filter_gradient(forward, x, w, cotangent))


def _padding_used(forward: Convolve, x: Node, w: Node, y: Node) -> list[tuple[Size, Size]]:
    """The padding, without what no window reaches at the end."""
    used = []
    for axis, (before, _) in enumerate(forward.padding):
        last = (y.shape[1 + axis] - 1) * forward.stride[axis] + _reach(forward, w, axis)
        used.append((before, last - before - (x.shape[1 + axis] - 1) * forward.spread[axis]))
    return used


def _reach(forward: Convolve, w: Node, axis: int) -> Size:
    return (w.shape[axis] - 1) * forward.dilation[axis]


def _data_gradient(forward: Convolve, x: Node, w: Node, cotangent: Node) -> Node:
    """The transposed convolution: stride and spread change places."""
    padding = [
        (_reach(forward, w, axis) - before, _reach(forward, w, axis) - after)
        for axis, (before, after) in enumerate(_padding_used(forward, x, w, cotangent))
    ]
    groups, filters = forward.groups, reversed_filter(w, forward.groups)
    return ops.convolve(
        cotangent, filters, forward.spread, padding, forward.dilation, groups, forward.stride
    )


def _filter_gradient(forward: Convolve, x: Node, w: Node, cotangent: Node) -> Node:
    """The cotangent slides over x: batch and channels change places, as do stride and dilation."""
    batch, *space, _ = x.shape
    rank, channels, groups = len(space), w.shape[-2], forward.groups
    split = ops.reshape(x, (batch, *space, groups, channels))
    swapped = ops.transpose(split, [rank + 2, *range(1, rank + 2), 0])
    gradient = ops.convolve(
        ops.reshape(swapped, (channels, *space, groups * batch)),
        ops.move_axis(cotangent, 0, rank),
        forward.dilation,
        _padding_used(forward, x, w, cotangent),
        forward.stride,
        groups,
        forward.spread,
    )
    assert isinstance(gradient.op, Convolve)
    marked = replace(gradient.op, gradient_of=forward)
    return ops.move_axis(emit(marked, gradient.operands, gradient.shape, gradient.dtype), 0, rank)


def _lower_triangle(a: Node) -> Node:
    square = a.shape[-2:]
    return ops.where(ops.iota(square, 0) >= ops.iota(square, 1), a, 0.0)


def cholesky(sweep: Sweep, node: Node, cotangent: Node) -> None:
    """The gradient among symmetric matrices (Murray, 2016), as in JAX and PyTorch."""
    factor, square = sweep.values[node], node.shape[-2:]
    product = ops.matmul(transposed(factor), _lower_triangle(cotangent))
    mirrored = ops.where(ops.iota(square, 0) >= ops.iota(square, 1), product, transposed(product))
    half = triangular_solve(factor, mirrored * 0.5, transpose_a=True)
    sweep.add(node.operands[0], triangular_solve(factor, half, left=False))


def substitute(sweep: Sweep, node: Node, cotangent: Node) -> None:
    solved = triangular_solve(sweep.operands(node)[0], cotangent, transpose_a=True)
    x = sweep.values[node]
    sweep.add(node.operands[0], lambda: _lower_triangle(-ops.matmul(solved, transposed(x))))
    sweep.add(node.operands[1], solved)
