"""Questions about shapes and types, which need no array's contents."""

from typing import Any

import numpy as np

from canela.arrays.functions.parameters import axes_of
from canela.arrays.registry import implements
from canela.arrays.values.array import Traced, TracedArray, TracedScalar
from canela.arrays.values.operands import as_traced, contains_traced, from_size, weak_type
from canela.types import sizes


@implements(np.shape)
def _shape(a: Any) -> Any:
    return as_traced(a).shape if contains_traced(a) else np.shape(a)


@implements(np.ndim)
def _ndim(a: Any) -> int:
    return len(_shape(a))


@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    if not contains_traced(a):
        return np.asarray(a).size if axis is None else _size(as_traced(a), axis)
    x = as_traced(a)
    return from_size(sizes.product(x.sizes[k] for k in axes_of(axis, x.ndim)))


def _stand_in(value: Any) -> Any:
    """Something untraced, of the same type and rank."""
    if isinstance(value, TracedScalar):
        return value.dtype.type(0)
    if isinstance(value, TracedArray):
        return np.zeros((1,) * value.ndim, value.declared_dtype)
    if isinstance(value, Traced):
        return weak_type(value)(0)
    return [*map(_stand_in, value)] if contains_traced(value) else value


def _by_type(function: Any) -> None:
    @implements(function)
    def answer(*arguments: Any, **options: Any) -> Any:
        settings = {name: _stand_in(value) for name, value in options.items()}
        return function(*map(_stand_in, arguments), **settings)


for _function in (
    np.result_type,
    np.can_cast,
    np.common_type,
    np.finfo,
    np.iinfo,
    np.iscomplexobj,
    np.isrealobj,
    np.isscalar,
    np.iterable,
):
    _by_type(_function)
