"""Cholesky factorisation and triangular systems, on the last two axes of float32 or float64."""

import numpy as np

from canela.graph import ops
from canela.graph.builder import emit, specialise
from canela.graph.nodes import Cholesky, Node, Substitute
from canela.types.sizes import axes


def transposed(a: Node) -> Node:
    return ops.move_axis(a, a.ndim - 1, a.ndim - 2)


def _square(a: Node) -> Node:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    message = "Last 2 dimensions of the array must be square, not {} by {}"
    ops.require_same(a.shape[-2], a.shape[-1], message, np.linalg.LinAlgError)
    # Targets cut the matrix into blocks, so its size decides the order of the sums.
    shape = (*a.shape[:-2], *[specialise(a.shape[-1])] * 2)
    return ops.view(a, shape, axes(shape))


def cholesky(a: Node, upper: bool = False) -> Node:
    """Reads only the triangle that it returns. Raises LinAlgError unless positive definite."""
    a = _square(transposed(a) if upper and a.ndim > 1 else a)
    if 0 in a.shape:
        return a
    factor = emit(Cholesky(), (a,), a.shape, a.dtype)
    at = axes(a.shape[:-1])
    pivots = ops.view(factor, a.shape[:-1], (*at, at[-1]))
    ops.check(
        ops.reduce("minimum", pivots > 0),
        np.linalg.LinAlgError,
        "Matrix is not positive definite".format,
    )
    return transposed(factor) if upper else factor


def triangular_solve(
    a: Node,
    b: Node,
    left: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> Node:
    """The x of `a @ x == b`, or of `x @ a == b`. Batch axes broadcast."""
    shapes = f"shapes {ops.show_shape(a.shape)} and {ops.show_shape(b.shape)}"
    a = _square(a)
    if b.ndim < 2:
        raise ValueError(f"{shapes}: the right-hand side needs at least two axes")
    # Every case becomes a lower system on the left, by transposing and reversing.
    if transpose_a == left:
        a, upper = transposed(a), not upper
    b = b if left else transposed(b)
    ops.require_same(a.shape[-1], b.shape[-2], f"{shapes} not aligned: {{}} != {{}}")
    if unit_diagonal:
        square = a.shape[-2:]
        a = ops.where(ops.apply("equal", ops.iota(square, 0), ops.iota(square, 1)), 1.0, a)
    batch = ops.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = ops.broadcast_to(a, (*batch, *a.shape[-2:]))
    b = ops.broadcast_to(b, (*batch, a.shape[-1], b.shape[-1]))
    rows = len(batch)
    if upper:
        a, b = ops.flip(ops.flip(a, rows), rows + 1), ops.flip(b, rows)
    x = b if 0 in b.shape else emit(Substitute(), (a, b), b.shape, b.dtype)
    x = ops.flip(x, rows) if upper else x
    return x if left else transposed(x)
