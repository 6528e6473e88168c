"""Singular values and eigenvalues by Jacobi rotations, for where LAPACK is slower or is missing.

That is on batches of small matrices, in an export, and on a device. Singular values come from
one-sided rotations (Hestenes, 1958), and eigenvalues from two-sided ones, which keep the small ones
of a graded matrix (Demmel and Veselic, 1992). Disjoint pairs are turned together (Brent and Luk,
1985). The vectors do not have LAPACK's signs, so users never see them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.functions.creation import zeros
from canela.arrays.functions.matrices import eye
from canela.arrays.functions.parameters import require
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.reductions import squared_magnitude
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.values.operands import result_type
from canela.arrays.values.repeating import repeated
from canela.graph import builder
from canela.types.dtypes import FLOAT64

_EPSILON = float(np.finfo(FLOAT64).eps)
_MOST_SWEEPS = 60


def _rotation(a: Any, b: Any, inner: Any, turns: Any) -> tuple[Any, Any, Any]:
    """The cosine, sine and tangent that make `[[a, inner], [conj(inner), b]]` diagonal."""
    size = abs(inner)
    cotangent = (b - a) / (2 * size)
    tangent = np.where(turns, np.copysign(1 / (abs(cotangent) + np.hypot(1, cotangent)), b - a), 0)
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return cosine, cosine * np.where(turns, tangent * inner / size, 0), tangent


def _turned(first: Any, second: Any, cosine: Any, sine: Any) -> tuple[Any, Any]:
    return cosine * first - sine.conj() * second, sine * first + cosine * second


def _rotated(first: Any, second: Any, length: Any) -> tuple[Any, Any, Any]:
    """Pairs of rows, made orthogonal in their first `length` elements; and whether any was not."""
    x, y = first[..., :length], second[..., :length]
    a, b, inner = squared_magnitude(x).sum(-1), squared_magnitude(y).sum(-1), np.vecdot(x, y)
    size = abs(inner)
    turns = (size * size > _EPSILON**2 * length * a * b) & (np.minimum(a, b) > _EPSILON**8)
    cosine, sine, _ = _rotation(a, b, inner, turns)
    return *_turned(first, second, cosine[..., None], sine[..., None]), turns.any()


def _next_pairs(top: Any, bottom: Any) -> tuple[Any, Any]:
    """As in a round-robin tournament: the first row stays, and the others move on by one."""
    if top.sizes[-2] == 1:
        return top, bottom
    return (
        np.concatenate([top[..., :1, :], bottom[..., :1, :], top[..., 1:-1, :]], -2),
        np.concatenate([bottom[..., 1:, :], top[..., -1:, :]], -2),
    )


def _swept(one_round: Callable[..., Any], state: list[Any], count: int, what: str) -> list[Any]:
    """Repeats a round, which also says if it turned anything, until no pair of `count` is left."""

    def counted(_: Any, __: Any, calm: Any, *arrays: Any) -> list[Any]:
        *following, turned = one_round(*arrays)
        calm = (calm + 1) * ~turned
        return [calm < count - 1, calm, *following]

    state = [np.bool_(count > 1), np.int64(0), *state]
    _, calm, *state = repeated(_MOST_SWEEPS * count, counted, state, going=0)
    require(calm >= count - 1, f"{what} did not converge", np.linalg.LinAlgError)
    return state


def _orthogonalised(rows: Any, length: Any) -> Any:
    """The rows, whose number is even, come back in any order."""
    count = builder.specialise(rows.sizes[-2])

    def one_round(top: Any, bottom: Any) -> tuple[Any, ...]:
        top, bottom, turned = _rotated(top, bottom, length)
        return *_next_pairs(top, bottom), turned

    halves = [rows[..., k::2, :].copy() for k in (0, 1)]
    return np.concatenate(_swept(one_round, halves, count, "SVD"), -2)


def _diagonalising_round(x: Any) -> tuple[Any, Any]:
    """Clears the element that joins each row of the upper half to its row of the lower."""
    half = builder.specialise(x.sizes[-1]) // 2
    diagonal = np.linalg.diagonal(x).real
    a, b, inner = diagonal[..., :half], diagonal[..., half:], np.linalg.diagonal(x, offset=half)
    size = abs(inner)
    turns = (size > _EPSILON * np.sqrt(abs(a)) * np.sqrt(abs(b))) & (size > _EPSILON**16)
    cosine, sine, tangent = _rotation(a, b, inner, turns)
    for phased in (sine.conj(), sine):
        rows = _turned(x[..., :half, :], x[..., half:, :], cosine[..., None], phased[..., None])
        x = np.concatenate(rows, -2).mT
    # Each pair's own four elements are known more exactly than the products give them.
    diagonal = np.concatenate([a - tangent * size, b + tangent * size], -1)
    distance = abs(positions(2 * half)[:, None] - positions(2 * half))
    x = np.where(distance == 0, diagonal[..., None], np.where(distance == half, 0, x))
    for _ in range(2):
        x = np.concatenate(_next_pairs(x[..., :half, :], x[..., half:, :]), -2).mT
    return x, turns.any()


def _scale(x: Any) -> Any:
    """For each matrix, a power of two near its largest element."""
    _, exponent = np.frexp(abs(x).max((-2, -1), keepdims=True, initial=0))
    return np.ldexp(1.0, exponent - 1)


def decomposed(x: Any, with_vectors: bool) -> tuple[Any, Any, Any]:
    """For tall matrices: the singular values in any order, and the rows of `U.T` and `V.T`.

    An odd number of columns adds a singular value of zero.
    """
    require(np.isfinite(x), "SVD did not converge", np.linalg.LinAlgError)
    *batch, length, count = x.shape
    count, x = int(count), x.astype(result_type(x, FLOAT64))
    scale = _scale(x)
    rows = x.mT / scale
    if with_vectors:
        rows = np.concatenate([rows, broadcast_to(eye(count), (*batch, count, count))], -1)
    rows = np.concatenate([rows, zeros((*batch, count % 2, rows.shape[-1]))], -2)
    rows = _orthogonalised(rows, length) if count else rows
    values = np.sqrt(squared_magnitude(rows[..., :length]).sum(-1))
    left = rows[..., :length] / np.where(values == 0, 1, values)[..., None]
    return values * scale[..., 0], left, rows[..., length:]


def eigenvalues(x: Any) -> Any:
    """Of whole Hermitian matrices, ascending."""
    x = x.astype(result_type(x, FLOAT64))
    require(np.isfinite(x), "Eigenvalues did not converge", np.linalg.LinAlgError)
    count, scale = builder.specialise(x.sizes[-1]), _scale(x)
    x = x / scale
    if count > 1:
        # An odd matrix gains an eigenvalue above all others, which no rotation changes.
        padded = zeros((*x.shape[:-2], *[count + count % 2] * 2), x.dtype)
        padded[..., :count, :count], padded[..., count:, count:] = x, 4 * count
        (x,) = _swept(_diagonalising_round, [padded], count + count % 2, "Eigenvalues")
    return np.sort(np.linalg.diagonal(x).real)[..., :count] * scale[..., 0]
