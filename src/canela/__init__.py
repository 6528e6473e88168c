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
from canela.threadpools import register_with_threadpoolctl
from canela.version import __version__

if TYPE_CHECKING:
    from canela import image, intrinsics, linalg, nn, random
    from canela import onnx as onnx
    from canela.api.checking import check
    from canela.api.control import cond, while_loop
    from canela.api.gradients import grad, value_and_grad, vjp
    from canela.api.registration import register_intrinsic
    from canela.exporting import export
    from canela.frontends.numpy.jit import jit
    from canela.targets.cpu.runtime.library import get_threads, set_threads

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
    "get_threads",
    "grad",
    "image",
    "intrinsics",
    "jit",
    "linalg",
    "nn",
    "random",
    "register_intrinsic",
    "set_threads",
    "value_and_grad",
    "vjp",
    "while_loop",
]

# Each loads on first use, so that running a model does not wait for the NumPy tracer.
_FUNCTIONS = {
    "jit": "frontends.numpy.jit",
    "cond": "api.control",
    "while_loop": "api.control",
    "export": "exporting",
    "check": "api.checking",
    "register_intrinsic": "api.registration",
    "grad": "api.gradients",
    "value_and_grad": "api.gradients",
    "vjp": "api.gradients",
    "set_threads": "targets.cpu.runtime.library",
    "get_threads": "targets.cpu.runtime.library",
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


register_with_threadpoolctl(
    lambda: __getattr__("get_threads")(), lambda count: __getattr__("set_threads")(count)
)
