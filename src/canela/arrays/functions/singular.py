"""What follows from singular values and eigenvalues: least squares, pseudo-inverses and ranks.

Singular values come from one-sided Jacobi rotations (Hestenes, 1958), and eigenvalues from
two-sided ones, which keep the small ones of a graded matrix (Demmel and Veselic, 1992). Disjoint
pairs are turned together (Brent and Luk, 1985). Singular vectors are not offered, as LAPACK's signs
cannot be had.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.derivatives import differentiated_as, held_constant, with_pullback
from canela.arrays.functions import spectra
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.elimination import answer_type, matrices, square_matrices
from canela.arrays.functions.matrices import eye
from canela.arrays.functions.parameters import ABSENT, array_of, batched, require, unboxed
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.reductions import squared_magnitude
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values.operands import result_type
from canela.arrays.values.repeating import repeated
from canela.arrays.values.storage import part_type
from canela.graph import builder, ops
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


def _is_wide(x: Any) -> bool:
    return not builder.at_least(x.sizes[-2], x.sizes[-1])


def _decomposed(x: Any, with_vectors: bool) -> tuple[Any, Any, Any]:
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


def _descending(values: Any, x: Any) -> Any:
    return _ruled(spectra.through_values, np.sort(values)[..., ::-1][..., : min(x.shape[-2:])], x)


def _ruled(rule: Callable[..., Any], factor: Any, x: Any) -> Any:
    def pullback(cotangent: Any, x: Any) -> tuple[Any]:
        return (rule(cotangent, *_factors(x)),)

    return with_pullback(factor, [x], pullback)


def _factors(x: Any) -> tuple[Any, Any, Any]:
    """The thin decomposition `u, s, v`, for derivatives."""
    if _is_wide(x):
        v, s, u = _factors(x.mT)
        return u.conj(), s, v.conj()
    values, *vectors = _decomposed(x, with_vectors=True)
    is_padding = (vectors[1] == 0).all(-1)
    order = np.argsort(np.where(is_padding, 1, -values), stable=True)[..., : int(x.shape[-1])]
    u, v = (np.take_along_axis(rows, order[..., None], -2).mT for rows in vectors)
    rules = spectra.through_left, spectra.through_values, spectra.through_right
    u, s, v = map(partial(_ruled, x=x), rules, (u, np.take_along_axis(values, order, -1), v))
    return u, s, v


@implements(np.linalg.svdvals)
def singular_values(x: Any, /) -> Any:
    dtype = part_type(answer_type(x := matrices(x)))
    values, *_ = _decomposed(x.mT if _is_wide(x) else x, with_vectors=False)
    return batched(_descending(values, x).astype(dtype, "C"), (x, 2))


def _hermitian(x: Any, lower: bool = True) -> Any:
    """The whole matrix, from one triangle."""
    half = np.tril(x, -1) if lower else np.triu(x, 1)
    return half + half.mT.conj() + x.real * eye(x.shape[-1], dtype=bool)


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if compute_uv:
        arguments = a, full_matrices, True, hermitian
        return folding.fold("np.linalg.svd with compute_uv=True", np.linalg.svd, arguments, {})
    return singular_values(_hermitian(square_matrices(a)) if hermitian else a)


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    dtype = answer_type(a := square_matrices(a))
    x = _hermitian(a.astype(result_type(dtype, FLOAT64)), UPLO.upper() == "L")
    require(np.isfinite(x), "Eigenvalues did not converge", np.linalg.LinAlgError)
    count, scale = builder.specialise(x.sizes[-1]), _scale(x)
    given, x = x, x / scale
    if count > 1:
        # An odd matrix gains an eigenvalue above all others, which no rotation changes.
        padded = zeros((*x.shape[:-2], *[count + count % 2] * 2), x.dtype)
        padded[..., :count, :count], padded[..., count:, count:] = x, 4 * count
        (x,) = _swept(_diagonalising_round, [padded], count + count % 2, "Eigenvalues")
    values = np.sort(np.linalg.diagonal(x).real)[..., :count] * scale[..., 0]
    values = differentiated_as(values, lambda: _shifted_eigenvalues(given))
    return batched(values.astype(part_type(dtype), "C"), (a, 2))


def _shifted_eigenvalues(x: Any) -> Any:
    """Shifted until it is positive definite, a matrix's eigenvalues are its singular values."""
    bound = held_constant(abs(x).sum(-1).max(-1, keepdims=True, initial=0))
    shift = 2 * bound + (bound == 0)
    return singular_values(x + shift[..., None] * eye(x.shape[-1]))[..., ::-1] - shift


