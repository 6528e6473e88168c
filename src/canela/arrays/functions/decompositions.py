"""`eigh`, `eig` and `qr`, which LAPACK computes, and their derivatives.

A pullback calls the same function again, so that the vectors have the same signs. The graph makes
equal calls only once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.calls import calling
from canela.arrays.derivatives import differentiated_as, held_constant, with_pullback
from canela.arrays.functions import jacobi, lapack, spectra
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.elimination import answer_type, hermitian, matrices, square_matrices
from canela.arrays.functions.matrices import eye
from canela.arrays.functions.parameters import batched
from canela.arrays.functions.singular import singular_values
from canela.arrays.registry import implements
from canela.arrays.values.storage import part_type
from canela.graph import builder
from canela.graph.library import derivatives


def _ruled(rule: Callable[..., Any], decompose: Callable[[Any], Any], factor: Any, x: Any) -> Any:
    def pullback(cotangent: Any, x: Any) -> tuple[Any]:
        gradient = rule(cotangent, *decompose(x))
        return (gradient if x.dtype.kind == "c" else gradient.real,)

    return with_pullback(factor, [x], pullback)


def hermitian_pairs(decompose: Callable[[Any], Any], x: Any, lower: bool) -> Any:
    """`decompose(x)`, which reads one triangle and gives all eigenvalues and eigenvectors."""
    pairs = decompose(x)
    if not derivatives.is_wanted():
        return pairs
    whole = hermitian(x.astype(pairs[1].dtype), lower)
    again = partial(hermitian_pairs, decompose, lower=lower)
    rules = spectra.through_hermitian_values, spectra.through_hermitian_vectors
    ruled = (_ruled(rule, again, part, whole) for rule, part in zip(rules, pairs, strict=True))
    return tuple.__new__(type(pairs), ruled)


def _is_lower(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return triangle.upper() == "L"


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    lower = _is_lower(UPLO)
    decompose = partial(lapack.call, np.linalg.eigh, UPLO=UPLO)
    return hermitian_pairs(decompose, square_matrices(a), lower)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    lower, dtype = _is_lower(UPLO), answer_type(a := square_matrices(a))
    if lapack.is_slower("eigenvalues", a):
        values = jacobi.eigenvalues(hermitian(a.astype(dtype), lower))
        values = batched(values.astype(part_type(dtype), "C"), (a, 2))
    else:
        values = lapack.call(np.linalg.eigvalsh, a, UPLO)
    if not derivatives.is_wanted():
        return values
    whole = hermitian(a.astype(dtype), lower)
    if calling.is_possible():
        return _ruled(spectra.through_hermitian_values, eigh, values, whole)
    return differentiated_as(values, lambda: _shifted_eigenvalues(whole))


def _shifted_eigenvalues(x: Any) -> Any:
    """Shifted until it is positive definite, a matrix's eigenvalues are its singular values."""
    bound = held_constant(abs(x).sum(-1).max(-1, keepdims=True, initial=0))
    shift = 2 * bound + (bound == 0)
    return singular_values(x + shift[..., None] * eye(x.shape[-1]))[..., ::-1] - shift


def _general_pairs(x: Any) -> tuple[Any, Any]:
    """As complex arrays, and whether NumPy gives real ones."""
    pairs, is_real = lapack.call_as_complex(np.linalg.eig, 0, x)
    rules = spectra.through_eigenvalues, spectra.through_eigenvectors
    ruled = map(partial(_with_general_rule, x), rules, pairs)
    return type(pairs)(*ruled), is_real


def _with_general_rule(x: Any, rule: Callable[..., Any], factor: Any) -> Any:
    return _ruled(rule, lambda x: _general_pairs(x)[0], factor, x.astype(answer_type(x)))


@implements(np.linalg.eig)
def _eig(a: Any) -> Any:
    pairs, is_real = _general_pairs(a := square_matrices(a))
    return pairs if a.dtype.kind == "c" else lapack.narrowed(pairs, is_real)


@implements(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    a = square_matrices(a)
    if derivatives.is_wanted():  # Only one call is sure to give the values in the vectors' order.
        (values, _), is_real = _general_pairs(a)
    else:
        values, is_real = lapack.call_as_complex(np.linalg.eigvals, 0, a)
    return values if a.dtype.kind == "c" else lapack.narrowed(values, is_real)


def reduced_qr(decompose: Callable[[Any], Any], x: Any) -> Any:
    """`decompose(x)`, which gives the reduced `q` and `r`."""
    factors = decompose(x)

    def by_q(cotangent: Any, q: Any, r: Any) -> Any:
        return spectra.through_qr(cotangent, zeros(r.sizes, r.dtype), q, r)

    def by_r(cotangent: Any, q: Any, r: Any) -> Any:
        return spectra.through_qr(zeros(q.sizes, q.dtype), cotangent, q, r)

    again, x = partial(reduced_qr, decompose), x.astype(factors[0].dtype)
    ruled = (_ruled(rule, again, part, x) for rule, part in zip((by_q, by_r), factors, strict=True))
    return tuple.__new__(type(factors), ruled)


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    x, reduced = matrices(a), partial(lapack.call, np.linalg.qr)
    if derivatives.is_wanted():
        if mode == "r":
            return reduced_qr(reduced, x)[1]
        if mode == "reduced" or (mode == "complete" and builder.at_least(*x.sizes[:-3:-1])):
            return reduced_qr(reduced, x)
    return lapack.call(np.linalg.qr, x, mode)
