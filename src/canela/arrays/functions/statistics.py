"""Weighted means, covariance and correlation."""

from typing import Any

import numpy as np

from canela.arrays.functions.creation import array, full, zeros
from canela.arrays.functions.parameters import array_of, axes_of, flag, require, unboxed
from canela.arrays.registry import implements
from canela.arrays.values.operands import result_type
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.dtypes import FLOAT64


def _aligned(weights: Any, x: Any, axis: Any) -> Any:
    """Weights for only the averaged axes, with the others added."""
    axes = tuple(range(x.ndim)) if weights.ndim == x.ndim else axes_of(axis, x.ndim)
    if weights.ndim != len(axes):
        error = TypeError if axis is None else ValueError
        raise error("the weights must have the shape of the array, or of the axes given")
    for size, k in zip(weights.sizes, axes, strict=True):
        message = "the weights have an axis of size {} where the array has {}"
        ops.require_same(size, x.sizes[k], message, TypeError if axis is None else ValueError)
    ordered = weights.permuted(sorted(range(len(axes)), key=axes.__getitem__))
    return np.expand_dims(ordered, [k for k in range(x.ndim) if k not in axes])


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x, keepdims = array_of(a), flag(keepdims)
    if weights is None:
        result = x.mean(axis, keepdims=keepdims)
        ops.require_at_least(sizes.product(result.sizes), 1, "division by zero", ZeroDivisionError)
        total = np.prod(array_of([1, *(x.shape[k] for k in axes_of(axis, x.ndim))]))
    else:
        weights = _aligned(array_of(weights), x, axis)
        dtype = result_type(x, weights, *([FLOAT64] if x.dtype.kind in "biu" else []))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        require(total != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        result = np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (result, unboxed(full(result.sizes, total, result.dtype))) if returned else result


def _sample_weights(name: str, given: Any, x: Any) -> Any:
    if (weights := array_of(given, FLOAT64)).ndim != 1:
        raise RuntimeError(f"cannot handle multidimensional {name}")
    message = f"incompatible numbers of samples and {name}"
    ops.require_same(weights.sizes[0], x.sizes[1], message, RuntimeError)
    require(~(weights < 0), f"{name} cannot be negative")
    return weights


@implements(np.cov)
def _covariance(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof % 1 != 0:
        raise ValueError("ddof must be integer")
    given = [array_of(table) for table in (m, y) if table is not None]
    if any(table.ndim > 2 for table in given):
        raise ValueError("m and y must have at most 2 dimensions")
    dtype = result_type(*given, FLOAT64) if dtype is None else dtype
    x, *more = (array(table, dtype, ndmin=2) for table in given)
    x = x if rowvar or given[0].ndim == 1 else x.T
    if x.sizes[0] == 0:
        return zeros((0, 0))
    for other in more:
        x = np.concatenate([x, other if rowvar or builder.same(other.sizes[0], 1) else other.T])
    ddof, weights = int(not bias) if ddof is None else ddof, None
    if fweights is not None:
        weights = _sample_weights("fweights", fweights, x)
        require(weights == np.rint(weights), "fweights must be integer", TypeError)
    if aweights is not None:
        aweights = _sample_weights("aweights", aweights, x)
        weights = aweights if weights is None else weights * aweights
    total = array_of(x.shape[1]) if weights is None else weights.sum()
    lost = ddof if aweights is None else ddof * (weights * aweights).sum() / total
    x = (x - _average(x, 1, weights)[:, None]).astype(dtype)
    products = np.dot(x, (x if weights is None else x * weights).T.conj())
    return (products * (1 / np.maximum(total - lost, 0))).astype(products.dtype).squeeze()


@implements(np.corrcoef)
def _correlation(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    matrix = _covariance(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return matrix / matrix
    deviations = np.sqrt(matrix.diagonal().real)
    matrix = matrix / deviations[:, None] / deviations
    for part in (matrix.real, matrix.imag) if matrix.dtype.kind == "c" else (matrix,):
        part.clip(-1, 1, out=part)
    return matrix
