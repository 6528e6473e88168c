"""SciPy's functions that are not ufuncs. SciPy is never imported for them."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.derivatives import differentiated_as, held_constant
from canela.arrays.functions import lapack
from canela.arrays.functions.elimination import substituted
from canela.arrays.functions.empties import answer_for_blanks, is_blank
from canela.arrays.functions.parameters import array_of, axes_of, operand_of, require, unboxed
from canela.arrays.operators import reals
from canela.arrays.registry import implements_scipy
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import result_type
from canela.types.dtypes import FLOAT32, FLOAT64


def _softmax(x: Any, axis: Any = None) -> Any:
    x = array_of(x)
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = array_of(x)
    top = x.max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """The largest terms are kept apart from the rest, for `log1p` (Blanchard et al., 2021)."""
    dtype = result_type(operand_of(a), 0.0 if b is None else operand_of(b), 0.0)
    if dtype.kind == "c":
        raise folding.not_compiled("scipy.special.logsumexp of complex numbers")
    x, scale = np.broadcast_arrays(array_of(a, dtype), array_of(1 if b is None else b, dtype))
    if is_blank(x):
        options = {"axis": axis, "keepdims": keepdims, "return_sign": return_sign}
        return answer_for_blanks(sys.modules["scipy.special"].logsumexp, x, **options)
    given, scale = np.atleast_1d(x, scale)
    axes = axes_of(axis, given.ndim)
    x = given if b is None else np.where(scale == 0, -np.inf, given)
    top = x.max(axes, keepdims=True, initial=-np.inf)
    terms = np.exp(x - top) if b is None else scale * np.exp(x - top)
    lead = np.where(x == top, scale, 0).sum(axes, keepdims=True)
    rest = np.where(x == top, 0, terms).sum(axes, keepdims=True)
    ratio = np.where(rest == 0, 0, rest / lead)
    result = np.log1p(np.where(ratio < -1, -ratio - 2, ratio)) + np.log(abs(lead)) + top
    sign = np.sign(ratio + 1) * np.sign(lead)
    if b is not None:  # The largest terms may cancel, or be infinite.
        plain = (array_of(b, dtype) * np.exp(array_of(a, dtype)) + np.zeros_like(x)).sum(
            axes, keepdims=True
        )
        sign = np.where(np.isfinite(result), sign, np.sign(plain))
        result = np.where(np.isfinite(result), result, np.log(abs(plain)))
    elif return_sign:
        sign = np.where(top == -np.inf, 0, sign)
    result = differentiated_as(result, lambda: _shifted_logsumexp(given, scale, top, axes))
    result = result if return_sign or b is None else np.where(sign < 0, np.nan, result)
    sign = np.where(array_of(x.size) == 0, -1, sign)
    result, sign = (unboxed(y if keepdims else y.squeeze(axes)) for y in (result, sign))
    return (result, sign) if return_sign else result


def _shifted_logsumexp(x: Any, scale: Any, top: Any, axes: tuple[int, ...]) -> Any:
    shift = held_constant(np.where(np.isfinite(top), top, 0))
    powers = np.exp(x - shift)
    terms = np.where((scale == 0) & ~np.isfinite(powers), 0, scale * powers)
    return np.log(abs(terms.sum(axes, keepdims=True))) + shift


def _normal(function: Callable[[Any, Any], Any], x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    x, loc, scale = map(array_of, (x, loc, scale))
    standard = ((x - loc) / scale).astype(FLOAT64)
    return unboxed(np.where(scale > 0, function(standard, scale), np.nan))


def _density(z: Any, scale: Any) -> Any:
    return np.exp(-(z**2) / 2) / math.sqrt(math.tau) / scale


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = array_of(a), array_of(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        options = trans, lower, unit_diagonal, False, check_finite
        return lapack.call(sys.modules["scipy.linalg"].solve_triangular, a, b, *options)
    for x in (a, b) if check_finite else ():
        require(np.isfinite(x), "array must not contain infs or NaNs")
    if not unit_diagonal:
        require(a.diagonal() != 0, "singular matrix", np.linalg.LinAlgError)
    if turns := {"N": 0, "T": 1, "C": 2}.get(trans, trans):
        a, lower = a.T if turns == 1 else a.T.conj(), not lower
    dtype = result_type(a, b, FLOAT32)
    sides = (b if b.ndim == 2 else b[:, None]).astype(dtype)
    x = substituted(a.astype(dtype), sides, not lower, bool(unit_diagonal))
    return (x if b.ndim == 2 else x[:, 0]).copy("F")


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "scipy.special.softmax": _softmax,
    "scipy.special.log_softmax": _log_softmax,
    "scipy.special.logsumexp": _logsumexp,
    "scipy.linalg.solve_triangular": _solve_triangular,
    "scipy.stats.norm.cdf": partial(_normal, lambda z, _: fresh(reals.normal_cdf(z.node))),
    "scipy.stats.norm.sf": partial(_normal, lambda z, _: fresh(reals.normal_cdf(-z.node))),
    "scipy.stats.norm.pdf": partial(_normal, _density),
}
for _path, _function in _FUNCTIONS.items():
    implements_scipy(_path, _function)
