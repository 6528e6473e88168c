"""NumPy calls that Canela does not compile, but can make while tracing: those on no input array."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canela.arrays.registry import implements
from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.operands import as_traced
from canela.arrays.values.reinterpreting import root
from canela.errors import TracingError, UnsupportedError

_IMPURE = re.compile(
    r"numpy\.(random|testing|ctypeslib|f2py|ma|matlib)\b"
    r"|scipy\.(?!(special|linalg|signal|ndimage|fft|interpolate|integrate|constants)\b)"
    r"|numpy\.(.*\.)?(load|save|fromfile|genfromtxt|fromregex|memmap|open_memmap|DataSource|set_"
    r"|seterr|setbufsize|get_|geterr|printoptions|info|show_|nditer|frombuffer|from_dlpack)"
    r"|ndarray\.(set|resize|dump|tofile)"
)
_CURE = "Call it outside the compiled function, or write it with the supported functions."


class SharingError(UnsupportedError):
    """The callee was given copies, which would hide that they overlap another, or its result."""


def is_impure(name: str) -> bool:
    """Whether a function of NumPy's or SciPy's reads or changes more than its arguments."""
    return _IMPURE.match(name) is not None


def not_compiled(name: str, why: str = "") -> UnsupportedError:
    return unsupported(f"{name} is not compiled{why}.", _CURE)


def adopt(value: Any) -> Any:
    """NumPy's result with its arrays made traced, so that traced values can be stored in them."""
    if isinstance(value, np.ndarray):
        traced = as_traced(value)
        traced.writeable = value.flags.writeable
        return traced
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(adopt, value))
    if isinstance(value, dict):
        value.update({key: adopt(x) for key, x in value.items() if isinstance(x, np.ndarray)})
    return type(value)(map(adopt, value)) if type(value) in (list, tuple) else value


def _plain(value: Any, arrays: list[tuple[Any, Any, Any]]) -> Any:
    """`arrays` gets each array that the callee is given, its value before, and its traced one."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_plain(each, arrays) for each in value])
    if type(value) is list:
        return [_plain(each, arrays) for each in value]
    if type(value) is dict:
        return {key: _plain(each, arrays) for key, each in value.items()}
    if (found := concrete(value)) is not value and isinstance(found, np.ndarray):
        arrays.append((found.copy(), found, value))
        return arrays[-1][0]
    return found


def fold(
    name: str, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """The caller vouches that the function is not impure. It may still write to its arguments."""
    arrays: list[tuple[Any, Any, Any]] = []
    try:
        plain, settings = _plain((list(arguments), dict(options)), arrays)
    except TracingError:
        raise not_compiled(name, " for arrays that depend on the function's inputs") from None
    result = function(*plain, **settings)
    outputs = result if isinstance(result, tuple | list) else [result]
    written = [(copy, x) for copy, before, x in arrays if copy.tobytes() != before.tobytes()]
    storages = [root(x)[0] for *_, x in arrays]
    if any(storages.count(root(x)[0]) > 1 for _, x in written):
        raise SharingError(f"{name} is not compiled, and it writes to its argument.", _CURE)
    for copy, *_ in arrays:
        if any(
            isinstance(each, np.ndarray) and np.may_share_memory(each, copy) for each in outputs
        ):
            raise SharingError(
                f"{name} is not compiled, and it returns a view of its argument.", _CURE
            )
    for copy, traced in written:
        traced[...] = as_traced(copy)
    return adopt(result)


@implements(method="function.unknown")
def _function(function: Any, *arguments: Any, **options: Any) -> Any:
    if is_impure(name := f"{function.__module__}.{function.__name__}"):
        raise not_compiled(name)
    return fold(name, function, arguments, options)


@implements(method="attribute.unknown")
def _attribute(x: TracedArray, name: str) -> Any:
    if is_impure(f"ndarray.{name}") or not callable(getattr(np.ndarray, name)):
        raise not_compiled(f"ndarray.{name}")

    def method(value: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(value, name)(*arguments, **options)

    return lambda *arguments, **options: fold(f"ndarray.{name}", method, (x, *arguments), options)
