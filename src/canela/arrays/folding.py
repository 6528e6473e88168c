"""NumPy calls that Canela does not compile, but can make while tracing: those on no input array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canela.arrays.registry import implements
from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.operands import as_traced
from canela.errors import TracingError, UnsupportedError

_EFFECTS = (
    "save",
    "put",
    "place",
    "copyto",
    "fill",
    "set",
    "resize",
    "dump",
    "tofile",
    "partition",
)


def not_compiled(name: str) -> UnsupportedError:
    return unsupported(
        f"{name} is not compiled.",
        "Call it outside the compiled function, or write it with the supported functions.",
    )


def adopt(value: Any) -> Any:
    """NumPy's result with its arrays made traced, so that traced values can be stored in them."""
    if isinstance(value, np.ndarray):
        traced = as_traced(value)
        traced.writeable = value.flags.writeable
        return traced
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(adopt, value))
    return type(value)(map(adopt, value)) if type(value) in (list, tuple) else value


def _plain(value: Any) -> Any:
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else concrete(value)


def fold(
    name: str, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """The function sees read-only arrays, so a view that it returns is read-only too."""
    if options.get("out") is not None or function.__name__.startswith(_EFFECTS):
        raise not_compiled(name)
    try:
        plain = _plain(list(arguments))
        settings = {key: _plain(value) for key, value in options.items()}
    except TracingError:
        raise not_compiled(name) from None
    return adopt(function(*plain, **settings))


@implements(method="function.unknown")
def _function(function: Any, *arguments: Any, **options: Any) -> Any:
    return fold(f"{function.__module__}.{function.__name__}", function, arguments, options)


@implements(method="attribute.unknown")
def _attribute(x: TracedArray, name: str) -> Any:
    if not callable(getattr(np.ndarray, name)):
        raise not_compiled(f"ndarray.{name}")

    def method(value: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(value, name)(*arguments, **options)

    method.__name__ = name
    return lambda *arguments, **options: fold(f"ndarray.{name}", method, (x, *arguments), options)
