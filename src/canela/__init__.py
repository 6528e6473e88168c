"""Canela compiles plain NumPy into fused native kernels that give NumPy's answer."""

from importlib import import_module
from typing import Any

from canela.errors import (
    CanelaError,
    CheckError,
    DeviceError,
    LimitError,
    PrototypeError,
    TracingError,
    UnsupportedError,
)
from canela.version import __version__

__all__ = [
    "CanelaError",
    "CheckError",
    "DeviceError",
    "LimitError",
    "PrototypeError",
    "TracingError",
    "UnsupportedError",
    "__version__",
]

_FUNCTIONS = {
    "jit": "frontends.numpy.jit",
    "cond": "frontends.numpy.control",
    "while_loop": "frontends.numpy.control",
    "export": "frontends.export",
    "check": "frontends.checking",
    "register_intrinsic": "frontends.registration",
    "grad": "frontends.gradients",
    "value_and_grad": "frontends.gradients",
    "vjp": "frontends.gradients",
}
_MODULES = ("image", "intrinsics", "linalg", "nn", "onnx", "random")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"canela.{name}")
    if name in _FUNCTIONS:
        return getattr(import_module(f"canela.{_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'canela' has no attribute {name!r}")
