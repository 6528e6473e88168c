"""The derivatives of the most used of SciPy's special functions, for real arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def _by_beta(special: Any, factor: Any, a: Any, b: Any) -> list[Any]:
    return [factor * (special.psi(x) - special.psi(a + b)) for x in (a, b)]


def _over(y: Any, x: Any) -> Any:
    """For the Bessel functions of order 1, which start as `x / 2`."""
    return np.where(x == 0, 0.5, y / np.where(x == 0, 1, x))


def _trigamma(special: Any, x: Any) -> Any:
    """Hurwitz's function takes only positive arguments, so the others are reflected."""
    positive = special._ufuncs._zeta(2.0, np.where(x > 0, x, 1 - x))
    return np.where(x > 0, positive, (math.pi / np.sin(math.pi * x)) ** 2 - positive)


SLOPES: dict[str, Callable[..., Sequence[Any]]] = {
    "gammaln": lambda special, y, x: [special.psi(x)],
    "loggamma": lambda special, y, x: [special.psi(x)],
    "gamma": lambda special, y, x: [y * special.psi(x)],
    "psi": lambda special, y, x: [_trigamma(special, x)],
    "betaln": lambda special, y, a, b: _by_beta(special, 1, a, b),
    "beta": _by_beta,
    "erfinv": lambda special, y, x: [_ROOT_PI / 2 * np.exp(y * y)],
    "erfcinv": lambda special, y, x: [-_ROOT_PI / 2 * np.exp(y * y)],
    "erfcx": lambda special, y, x: [2 * x * y - 2 / _ROOT_PI],
    "dawsn": lambda special, y, x: [1 - 2 * x * y],
    "ndtri": lambda special, y, x: [_ROOT_TAU * np.exp(y * y / 2)],
    "log_ndtr": lambda special, y, x: [2 / _ROOT_TAU / special.erfcx(-x / math.sqrt(2))],
    "entr": lambda special, y, x: [-1 - np.log(x)],
    "j0": lambda special, y, x: [-special.j1(x)],
    "j1": lambda special, y, x: [special.j0(x) - _over(y, x)],
    "i0": lambda special, y, x: [special.i1(x)],
    "i1": lambda special, y, x: [special.i0(x) - _over(y, x)],
    "i0e": lambda special, y, x: [special.i1e(x) - np.sign(x) * y],
    "i1e": lambda special, y, x: [special.i0e(x) - _over(y, x) - np.sign(x) * y],
}
"""From `scipy.special`, the value and the arguments, to the slope by each argument."""
