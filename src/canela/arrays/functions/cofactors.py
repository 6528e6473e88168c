"""The derivative of a determinant, and the derivative of that, at matrices of any rank.

Elimination with complete pivoting gives `left @ a @ right == diag(pivots)`, where both factors are
well conditioned however singular `a` is. At a diagonal matrix, the derivatives are products of
pivots, with no division.
"""

from typing import Any

import numpy as np

from canela.arrays.derivatives import with_pullback
from canela.arrays.functions.creation import ones
from canela.arrays.functions.matrices import eye
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.values.operands import result_type
from canela.arrays.values.repeating import repeated
from canela.graph import builder
from canela.types.dtypes import FLOAT64


def cofactors(a: Any) -> Any:
    size = builder.specialise(a.sizes[-1])
    x = a.astype(result_type(a, FLOAT64))
    if size <= 1:
        return ones(a.sizes)
    if size == 2:
        return np.where(eye(2, dtype=bool), x[..., ::-1, ::-1], -x[..., ::-1, ::-1])
    if size == 3:
        return np.cross(np.roll(x, -1, -2), np.roll(x, -2, -2))
    left, pivots, right, sign = _diagonalised(x)
    value = left.mT @ ((sign[..., None] * _others(pivots))[..., None] * right.mT)
    return with_pullback(value, [x], _pullback)


def _pullback(cotangent: Any, a: Any) -> tuple[Any]:
    left, pivots, right, sign = _diagonalised(a)
    diagonal, turned = eye(a.shape[-1], dtype=bool), left @ cotangent.conj() @ right
    # Element (i, j) is the product of all pivots but those two.
    pairs = np.where(diagonal, 0, _others(np.where(diagonal, 1, pivots[..., None, :])))
    middle = np.where(diagonal, pairs @ np.linalg.diagonal(turned)[..., None], -pairs * turned.mT)
    return ((sign[..., None, None] * (left.mT @ middle @ right.mT)).conj(),)


def _others(x: Any) -> Any:
    """For each element, the product of the rest of its row."""
    before, after = (
        np.cumulative_prod(row[..., :-1], axis=-1, include_initial=True)
        for row in (x, x[..., ::-1])
    )
    return before * after[..., ::-1]


def _diagonalised(a: Any) -> tuple[Any, Any, Any, Any]:
    """(left, pivots, right, sign), where the sign is the determinant of `left @ right`."""
    size = builder.specialise(a.sizes[-1])
    left, right = (broadcast_to(eye(size, dtype=a.dtype), a.sizes).copy() for _ in range(2))
    state = left, a, right, ones(a.sizes[:-2])
    left, table, right, sign = repeated(size - 1, _eliminate, state) if size > 1 else state
    return left, np.linalg.diagonal(table), right.mT, sign


def _eliminate(k: Any, left: Any, table: Any, right: Any, sign: Any) -> tuple[Any, ...]:
    """Clears row and column `k`. Here `right` is transposed, so that both factors work on rows."""
    size = builder.specialise(table.sizes[-1])
    at = positions(size)
    sizes = np.where((at[:, None] >= k) & (at >= k), abs(table.real) + abs(table.imag), -1)
    best = sizes.reshape([*table.sizes[:-2], size * size]).argmax(-1, keepdims=True)
    row, column = best // size, best % size
    rows, columns = (np.where(at == k, i, np.where(at == i, k, at)) for i in (row, column))
    left, right = (
        np.take_along_axis(x, order[..., None], -2) for x, order in ((left, rows), (right, columns))
    )
    table = np.take_along_axis(table, rows[..., None], -2)
    table = np.take_along_axis(table, columns[..., None, :], -1)
    pivot = table[..., k, k][..., None]
    down, across = (
        np.where((at > k) & (pivot != 0), line / pivot, 0)[..., None]
        for line in (table[..., k], table[..., k, :])
    )
    return (
        left - down * left[..., k, None, :],
        table - down * table[..., k, None, :],
        right - across * right[..., k, None, :],
        np.where(((row == k) == (column == k))[..., 0], sign, -sign),
    )
