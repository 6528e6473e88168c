"""Pullbacks of a thin singular value decomposition `u @ diag(s) @ v.H`, and of a pseudo-inverse.

After Townsend, "Differentiating the singular value decomposition" (2016), and Golub and Pereyra
(1973). Singular vectors have no derivative where values are equal, so a second derivative is NaN.
"""

from typing import Any

import numpy as np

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
