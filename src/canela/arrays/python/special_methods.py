"""What happens when Python itself wants a traced value: `if`, `range`, `float()`, `.item()`.

A special method must return the real thing, so it specialises. The builtins' substitutes need not,
and give traced numbers.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.calls import scalars
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar, scalar
from canela.arrays.values.evaluation import concrete, known
from canela.arrays.values.numbers import (
    TracedInt,
    TracedNumber,
    derive,
    from_formula,
    is_derivable,
    weakened,
)
from canela.arrays.values.operands import cast_parts
from canela.arrays.values.storage import COMPLEX128
from canela.arrays.values.tagged import apparent_type
from canela.arrays.values.traced import Traced
from canela.errors import TracingError
from canela.graph import ops
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64

_PER_ELEMENT = "Use np.where for a choice per element, or .any() or .all() for one truth value."
_BRANCH = "Test it in an ordinary function: in a generator or a handler, no branch is compiled."
_ASKERS = ("if", "elif", "match", "case", "and", "or", "not", "while", "assert")
_COUNT = "Use it to index arrays and lists of numbers, or as a bound of the range in a `for`."
_ARRAY = "Pass it only to NumPy functions that Canela compiles, or return it and go on outside."


class _AmbiguousTruthError(TracingError, ValueError):
    """NumPy raises ValueError here, and the cure is that for any other `if` on an array."""


@implements(method="__bool__")
def _truth(value: Any) -> bool:
    if type(value) is TracedInt and isinstance(decided := value != 0, bool):
        return decided
    if is_derivable(value):
        return derive(bool, value)
    if isinstance(value, TracedArray) and isinstance(value.size, int) and value.size != 1:
        problem = "`if` needs one truth value, and that of a whole array is ambiguous."
        raise _AmbiguousTruthError(problem, _PER_ELEMENT, context.here())
    return bool(concrete(value, _asker(), _BRANCH))


def _asker() -> str:
    """The statement that wants a truth value."""
    at = context.here()
    words = re.findall(r"\w+", at.text if at else "")
    return next((f"`{word}`" for word in words if word in _ASKERS), "a test of truth")


def _specialising(name: str, convert: Callable[..., Any], needer: str, *cure: str) -> None:
    implements(method=name)(lambda value, *rest: convert(concrete(value, needer, *cure), *rest))


_specialising("concrete", lambda value: value, "this")
_specialising("__int__", int, "int()")
_specialising("__float__", float, "float()")
_specialising("__complex__", complex, "complex()")
_specialising("__format__", format, "formatting")
_specialising("__str__", str, "str()")


@implements(method="__index__")
def _index(value: Any) -> int:
    if isinstance(value, TracedArray) and (value.ndim or not dtypes.is_integer(value.dtype)):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    if isinstance(value, TracedNumber) and not issubclass(value.kind, int):
        raise TypeError(f"{value.kind.__name__!r} object cannot be interpreted as an integer")
    return int(concrete(value, "a Python integer", _COUNT))


@implements(method="__hash__")
def _hash(value: Any) -> int:
    if not isinstance(value, TracedScalar | TracedNumber):
        raise TypeError("unhashable type: 'numpy.ndarray'")
    return hash(concrete(value, "a dict or set"))


@implements(method="__array__")
def _array(value: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(
        concrete(value, "a conversion to a plain ndarray", _ARRAY), dtype, copy=copy or None
    )


@implements(method="item")
def item(x: TracedArray, *position: Any) -> Any:
    if position:
        flat = len(position) == 1 and not isinstance(position[0], tuple)
        x = x.flat[position[0]] if flat else x[position[0] if len(position) == 1 else position]
    message = "can only convert an array of size 1 to a Python scalar"
    ops.require_same(sizes.product(x.sizes), 1, message)
    element = scalar([ops.view(part, (), (0,) * x.ndim) for part in x.parts])
    if (value := known(element)) is not None:
        return value.item()
    trace, parts = context.tracing(), element.parts
    if len(parts) == 1 and parts[0] in trace.scalars and x.dtype != BOOL:
        kind = int if dtypes.is_integer(x.dtype) else float
        return from_formula(trace.script.apply(kind, trace.scalars[parts[0]]))
    if x.dtype == dtypes.UINT64:
        ops.require_64_bits(ops.cast(parts[0], INT64) >= 0)
    return weakened(parts)


@implements(method="tolist")
def _tolist(x: TracedArray) -> Any:
    if (value := known(x)) is not None:
        return value.tolist()
    return [_tolist(row) for row in x] if x.ndim else item(x)


def _whole(value: Any) -> Any:
    """A float that has no fraction, as an int."""
    node = value.node
    ops.check(~ops.apply("isnan", node), ValueError, "cannot convert float NaN to integer".format)
    is_finite = ops.apply("isfinite", node)
    ops.check(is_finite, OverflowError, "cannot convert float infinity to integer".format)
    ops.require_64_bits((node >= -(2.0**63)) & (node < 2.0**63))
    return weakened((ops.cast(node, INT64),))


def as_number(kind: Any, value: Any) -> Any:
    """`int(value)`, `float(value)` or `complex(value)`."""
    if isinstance(value, TracedArray):
        if value.ndim:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        value = item(value.real if kind is not complex else value)
    if not isinstance(value, Traced):
        return kind(value)
    if isinstance(value, TracedNumber) and value.kind is kind:
        return value
    if is_derivable(value):
        return derive(kind, value)
    assert isinstance(value, TracedNumber | TracedArray)
    parts = value.parts
    if len(parts) == 2:
        raise TypeError(f"{kind.__name__}() argument must be a real number, not 'complex'")
    if kind is int and parts[0].dtype == FLOAT64:
        return _whole(value)
    return weakened(cast_parts(parts, {int: INT64, float: FLOAT64, complex: COMPLEX128}[kind]))


def _rounding(name: str, function: Callable[..., Any], ufunc: np.ufunc) -> None:
    @implements(method=name)
    def rounded(value: Any, digits: Any = None) -> Any:
        # `math.floor` and `math.ceil` take any number for a float, and the other two do not.
        if function in (round, math.trunc) and not hasattr(kind := apparent_type(value), name):
            raise TypeError(f"type {kind.__name__} doesn't define {name} method")
        if digits is not None and isinstance(value, TracedArray):
            return np.round(value, digits)
        if digits is not None:
            if is_derivable(value, digits):
                return derive(round, value, digits)
            kind = float if apparent_type(value) is float else int
            return scalars.in_python("round", round, kind, value, digits)
        number = item(value) if isinstance(value, TracedArray) else value
        if apparent_type(number) in (bool, int):
            return as_number(int, number)
        if not isinstance(number, Traced):
            return function(number)
        return derive(function, number) if is_derivable(number) else _whole(ufunc(number))


_rounding("__round__", round, np.rint)
_rounding("__trunc__", math.trunc, np.trunc)
_rounding("__floor__", math.floor, np.floor)
_rounding("__ceil__", math.ceil, np.ceil)
