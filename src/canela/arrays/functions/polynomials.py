"""Polynomials as arrays of coefficients, the highest power first."""

from functools import partial
from typing import Any

import numpy as np
from numpy.exceptions import RankWarning

from canela.arrays import folding
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.parameters import array_of
from canela.arrays.functions.ranges import arange
from canela.arrays.functions.singular import least_squares
from canela.arrays.registry import implements
from canela.graph import ops


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = array_of(x)
    result = np.zeros_like(x)
    for coefficient in array_of(p):
        result = result * x + coefficient
    return result


def _combined(ufunc: np.ufunc, a1: Any, a2: Any) -> Any:
    operands = np.atleast_1d(array_of(a1), array_of(a2))
    length = max(x.shape[0] for x in operands)
    return ufunc(*(np.concatenate([zeros(length - x.shape[0], x.dtype), x]) for x in operands))


implements(np.polyadd)(partial(_combined, np.add))
implements(np.polysub)(partial(_combined, np.subtract))


def _trimmed(x: Any) -> Any:
    """Leading zeros are dropped, but a polynomial keeps at least one coefficient."""
    last = np.append(zeros(1, x.dtype), x)[-1:]
    return np.append(np.trim_zeros(x[:-1], "f"), last)


@implements(np.polymul)
def _product(a1: Any, a2: Any) -> Any:
    factors = np.atleast_1d(array_of(a1), array_of(a2))
    return np.convolve(*map(_trimmed, factors))


@implements(np.polyder)
def _derivative(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    x = array_of(p)
    for _ in range(m):
        x = x[:-1] * arange(x.shape[0] - 1, 0, -1)
    return x


@implements(np.polyfit)
def _fit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = array_of(x) + 0.0, array_of(y) + 0.0
    if cov:
        raise folding.not_compiled("np.polyfit with cov=")
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2):
        raise TypeError("expected 1D vector for x, and 1D or 2D array for y")
    ops.require_at_least(x.sizes[0], 1, "expected non-empty vector for x", TypeError)
    ops.require_same(x.sizes[0], y.sizes[0], "expected x and y to have same length", TypeError)
    rcond = x.shape[0] * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        w = array_of(w) + 0.0
        powers, y = (powers * w[:, None]).astype(powers.dtype), (y.T * w).T.astype(y.dtype)
    scale = np.sqrt((powers * powers).sum(0))
    scaled, *details = least_squares(powers / scale, y, rcond)
    if not full:
        is_determined = details[1] == int(deg) + 1
        ops.check(is_determined.node, RankWarning, "Polyfit may be poorly conditioned".format)
    coefficients = (scaled.T / scale).T
    return (coefficients, *details, rcond) if full else coefficients
