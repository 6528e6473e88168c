"""What the installed NumPy does, where its releases differ. Each fact is found by trying it."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, signature
from typing import Any

import numpy as np

_WHOLE, _EDGES = np.zeros(2, int), [0, 1, 2]

COUNTS_IN_PYTHON_INTS = type(np.count_nonzero(_WHOLE)) is int
ROUND_RETURNS_ITS_INTEGERS = np.round(_WHOLE) is _WHOLE
UNWRAP_PUTS_ITS_AXIS_LAST = np.unwrap(np.zeros((2, 2)), axis=0).flags.f_contiguous


@cache
def histogram2d_shares_edges() -> bool:
    _, first, second = np.histogram2d(_WHOLE, _WHOLE, _EDGES)
    return first is second


def if_installed(name: str) -> list[Any]:
    """A function that only some releases have, for `implements`."""
    return [getattr(np, name)] if hasattr(np, name) else []


@cache
def keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    """Those that a function takes; None if it takes any, or does not say."""
    try:
        parameters = signature(function).parameters
    except (TypeError, ValueError):
        return None
    if any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values()):
        return None
    return frozenset(n for n, p in parameters.items() if p.kind is not Parameter.POSITIONAL_ONLY)
