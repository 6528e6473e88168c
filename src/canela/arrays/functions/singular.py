"""The singular value decomposition, and what follows: least squares, pseudo-inverses and ranks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.calls import calling
from canela.arrays.derivatives import differentiated_as, with_pullback
from canela.arrays.functions import jacobi, lapack, spectra
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.elimination import answer_type, hermitian, matrices, square_matrices
from canela.arrays.functions.parameters import ABSENT, array_of, batched, unboxed
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.reductions import squared_magnitude
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values.operands import result_type
from canela.arrays.values.storage import part_type
from canela.graph import builder, ops
from canela.graph.library import derivatives
from canela.types.dtypes import FLOAT64

_EPSILON = float(np.finfo(FLOAT64).eps)
_whole = hermitian
"""For the functions that have an option of that name."""


def _is_wide(x: Any) -> bool:
    return not builder.at_least(x.sizes[-2], x.sizes[-1])


def _uses_rotations(x: Any) -> bool:
    return lapack.is_slower("singular values", x)


def _decomposed(x: Any) -> tuple[Any, Any, Any]:
    """As `jacobi.decomposed`, with the vectors."""
    if _uses_rotations(x):
        return jacobi.decomposed(x, with_vectors=True)
    u, s, vh = lapack.call(np.linalg.svd, x.astype(result_type(x, FLOAT64)), False)
    return s, u.mT, vh.conj()


def _descending(values: Any, x: Any) -> Any:
    return _ruled(spectra.through_values, np.sort(values)[..., ::-1][..., : min(x.shape[-2:])], x)


def _ruled(rule: Callable[..., Any], factor: Any, x: Any) -> Any:
    def pullback(cotangent: Any, x: Any) -> tuple[Any]:
        return (rule(cotangent, *_factors(x)),)

    return with_pullback(factor, [x], pullback)


def _factors(x: Any) -> tuple[Any, Any, Any]:
    """The thin decomposition `u, s, v`, for derivatives."""
    if not _uses_rotations(x):
        u, s, vh = _svd(x.astype(result_type(x, FLOAT64)), full_matrices=False)
        return u, s, vh.mT.conj()
    if _is_wide(x):
        v, s, u = _factors(x.mT)
        return u.conj(), s, v.conj()
    values, *vectors = jacobi.decomposed(x, with_vectors=True)
    is_padding = (vectors[1] == 0).all(-1)
    order = np.argsort(np.where(is_padding, 1, -values), stable=True)[..., : int(x.shape[-1])]
    u, v = (np.take_along_axis(rows, order[..., None], -2).mT for rows in vectors)
    rules = spectra.through_left, spectra.through_values, spectra.through_right
    u, s, v = map(partial(_ruled, x=x), rules, (u, np.take_along_axis(values, order, -1), v))
    return u, s, v


def with_vectors(decompose: Callable[[Any], Any], x: Any) -> Any:
    """`decompose(x)`, which gives `u, s, vh`. Vectors beyond the thin ones have a slope of NaN."""
    factors = decompose(x)

    def pullback(position: int, cotangent: Any, x: Any) -> tuple[Any]:
        u, s, vh = with_vectors(decompose, x)
        count = s.shape[-1]
        thin = u[..., :count], s, vh[..., :count, :].mT.conj()
        if position == 1:
            return (spectra.through_values(cotangent, *thin),)
        rule = spectra.through_right if position else spectra.through_left
        columns = cotangent.mT.conj() if position else cotangent
        is_arbitrary = (columns[..., count:] != 0).any((-2, -1), keepdims=True)
        return (np.where(is_arbitrary, np.nan, rule(columns[..., :count], *thin)),)

    given = [x.astype(factors[0].dtype)]
    ruled = (with_pullback(part, given, partial(pullback, k)) for k, part in enumerate(factors))
    return tuple.__new__(type(factors), ruled)


@implements(np.linalg.svdvals)
def singular_values(x: Any, /) -> Any:
    dtype = part_type(answer_type(x := matrices(x)))
    if not _uses_rotations(x):
        return _ruled(spectra.through_values, lapack.call(np.linalg.svdvals, x), x)
    values, *_ = jacobi.decomposed(x.mT if _is_wide(x) else x, with_vectors=False)
    return batched(_descending(values, x).astype(dtype, "C"), (x, 2))


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = square_matrices(a) if hermitian else matrices(a)
    if compute_uv:
        options: dict[str, Any] = {"full_matrices": full_matrices, "hermitian": hermitian}
        decompose = partial(lapack.call, np.linalg.svd, **options)
        return with_vectors(decompose, _whole(x) if hermitian and derivatives.is_wanted() else x)
    if not hermitian:
        return singular_values(x)
    if calling.is_possible():
        return np.sort(abs(np.linalg.eigvalsh(x)))[..., ::-1]
    return singular_values(_whole(x))


def _inverse_factors(x: Any, tolerance: Any) -> tuple[Any, Any, Any, Any]:
    """Two matrices whose product is the pseudo-inverse, the singular values and the rank."""
    is_wide = _uses_rotations(x) and _is_wide(x)
    values, left, right = _decomposed(x.mT if is_wide else x)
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

    def composed() -> Any:
        whole = _whole(x) if hermitian else x
        first, second, *_ = _inverse_factors(whole, tolerance)
        return batched(_pseudo_inverse(first, second, whole, tolerance).astype(dtype, "C"), (x, 2))

    if _uses_rotations(x):
        return composed()
    given = square_matrices(x) if hermitian else x
    return differentiated_as(lapack.call(np.linalg.pinv, given, tolerance, hermitian), composed)


@implements(np.linalg.lstsq)
def least_squares(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = array_of(a), array_of(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("lstsq needs a matrix, and a vector or a matrix")
    ops.require_same(a.sizes[0], b.sizes[0], "Incompatible dimensions", np.linalg.LinAlgError)
    if not (derivatives.is_wanted() or _uses_rotations(a)):
        results: tuple[Any, ...] = lapack.call(np.linalg.lstsq, a, b, rcond, unsized=[(1, 0)])
        return results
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
