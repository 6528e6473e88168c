"""What the installed NumPy does, where its releases differ. Each fact is found by trying it."""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import isfunction, signature
from typing import Any

import numpy as np

_WHOLE, _EDGES = np.zeros(2, int), [0, 1, 2]

COUNTS_IN_PYTHON_INTS = not hasattr(np.count_nonzero(_WHOLE), "dtype")
ROUND_RETURNS_ITS_INTEGERS = np.round(_WHOLE) is _WHOLE
UNWRAP_PUTS_ITS_AXIS_LAST = np.unwrap(np.zeros((2, 2)), axis=0).flags.f_contiguous


@cache
def histogram2d_shares_edges() -> bool:
    _, first, second = np.histogram2d(_WHOLE, _WHOLE, _EDGES)
    return first is second


def if_installed(name: str) -> list[Any]:
    """A function that only some releases have, for `implements`."""
    return [getattr(np, name)] if hasattr(np, name) else []


_signature = cache(signature)


def require_fit(original: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
    """Canela's function may know options that the installed one does not."""
    # The signatures of native functions are only documentation.
    if not isfunction(getattr(original, "_implementation", None)):
        return
    try:
        _signature(original).bind(*arguments, **options)
    except TypeError:
        takes = f"{original.__name__}{_signature(original)}"
        raise TypeError(f"the arguments do not fit {takes} of NumPy {np.__version__}") from None
