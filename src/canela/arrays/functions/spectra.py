"""Pullbacks of decompositions, such as a thin `u @ diag(s) @ v.H`, and of a pseudo-inverse.

After Townsend, "Differentiating the singular value decomposition" (2016), and Golub and Pereyra
(1973); Giles, "An extended collection of matrix derivative results" (2008) for eigenvectors; and
Roberts and Roberts (2020) for QR.

Singular vectors have no derivative where values are equal, so a second derivative is NaN.
"""

from typing import Any

import numpy as np

from canela.arrays.functions.elimination import hermitian, substituted
from canela.arrays.functions.matrices import eye

_NOISE = 1e-13
"""A singular value below this share of the largest is the rounding error of a zero."""


def _adjoint(x: Any) -> Any:
    return x.mT.conj()


def through_values(cotangent: Any, u: Any, s: Any, v: Any) -> Any:
    return (u * cotangent[..., None, :]) @ _adjoint(v)


def through_left(cotangent: Any, u: Any, s: Any, v: Any) -> Any:
    """The right vectors take the same rule, on the adjoint. Each takes half of a pair's phase."""
    inner, columns, rows = _adjoint(u) @ cotangent, s[..., None, :], s[..., None]
    diagonal = eye(s.shape[-1], dtype=bool)
    inverse = np.where(columns > _NOISE * columns[..., :1], 1 / columns, 0)
    weights = np.where(diagonal, 0.25 * inverse, columns / ((columns - rows) * (columns + rows)))
    result = u @ ((inner - _adjoint(inner)) * weights)
    return (result + (cotangent - u @ inner) * inverse) @ _adjoint(v)


def through_right(cotangent: Any, u: Any, s: Any, v: Any) -> Any:
    return _adjoint(through_left(cotangent, v, s, u))


def through_inverse(cotangent: Any, a: Any, inverse: Any) -> Any:
    """Among matrices of the same rank."""
    turned, given = _adjoint(inverse), _adjoint(cotangent)
    tall, wide = given @ inverse @ turned, turned @ inverse @ given
    return (tall - a @ inverse @ tall) + (wide - wide @ inverse @ a) - turned @ cotangent @ turned


def through_cutoff(cotangent: Any, u: Any, s: Any, v: Any, counts: Any) -> Any:
    """What `through_inverse` lacks where a value that does not count is not zero."""
    columns, rows = s[..., None, :], s[..., None]
    large, small = np.maximum(rows, columns), np.minimum(rows, columns)
    straddles = (counts[..., None] != counts[..., None, :]) & (small > _NOISE * rows[..., :1, :])
    inner = _adjoint(v) @ cotangent @ u
    terms = (large * inner + small * _adjoint(inner)) * small / large**2 / (large**2 - small**2)
    extra = u @ np.where(straddles, terms, 0) @ _adjoint(v)
    return np.where(straddles.any((-2, -1), keepdims=True), extra, 0)


def _over_gaps(inner: Any, values: Any) -> Any:
    """Each element over the gap between its two eigenvalues, where zero over zero is zero."""
    gaps = (values[..., None, :] - values[..., None]).conj()
    is_idle = eye(values.shape[-1], dtype=bool) | ((gaps == 0) & (inner == 0))
    return np.where(is_idle, 0, inner / np.where(is_idle, 1, gaps))


def through_hermitian_values(cotangent: Any, values: Any, vectors: Any) -> Any:
    return (vectors * cotangent[..., None, :]) @ _adjoint(vectors)


def through_hermitian_vectors(cotangent: Any, values: Any, vectors: Any) -> Any:
    inner = _adjoint(vectors) @ cotangent
    return vectors @ _over_gaps((inner - _adjoint(inner)) / 2, values) @ _adjoint(vectors)


def through_eigenvalues(cotangent: Any, values: Any, vectors: Any) -> Any:
    return np.linalg.solve(_adjoint(vectors), cotangent[..., None] * _adjoint(vectors))


def through_eigenvectors(cotangent: Any, values: Any, vectors: Any) -> Any:
    """They have unit length. Their phases are taken not to matter."""
    inner = _adjoint(vectors) @ cotangent
    inner = inner - _adjoint(vectors) @ (vectors * np.linalg.diagonal(inner).real[..., None, :])
    return np.linalg.solve(_adjoint(vectors), _over_gaps(inner, values) @ _adjoint(vectors))


def through_qr(by_q: Any, by_r: Any, q: Any, r: Any) -> Any:
    """Of a reduced decomposition, whose first square of `r` has an inverse."""
    count = r.shape[-2]
    square, rest = r[..., :count], r[..., count:]
    by_square, by_rest = np.triu(by_r[..., :count]), by_r[..., count:]
    by_q = by_q + q @ rest @ _adjoint(by_rest)
    inner = hermitian(square @ _adjoint(by_square) - _adjoint(by_q) @ q)
    sides = _adjoint(by_q + q @ inner).astype(r.dtype)
    first = _adjoint(substituted(square, sides, upper=True, unit=False))
    return np.concatenate([first, q @ by_rest], -1)
