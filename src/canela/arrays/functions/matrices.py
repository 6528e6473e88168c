"""Diagonals and triangles."""

from functools import partial
from typing import Any

import numpy as np

from canela.arrays.functions.creation import require_cpu, zeros
from canela.arrays.functions.parameters import (
    array_of,
    axes_of,
    count_of,
    nonnegative_part,
    smaller,
)
from canela.arrays.functions.ranges import positions
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import to_size
from canela.graph import ops
from canela.types import sizes


def _offsets(rows: Any, columns: Any, k: Any) -> Any:
    """How far above diagonal `k` each element of a matrix is."""
    shape = count_of(rows), count_of(rows if columns is None else columns)
    row, column = sizes.axes(shape)
    return fresh(ops.formula(shape, column - row - to_size(k)))


@implements(np.eye)
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    require_cpu(device)
    return (_offsets(N, M, k) == 0).astype(dtype, order)


@implements(np.identity)
def _identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Any:
    return (_offsets(N, M, k) <= 0).astype(dtype)


def _triangle(keeps: np.ufunc, m: Any, k: Any = 0) -> Any:
    x = array_of(m)
    if not x.ndim:
        raise TypeError("a triangle needs an array with at least one dimension")
    offsets = _offsets(x.sizes[-2:][0], x.sizes[-1], k)
    return np.where(keeps(offsets, 0), x, zeros((), x.dtype))


def _triangle_indices(keeps: np.ufunc, n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(keeps(_offsets(n, m, k), 0))


def _triangle_indices_from(keeps: np.ufunc, arr: Any, k: Any = 0) -> Any:
    if (x := array_of(arr)).ndim != 2:
        raise ValueError("input array must be 2-d")
    return _triangle_indices(keeps, x.sizes[0], k, x.sizes[1])


implements(np.tril)(partial(_triangle, np.less_equal))
implements(np.triu)(partial(_triangle, np.greater_equal))
implements(np.tril_indices)(partial(_triangle_indices, np.less_equal))
implements(np.triu_indices)(partial(_triangle_indices, np.greater_equal))
implements(np.tril_indices_from)(partial(_triangle_indices_from, np.less_equal))
implements(np.triu_indices_from)(partial(_triangle_indices_from, np.greater_equal))


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    x, shift = array_of(a), to_size(offset)
    if x.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    first, second = axes_of((axis1, axis2), x.ndim)
    right = nonnegative_part(shift)
    down = right - shift
    length = nonnegative_part(smaller(x.sizes[first] - down, x.sizes[second] - right))
    others = [k for k in range(x.ndim) if k not in (first, second)]
    shape = (*(x.sizes[k] for k in others), length)
    *outer, step = sizes.axes(shape)
    index = dict(zip(others, outer, strict=True)) | {first: down + step, second: right + step}
    return x.viewed(shape, tuple(index[k] for k in range(x.ndim)), writeable=False)


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    x, shift = array_of(v), to_size(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    right = nonnegative_part(shift)
    result = zeros((x.sizes[0] + 2 * right - shift,) * 2, x.dtype)
    (step,) = sizes.axes(x.sizes)
    result.viewed(x.sizes, (right - shift + step, right + step))[...] = x
    return result


@implements(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return _diag(array_of(v).ravel(), k)


@implements(np.trace, method="trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag_indices)
def _diag_indices(n: Any, ndim: int = 2) -> tuple[Any, ...]:
    return (positions(count_of(n)),) * ndim


def _cube_side(x: Any) -> sizes.Size:
    if x.ndim < 2:
        raise ValueError("array must be at least 2-d")
    for size in x.sizes:
        ops.require_same(size, x.sizes[0], "All dimensions of input must be of equal length")
    return x.sizes[0]


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> tuple[Any, ...]:
    return _diag_indices(_cube_side(array_of(arr)), arr.ndim)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim == 2 and wrap:
        a.flat[:: a.shape[1] + 1] = val
        return
    shape = (smaller(*a.sizes) if a.ndim == 2 else _cube_side(a),)
    a.viewed(shape, sizes.axes(shape) * a.ndim).flat = val


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = array_of(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    is_first = positions(x.sizes[0] if N is None else count_of(N)) == 0
    powers = np.where(is_first, 1, x.astype(np.promote_types(x.dtype, int))[:, None]).cumprod(1)
    return (powers if increasing else powers[:, ::-1]).copy()
