"""Calls NumPy with tagged scalars, and drops each tag that makes no difference to the call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from canela.arrays.values import tagged
from canela.arrays.values.array import TracedArray, TracedScalar, fresh, scalar
from canela.arrays.values.context import locate
from canela.arrays.values.numbers import weakened
from canela.arrays.values.tagged import Tagged
from canela.arrays.values.traced import ARITHMETIC, COMPARISONS
from canela.errors import CanelaError
from canela.graph import builder, ops
from canela.graph.builder import Builder

_IN_PLACE = {getattr(operator, f"__i{name}__") for name in ARITHMETIC if name != "divmod"}
_COMPARING = {*COMPARISONS.values(), *(getattr(operator, name) for name in COMPARISONS)}
"""Their results have one type, but the type of their operands decides the answer."""
_Replace = Callable[[Tagged], Any]
_FORMS: tuple[_Replace, ...] = (
    lambda value: weakened(value.parts),
    Tagged.promoted,
    lambda value: scalar(value.parts),
    lambda value: value.alternatives[0],
)
"""The ways to stand for a tagged scalar with one of a single type."""


def found_in(value: Any) -> list[Tagged]:
    found: dict[int, Tagged] = {}
    _replaced(value, lambda each: found.setdefault(id(each), each))
    return list(found.values())


def _replaced(value: Any, replace: _Replace) -> Any:
    if isinstance(value, Tagged):
        return replace(value)
    if type(value) is slice:
        return slice(*_replaced((value.start, value.stop, value.step), replace))
    if type(value) is dict:
        return {key: _replaced(each, replace) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, replace) for each in value)
    return value


def call(
    function: Callable[..., Any], original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`function` is what runs, while tracing, for the `original` that the user called."""
    locate()
    is_array = bool(args) and isinstance(args[0], TracedArray)
    if original is operator.setitem and is_array and isinstance(args[2], Tagged):
        args = (*args[:2], tagged.for_each_type(partial(_stored, args[0].dtype), args[2]))
    elif original in _IN_PLACE and is_array and not isinstance(args[0], TracedScalar):
        target = args[0]
        target[...] = tagged.for_each_type(lambda x: function(target.copy("K"), x), args[1])
        return target
    elif _is_arithmetic(original, args) and not found_in(kwargs) and "out" not in kwargs:
        return tagged.for_each_type(partial(function, **kwargs), *args)

    def run(replace: _Replace) -> Any:
        return function(*_replaced(args, replace), **_replaced(kwargs, replace))

    return run(_form(run, found_in((args, kwargs))))


def _is_arithmetic(original: Any, args: tuple[Any, ...]) -> bool:
    """Whether it compares, or makes scalars of scalars and takes none of them for a size."""
    if not all(map(tagged.is_scalar, args)):
        return len(args) == 2 and original in _COMPARING
    if isinstance(original, np.ufunc | type) or original in (np.clip, np.round, np.where):
        return True
    return getattr(original, "__module__", "") in ("builtins", "_operator", "math", "cmath")


def _stored(dtype: Any, value: Any) -> Any:
    cell = fresh(scalar(ops.constant(0.0)).astype(dtype).parts)
    cell[()] = value
    return cell[()]


def _trial(run: Callable[[_Replace], Any], replace: _Replace) -> Any:
    """The signature of the result, or the type of the error. The nodes are thrown away."""
    try:
        with Builder(parent=builder.current()):
            return tagged.signature(run(replace))
    except (CanelaError, ArithmeticError, TypeError, ValueError, IndexError) as error:
        return type(error)


def _form(run: Callable[[_Replace], Any], values: Sequence[Tagged]) -> _Replace:
    """A form that gives the likely result. The combinations of types that do not become rare."""
    if not values:
        return _FORMS[0]
    kinds = {tuple(map(tagged.apparent_type, x.alternatives)) for x in values}
    if len(kinds) > 1:
        for value in values:
            tagged.expect(value.is_of(0))
        return _FORMS[-1]
    uniform = [
        _trial(run, lambda x, k=k: x.alternatives[k])  # type: ignore[misc]
        for k in range(len(values[0].alternatives))
    ]
    likely = uniform[0]
    if len(values) > 1:
        likely = _trial(run, lambda x: x.alternatives[x is not values[0]])
    for position in (k for k, found in enumerate(uniform) if found != likely):
        chosen = [value.is_of(position) for value in values]
        tagged.expect(~reduce(operator.and_ if position < 2 else operator.or_, chosen))
    for form in _FORMS[:-1]:
        if _trial(run, form) == likely:
            return form
    for value in values:
        tagged.expect(value.is_of(0))
    return _FORMS[-1]
