"""What runs in place of a NumPy function, an ndarray method or a builtin while tracing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import MethodType
from typing import Any, TypeVar

from canela.arrays.installed import require_fit
from canela.arrays.values.context import locate
from canela.compiling import COMPILING

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PROVIDERS = (
    "operators.ufunc_methods",
    "indexing.access",
    "functions.methods",
    "python.arithmetic",
    "python.special_methods",
    "python.builtins",
    "functions",
)

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
SCIPY: dict[str, Callable[..., Any]] = {}
_SCIPY_PATHS: dict[str, list[str]] = {}
RULES: list[Callable[[Any], Callable[..., Any] | None]] = []
"""Each gives the substitutes for a whole kind of callable, such as the ufuncs."""


def implements(*originals: Any, method: str | None = None) -> Callable[[_Function], _Function]:
    """Run the decorated function for each of `originals`, and as the traced arrays' `method`.

    It may be called with no traced argument at all, as `np.zeros(3)` is.
    """

    def register(function: _Function) -> _Function:
        for original in originals:
            FUNCTIONS[original] = function
        if method is not None:
            METHODS.setdefault(method, function)
        return function

    return register


def implements_scipy(path: str, function: Callable[..., Any]) -> None:
    """As `implements`, for a public name such as "scipy.linalg.eigh". SciPy is never imported."""
    SCIPY[path] = function
    _SCIPY_PATHS.setdefault(path.rpartition(".")[2], []).append(path)


def scipy_function(path: str) -> Any:
    """None if its module has not been imported, or if this release lacks it."""
    package, module, *names = path.split(".")
    found: Any = sys.modules.get(f"{package}.{module}")
    for name in names:
        found = getattr(found, name, None)
    return found


def _for_scipy(original: Any) -> Callable[..., Any] | None:
    name = getattr(original, "__name__", "")
    paths = _SCIPY_PATHS.get(name, ()) if isinstance(name, str) else ()
    return next((_located(SCIPY[x]) for x in paths if scipy_function(x) == original), None)


RULES.append(_for_scipy)


@cache
def load() -> None:
    """Import the modules that fill the tables, which all import this one."""
    with COMPILING:
        for name in _PROVIDERS:
            import_module(f"canela.arrays.{name}")


@cache
def _located(function: Callable[..., Any], original: Any = None) -> Callable[..., Any]:
    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        locate()
        require_fit(original, arguments, options)
        return function(*arguments, **options)

    return run


def substitute(original: Any) -> Callable[..., Any] | None:
    """The function to call in place of a native or NumPy callable while tracing, if any."""
    load()
    try:
        function = FUNCTIONS.get(original)
    except TypeError:  # It is not hashable.
        return None
    if function is not None:
        return _located(function, original)
    if type(original) is MethodType and original.__func__ in FUNCTIONS:
        return MethodType(_located(FUNCTIONS[original.__func__]), original.__self__)
    return next((found for rule in RULES if (found := rule(original)) is not None), None)
