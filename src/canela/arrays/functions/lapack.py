"""Calls LAPACK through NumPy's and SciPy's own functions, and knows where that does not pay."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.arrays.calls import calling, probing
from canela.arrays.calls.passing import leaves, mapped
from canela.arrays.values import context
from canela.arrays.values.evaluation import known
from canela.graph import builder

_LONGEST_SIDES = {"solve": 32, "cholesky": 1 << 30, "eigenvalues": 4, "singular values": 8}
"""Up to these, Canela's own kernels are the faster, on one matrix and on a batch."""


def is_slower(kind: str, x: Any) -> bool:
    """Whether to use Canela's own kernels on these matrices. The answer is guarded."""
    if not calling.is_possible() or x.ndim < 2:
        return True
    longest = _LONGEST_SIDES[kind]
    return all(builder.hint(n) is not None and builder.at_least(longest, n) for n in x.sizes[-2:])


def name_of(function: Callable[..., Any]) -> str:
    public = (part for part in function.__module__.split(".") if not part.startswith("_"))
    return ".".join([*public, function.__name__])


def call(
    function: Callable[..., Any],
    /,
    *args: Any,
    unsized: Collection[tuple[int, int]] = (),
    example: probing.Example = probing.well_conditioned,
    **kwargs: Any,
) -> Any:
    return probing.call(name_of(function), function, args, kwargs, unsized=unsized, example=example)


@dataclass(frozen=True, slots=True)
class _Widened:
    """A function whose results, from the `first` on, are real for some data and else complex."""

    function: Callable[..., Any]
    first: int

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, np.bool_]:
        results = self.function(*args, **kwargs)
        is_real = not any(map(np.iscomplexobj, leaves(results)[self.first :]))
        return mapped(_as_complex, results), np.bool_(is_real)


def _as_complex(x: Any) -> Any:
    return x.astype(np.result_type(x, np.complex64), copy=False) if np.ndim(x) else x


def call_as_complex(
    function: Callable[..., Any], first: int, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    """The results as complex arrays, and whether those from the `first` on were real."""
    results: tuple[Any, Any]
    results = probing.call(name_of(function), _Widened(function, first), args, kwargs)
    return results


def narrowed(results: Any, is_real: Any, first: int = 0) -> Any:
    """Undoes `call_as_complex`. The caller's code goes on once for each of the two types."""
    positions = iter(range(len(leaves(results))))
    real = mapped(lambda x: x.real.copy("K") if next(positions) >= first else x, results)
    return either(is_real, real, results)


def either(flag: Any, then: Any, otherwise: Any) -> Any:
    if (fixed := known(flag)) is not None or not calling.is_possible():
        return then if (flag if fixed is None else fixed) else otherwise
    return context.tracing().either(flag.node, then, otherwise)
