"""Builtins, `math`, ufuncs and NumPy's scalar types, as they must behave while tracing."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.calls import scalars
from canela.arrays.python import special_methods
from canela.arrays.registry import METHODS, RULES
from canela.arrays.values import tagged
from canela.arrays.values.array import TracedArray, TracedScalar, scalar
from canela.arrays.values.context import locate, unsupported
from canela.arrays.values.evaluation import concrete, is_evaluable
from canela.arrays.values.numbers import derive, from_size, is_derivable, weakened
from canela.arrays.values.operands import (
    as_traced,
    checked_dtype,
    contains_traced,
    is_sequence,
    parts_as,
)
from canela.arrays.values.traced import Traced
from canela.graph import ops
from canela.types.dtypes import BOOL

_Call = Callable[..., Any]

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc"
_INTRINSICS = {name: name for name in (*_SAME_NAME.split(), "hypot", "copysign", "fmod")}
_INTRINSICS |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_INTRINSICS |= {"atan2": "arctan2", "fabs": "absolute", "pow": "power"}
_PREDICATES = ("isnan", "isinf", "isfinite")
_IN_PYTHON = ("remainder", "nextafter", "ulp", "fma")
_POLES = ("log", "log2", "log10", "log1p", "atanh")
"""`math` calls an infinite result of these a domain error, and of the others an overflow."""


def _len(value: Any) -> Any:
    return (
        from_size(value.sizes[0]) if isinstance(value, TracedArray) and value.ndim else len(value)
    )


def _number(kind: type, *arguments: Any, **options: Any) -> Any:
    if not contains_traced(arguments):
        return kind(*arguments, **options)
    locate()
    if kind is complex and len(arguments) == 2:
        real, imaginary = (special_methods.as_number(float, x) for x in arguments)
        if is_derivable(real, imaginary):
            return derive(complex, real, imaginary)
        return weakened(tuple(parts_as(x, np.dtype(float))[0] for x in (real, imaginary)))
    return special_methods.as_number(kind, *arguments, **options)


def _bool(value: Any = False) -> Any:
    """Of an array's element, it stays traced: it can still be returned, or given to `cond`."""
    if isinstance(value, Traced) and not getattr(value, "ndim", 0) and not is_evaluable(value):
        locate()
        return weakened(parts_as(value, BOOL))
    return bool(value)


def _extreme(builtin: _Call, beats: _Call, *arguments: Any, **options: Any) -> Any:
    """Of numbers read from arrays, the choice is made in the program."""
    values = list(arguments[0] if len(arguments) == 1 else arguments)
    if not values or all(map(is_evaluable, values)) or not all(map(tagged.is_scalar, values)):
        return builtin(values, **options)
    locate()
    best = values[0]
    for value in values[1:]:
        best = tagged.select(tagged.truth(tagged.for_each_type(beats, value, best)), value, best)
    return best


def _math_of_data(name: str, values: list[Any]) -> Any:
    nodes = [parts_as(value, np.dtype(float))[0] for value in values]
    if name in _PREDICATES:
        return weakened((ops.apply(name, *nodes),))
    is_in_c = name in scalars.IN_C
    result = scalars.in_c(name, *nodes) if is_in_c else ops.apply(_INTRINSICS[name], *nodes)
    undefined, infinite = ops.apply("isnan", result), ops.apply("isinf", result)
    for node in nodes:
        undefined = undefined & ~ops.apply("isnan", node)
        infinite = infinite & ops.apply("isfinite", node)
    if name in _POLES:
        undefined = undefined | infinite
    elif is_in_c:
        is_pole = (nodes[0] <= 0.0) & ops.apply("equal", nodes[0], ops.apply("floor", nodes[0]))
        undefined = undefined | (infinite & is_pole)
    elif name == "pow":
        undefined = undefined | (infinite & ops.apply("equal", nodes[0], 0))
    ops.check(~undefined, ValueError, "math domain error".format)
    ops.check(~infinite, OverflowError, "math range error".format)
    return weakened((result,))


def _math(function: _Call, *arguments: Any, **options: Any) -> Any:
    if options or not any(isinstance(x, Traced) for x in arguments):
        return function(*arguments, **options)
    locate()
    name = function.__name__
    values = [special_methods.item(x) if isinstance(x, TracedScalar) else x for x in arguments]
    values = [x.item() if isinstance(x, np.generic) else x for x in values]
    if function is math.trunc:
        return METHODS["__trunc__"](*arguments)
    if is_derivable(*values):
        return derive(function, *values)
    if name in ("floor", "ceil"):
        return function(*values)
    arity = 2 if name in ("atan2", "hypot", "copysign", "fmod", "pow") else 1
    compiled = name in _INTRINSICS or name in _PREDICATES or name in scalars.IN_C
    if compiled and getattr(math, name) is function and len(values) == arity:
        return _math_of_data(name, [special_methods.as_number(float, x) for x in values])
    if name in _IN_PYTHON:
        return scalars.in_python(f"math.{name}", function, float, *values)
    return function(*(concrete(x, f"math.{name}", "Use NumPy's function.") for x in values))


def _scalar_type(kind: type, *arguments: Any) -> Any:
    locate()
    if not contains_traced(arguments):
        return folding.adopt(kind(*arguments))
    (value,) = arguments
    if is_sequence(value):
        return as_traced(value, kind)
    return scalar(parts_as(value, checked_dtype(kind)))


def _ufunc(ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
    """On plain numbers NumPy answers itself. Any array, even from a list, is made traced."""
    locate()
    if all(set(types) <= set("O->") for types in ufunc.types):
        raise unsupported(
            f"the ufunc {ufunc.__name__} calls a Python function, whose reads cannot be followed.",
            "Call that function itself, or use np.vectorize.",
        )
    values = (*arguments, *options.values())
    if contains_traced(values):
        return METHODS[f"ufunc.{method}"](ufunc, *arguments, **options)
    result = getattr(ufunc, method)(*arguments, **options)
    return result if any(result is value for value in values) else folding.adopt(result)


_BUILTINS: dict[Any, _Call] = {
    len: _len,
    bool: _bool,
    int: partial(_number, int),
    float: partial(_number, float),
    complex: partial(_number, complex),
    max: partial(_extreme, max, operator.gt),
    min: partial(_extreme, min, operator.lt),
}


def _substitute(original: Any) -> _Call | None:
    owner = getattr(original, "__self__", None)
    if isinstance(original, np.ufunc):
        return partial(_ufunc, original, "__call__")
    if isinstance(owner, np.ufunc) and f"ufunc.{original.__name__}" in METHODS:
        return partial(_ufunc, owner, original.__name__)
    if owner is math or owner is cmath:
        return partial(_math, original)
    if isinstance(original, type) and issubclass(original, np.generic):
        return partial(_scalar_type, original)
    return _BUILTINS.get(original)


RULES.append(_substitute)
