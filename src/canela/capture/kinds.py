"""Sorts Python objects into the kinds that are recorded in different ways."""

import re
import sys
import traceback
from collections import OrderedDict, deque
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    ModuleType,
    NoneType,
    NotImplementedType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import numpy as np

from canela.errors import CanelaError, Location

ABSENT: Any = object()
"""No value: a missing attribute or item, or one that is being deleted."""
REWRITTEN = object()
"""The last constant of rewritten code."""

SINGLETONS = frozenset({NoneType, bool, EllipsisType, NotImplementedType})
ATOMS = SINGLETONS | {int, float, complex, str, bytes, range}
"""Immutable, and holding no other object."""

_IMMUTABLE_TYPE = 1 << 8
_CONTAINERS = (list, OrderedDict, dict, MappingProxyType, set, deque)
_INSTALLED = ("site-packages", "dist-packages")
_NUMERICAL = {"numpy", "ml_dtypes"}
_SCIENTIFIC = {*_NUMERICAL, "numpy.polynomial", "scipy"}
_STATELESS = (
    *(type, ModuleType, Enum, CodeType, re.Pattern, Decimal, Fraction),
    *(BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType),
    *(int, float, complex, str, bytes, frozenset),
    *map(type, (sys.float_info, sys.int_info, sys.version_info, sys.flags)),
    *(np.ufunc, np.dtype, np.generic, np.finfo, np.iinfo, type(np.sum)),
    *map(type, (np.s_, np.r_, np.c_, np.mgrid, np.ogrid)),
)
_Answer = TypeVar("_Answer")


class Transparent:
    """A callable that, inside a trace, stands for a call of its `function`."""

    function: Callable[..., Any]


def per_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    return lru_cache(maxsize=1024)(question)


def home(value: Any) -> str:
    """The module whose code runs for a function, a class or an instance."""
    if type(value) is FunctionType:
        # Not __module__, which functools.wraps copies from the function that is wrapped.
        return str(value.__globals__.get("__name__"))
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__"))
    return str((value if issubclass(type(value), type) else type(value)).__module__)


def _package(value: Any) -> str:
    if value is np.poly1d:
        return _package_of_instances(value)
    return _package_of_instances(type(value)) or package_of(home(value))


@per_class
def _package_of_instances(cls: type) -> str:
    """Empty for functions, modules and classes, which each have a home of their own."""
    if issubclass(cls, FunctionType | ModuleType | type):
        return ""
    return "numpy.polynomial" if cls is np.poly1d else package_of(str(cls.__module__))


def package_of(module: str) -> str:
    """`numpy.polynomial` counts as one of its own, since its classes are ordinary Python."""
    return "numpy.polynomial" if module.startswith("numpy.polynomial") else module.partition(".")[0]


def is_own(value: Any) -> bool:
    """Whether `value` is Canela's: a function, class, module or traced value."""
    return _package(value) == "canela"


def is_numerical(value: Any) -> bool:
    """Whether it is part of NumPy's core, whose objects Canela models or takes for constants."""
    return _package(value) in _NUMERICAL


def is_scientific(value: Any) -> bool:
    """Whether it is NumPy's or SciPy's, so that its name tells whether it is pure."""
    return _package(value) in _SCIENTIFIC


def is_library(module: str) -> bool:
    """Whether a module is Python's, NumPy's or Canela's rather than the user's."""
    package = module.partition(".")[0]
    return package == "canela" or package in _SCIENTIFIC or package in sys.stdlib_module_names


def is_structured(value: Any) -> bool:
    return type(value) in (np.ndarray, np.recarray) and bool(value.dtype.names)


def is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED)


def is_stateless(value: Any) -> bool:
    """Whether knowing which object `value` is tells all that native code could learn from it."""
    return (
        issubclass(type(value), _STATELESS)
        or (is_own(value) and not issubclass(type(value), partial))
        or (type(value) is FunctionType and is_numerical(value))
        or home(value) == "typing"
    )


def is_rewritten(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is REWRITTEN


@per_class
def is_fixed(cls: type) -> bool:
    """Whether a class belongs to Python, NumPy or Canela, so that its attributes do not change."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or is_own(cls) or is_numerical(cls)


@per_class
def container_base(cls: type) -> Any:
    """The built-in mutable container that `cls` derives from, if any."""
    return next((base for base in _CONTAINERS if base in cls.__mro__), None)


def declared(cls: type, name: str) -> Any:
    """The attribute as a class body holds it, before any descriptor is applied."""
    return next((vars(owner)[name] for owner in cls.__mro__ if name in vars(owner)), ABSENT)


def name_of(value: Any) -> str:
    """What the user would call a function or class."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(name, str):
        return name_of(type(value))
    module = getattr(value, "__module__", None)
    if not isinstance(module, str) or module in ("builtins", "__main__"):
        return name
    public = [part for part in module.split(".") if not part.startswith("_")]
    return ".".join([*public, name])


def running_frame() -> FrameType:
    """The frame of the rewritten code whose instruction is being handled."""
    frame: Any = sys._getframe(1)
    while not is_rewritten(frame.f_code):
        frame = frame.f_back
    return frame


def position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    return next(islice(code.co_positions(), offset // 2, None))


def trail() -> list[tuple[CodeType, tuple[int | None, ...]]]:
    """For `CanelaError.trail`."""
    return [
        (code, position(code, frame.f_lasti))
        for frame, _ in traceback.walk_stack(sys._getframe())
        if is_rewritten(code := frame.f_code)
    ]


def place(refusal: CanelaError) -> None:
    """Points a refusal at the user's own line, and at a library's if the cause lies deeper."""
    own, deepest = None, None
    for frame, line in traceback.walk_stack(sys._getframe()):
        here = Location(frame.f_code.co_filename, line)
        if not is_installed(here.file) and not is_library(str(frame.f_globals.get("__name__"))):
            own = here
            break
        if deepest is None and is_rewritten(frame.f_code):
            deepest = here
    if own is None or refusal.location is None or refusal.location.file != own.file:
        refusal.location = own or deepest or refusal.location
        refusal.inside = own and deepest
