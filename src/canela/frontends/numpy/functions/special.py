"""The functions of `scipy.special` that are not ufuncs. SciPy is never imported for them."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.frontends.numpy import folding
from canela.frontends.numpy.conversion import result_type
from canela.frontends.numpy.functions.operands import array_of, axes_of, operand_of, unboxed
from canela.frontends.numpy.registry import RULES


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
    x, scale = np.atleast_1d(x, scale)
    axes = axes_of(axis, x.ndim)
    x = x if b is None else np.where(scale == 0, -np.inf, x)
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
    result = result if return_sign or b is None else np.where(sign < 0, np.nan, result)
    result, sign = (unboxed(y if keepdims else y.squeeze(axes)) for y in (result, sign))
    return (result, sign) if return_sign else result


SPECIAL: dict[str, Callable[..., Any]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
}


def _substitute(original: Any) -> Callable[..., Any] | None:
    module = sys.modules.get("scipy.special")
    return next(
        (own for name, own in SPECIAL.items() if getattr(module, name, ...) is original), None
    )


RULES.append(_substitute)
