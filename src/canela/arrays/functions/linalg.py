"""The norms, powers and products of `np.linalg`."""

from functools import cache, reduce
from typing import Any

import numpy as np

from canela.arrays.derivatives import differentiated_as
from canela.arrays.functions import lapack
from canela.arrays.functions.elimination import inverse, matrices, solve, square_matrices
from canela.arrays.functions.matrices import diagonal, eye, trace
from canela.arrays.functions.parameters import array_of, axes_of
from canela.arrays.functions.products import cross, matmul
from canela.arrays.functions.reductions import length, squared_magnitude
from canela.arrays.functions.singular import singular_values
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values.evaluation import concrete
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.dtypes import FLOAT64


def _inexact(value: Any) -> Any:
    x = array_of(value)
    return x.astype(FLOAT64) if x.dtype.kind in "biu" else x


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, ord = _inexact(x), concrete(ord)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        return length(squared_magnitude(x).sum(axis, keepdims=keepdims))
    if ord == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, x.real.dtype, keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    total = (abs(x) ** ord).astype(x.real.dtype).sum(axis, keepdims=keepdims)
    return length(total, lambda total: total ** np.reciprocal(ord, dtype=total.dtype))


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if order in (2, -2, "nuc"):
        values = singular_values(np.moveaxis(x, axes, (-2, -1)))
        norm = _vector_norm(values, axis=-1, ord={2: np.inf, -2: -np.inf, "nuc": 1}[order])
        return np.expand_dims(norm, axes) if keepdims else norm
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = abs(x).sum(axes[abs(order) != 1], keepdims=True)
    return _vector_norm(sums, axis=axes, keepdims=keepdims, ord=np.copysign(np.inf, order))


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, ord = _inexact(x), concrete(ord)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _matrix_norm(x, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def _norm_of_matrices(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.diagonal)
def _diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.outer)
def _outer(x1: Any, x2: Any, /) -> Any:
    a, b = array_of(x1), array_of(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(a, b)


@implements(np.linalg.cross)
def _cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    for x in map(array_of, (x1, x2)):
        ops.require_same(x.sizes[axis], 3, "Both input arrays must be 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    x, exponent = square_matrices(a), range(n).stop
    if exponent < 0:
        x, exponent = inverse(x), -exponent
    if exponent == 0:
        return np.full_like(x, eye(x.sizes[-1]))
    squares = [x]
    while 2 ** len(squares) <= exponent:
        squares.append(squares[-1] @ squares[-1])
    return reduce(matmul, [square for bit, square in enumerate(squares) if exponent >> bit & 1])


@implements(np.linalg.cond)
def _condition(x: Any, p: Any = None) -> Any:
    x, p = matrices(x), concrete(p)

    def formula() -> Any:
        if p in (None, 2, -2):
            largest, smallest = (singular_values(x)[..., k] for k in (0, -1))
            return smallest / largest if p == -2 else largest / smallest
        return _norm(x, p, (-2, -1)) * _norm(inverse(x), p, (-2, -1))

    if p not in (None, 2, -2):
        square_matrices(x)
    return differentiated_as(lapack.call(np.linalg.cond, x, p), formula)


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = array_of(a), array_of(b)
    for position, axis in enumerate(axes or ()):
        moved = sum(earlier < axis for earlier in axes[:position])
        a = np.moveaxis(a, axis - moved, -1)
    count = sizes.product(shape := a.sizes[b.ndim - a.ndim :])
    message = "Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
    ops.require_same(sizes.product(a.sizes), count * count, message, np.linalg.LinAlgError)
    return solve(a.reshape((count, count)), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: Any = 2) -> Any:
    a, ind = array_of(a), concrete(ind)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    rows, columns = a.sizes[ind:], a.sizes[:ind]
    return inverse(a.reshape((sizes.product(rows), -1))).reshape(rows + columns)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [array_of(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(factors[0], factors[1], out=out)
    if any(x.ndim != 2 for x in factors[1:-1]) or {factors[0].ndim, factors[-1].ndim} - {1, 2}:
        raise np.linalg.LinAlgError("the arrays must be two-dimensional")
    # The order changes the rounding, so it must not depend on which call came first.
    sides = [builder.specialise(x.sizes[0]) for x in factors]
    sides[0] = sides[0] if factors[0].ndim == 2 else 1
    sides.append(builder.specialise(factors[-1].sizes[1]) if factors[-1].ndim == 2 else 1)

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least work for these factors, and where to split them."""
        choices = (
            (
                cheapest(start, k)[0]
                + cheapest(k, stop)[0]
                + sides[start] * sides[k] * sides[stop],
                k,
            )
            for k in range(start + 1, stop)
        )
        return min(choices, default=(0, start))

    def product(start: int, stop: int) -> Any:
        split = cheapest(start, stop)[1]
        return factors[start] if split == start else product(start, split) @ product(split, stop)

    return deliver(product(0, len(factors)), out)
