"""Canela compiles plain NumPy into fused native kernels that give NumPy's answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from canela.compiling import COMPILING
from canela.errors import (
    CanelaError,
    CheckError,
    DeviceError,
    FallbackWarning,
    LimitError,
    PrototypeError,
    RareOutcomeError,
    TracingError,
    UnsupportedError,
)
from canela.version import __version__

if TYPE_CHECKING:
    from canela import image, intrinsics, linalg, nn, random
    from canela import onnx as onnx
    from canela.frontends.checking import check
    from canela.frontends.export import export
    from canela.frontends.gradients import grad, value_and_grad, vjp
    from canela.frontends.numpy.control import cond, while_loop
    from canela.frontends.numpy.jit import jit
    from canela.frontends.registration import register_intrinsic

__all__ = [
    "CanelaError",
    "CheckError",
    "DeviceError",
    "FallbackWarning",
    "LimitError",
    "PrototypeError",
    "RareOutcomeError",
    "TracingError",
    "UnsupportedError",
    "__version__",
    "check",
    "cond",
    "export",
    "grad",
    "image",
    "intrinsics",
    "jit",
    "linalg",
    "nn",
    "random",
    "register_intrinsic",
    "value_and_grad",
    "vjp",
    "while_loop",
]

# Each loads on first use, so that running a model does not wait for the NumPy tracer.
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
    if name not in (*_MODULES, *_FUNCTIONS):
        raise AttributeError(f"module 'canela' has no attribute {name!r}")
    with COMPILING:
        module = import_module(f"canela.{_FUNCTIONS.get(name, name)}")
    return globals().setdefault(name, module if name in _MODULES else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_FUNCTIONS, *_MODULES})