def _inverse_factors(x: Any, tolerance: Any) -> tuple[Any, Any, Any, Any]:
    """Two matrices whose product is the pseudo-inverse, the singular values and the rank."""
    is_wide = _is_wide(x)
    values, left, right = _decomposed(x.mT if is_wide else x, with_vectors=True)
    counts = values > array_of(tolerance)[..., None] * values.max(-1, keepdims=True, initial=0)
    scaled = np.where(counts, 1 / values, 0)[..., None] * left.conj()
    factors = (scaled.mT, right) if is_wide else (right.mT, scaled)
    return *factors, _descending(values, x), counts.sum(-1)


def _pseudo_inverse(first: Any, second: Any, x: Any, tolerance: Any) -> Any:
    """The product of its factors, with the derivative of the whole."""
    batch = (inverse := first @ second).sizes[:-2]
    given = broadcast_to(x, (*batch, *x.sizes[-2:])), broadcast_to(array_of(tolerance), batch)
    return with_pullback(inverse, given, _inverse_pullback)


def _inverse_pullback(cotangent: Any, x: Any, tolerance: Any) -> tuple[Any, Any]:
    first, second, _, rank = _inverse_factors(x, tolerance)
    u, s, v = _factors(x)
    whole = spectra.through_inverse(cotangent, x, _pseudo_inverse(first, second, x, tolerance))
    cut = spectra.through_cutoff(cotangent, u, s, v, positions(s.sizes[-1]) < rank[..., None])
    return whole + cut, zeros(tolerance.sizes)


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ABSENT) -> Any:
    if rcond is not None and rtol is not ABSENT:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    dtype = answer_type(x := matrices(a))
    if rtol is None:
        rtol = max(x.shape[-2:]) * np.finfo(dtype).eps
    tolerance = rcond if rcond is not None else 1e-15 if rtol is ABSENT else rtol
    whole = _hermitian(x) if hermitian else x
    first, second, *_ = _inverse_factors(whole, tolerance)
    return batched(_pseudo_inverse(first, second, whole, tolerance).astype(dtype, "C"), (x, 2))


@implements(np.linalg.lstsq)
def least_squares(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = array_of(a), array_of(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("lstsq needs a matrix, and a vector or a matrix")
    ops.require_same(a.sizes[0], b.sizes[0], "Incompatible dimensions", np.linalg.LinAlgError)
    dtype, (rows, columns) = answer_type(a, b), a.shape
    rcond = array_of(_EPSILON * max(rows, columns) if rcond is None else rcond)
    tolerance = np.where((rcond <= 0) | (rcond >= 1), _EPSILON / 2, rcond)  # As in LAPACK.
    first, second, values, rank = _inverse_factors(a, tolerance)
    # Multiplying the factors first would leave a residual that grows with the condition number.
    solution = first @ (second @ b)
    solution = differentiated_as(solution, lambda: _pseudo_inverse(first, second, a, tolerance) @ b)
    residuals: Any = np.atleast_1d(squared_magnitude(b - a @ solution).sum(0))
    is_given = (rank == columns) & (rows > columns)
    real = part_type(dtype)
    return (
        solution.astype(dtype),
        residuals[broadcast_to(is_given, residuals.sizes)].astype(real),
        rank.astype(np.int32),
        values.astype(real),
    )


@implements(np.linalg.matrix_rank)
def _rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if (x := array_of(A)).ndim < 2:
        return x.any().astype(int).item()
    values = _svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(-1, initial=0) * rtol
    return unboxed((values > array_of(tol)[..., None]).sum(-1))
