"""Calls on arrays with no elements, for which NumPy and SciPy have many rules of their own."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.operands import as_traced, is_weak, weak_type
from canela.errors import RareOutcomeError
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.sizes import Size


def _blank(value: Any) -> Any:
    if is_weak(value):
        return weak_type(value)(0)
    x: TracedArray = as_traced(value)
    blank = np.zeros(tuple(map(builder.specialise, x.sizes)), x.declared_dtype)
    return blank[()] if isinstance(x, TracedScalar) else blank


def is_blank(x: Any) -> bool:
    """Whether it has no elements, and its whole shape is known now."""
    known = all(builder.hint(size) is not None for size in x.sizes)
    return known and not all(builder.at_least(size, 1) for size in x.sizes)


def answer_for_blanks(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """The library's own result or error, where the operands' values cannot change it."""
    settings = {name: concrete(value) for name, value in options.items()}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = function(*map(_blank, operands), **settings)
    return tuple(map(as_traced, result)) if isinstance(result, tuple) else as_traced(result)


def require_elements(count: Size, function: str) -> None:
    """Leave a call to Python if an array turns out to be empty, and that changes a type or rank."""
    if not sizes.nonnegative(count - 1) and builder.hint(count) is None:
        message = f"{function} of an empty array has a result of another type or rank."
        ops.check(ops.size_value(count) > 0, RareOutcomeError, message.format)
