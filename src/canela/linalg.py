"""The linear algebra that `np.linalg` lacks."""

from typing import Any

from canela.api import prototypes
from canela.arrays.values.array import fresh
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library import factorisation
from canela.types.dtypes import FLOAT32, FLOAT64

__all__ = ["triangular_solve"]


@eager
def triangular_solve(
    a: Any,
    b: Any,
    left: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    """The x of `a @ x == b` or, unless `left`, of `x @ a == b`. Batch axes broadcast.

    Only the lower or `upper` triangle of `a` is read, before `transpose_a` applies. With
    `unit_diagonal`, its diagonal is taken as ones; otherwise a zero there gives infinities or NaN.
    """
    matrix, sides = prototypes.promoted("triangular_solve", (FLOAT32, FLOAT64), a, b)
    options = map(bool, (left, upper, transpose_a, unit_diagonal))
    if sides.ndim != 1:
        return fresh(factorisation.triangular_solve(matrix, sides, *options))
    x = factorisation.triangular_solve(matrix, ops.expand_dims(sides, [1 if left else 0]), *options)
    return fresh(ops.reshape(x, (*x.shape[:-2], x.shape[-2 if left else -1])))
