"""Runs ONNX models. It needs the `onnx` extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from canela.errors import how_to_install

if find_spec("onnx") is None:
    raise ModuleNotFoundError(f"canela.onnx needs the onnx package. {how_to_install('onnx')}")

from canela.frontends.onnx.errors import InputError, ModelError
from canela.frontends.onnx.model import Model, Source
from canela.onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from canela.onnx.session import InferenceSession

if TYPE_CHECKING:
    from canela.onnx import backend

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "Model",
    "ModelError",
    "RunOptions",
    "SessionOptions",
    "backend",
    "get_available_providers",
    "load",
]


def load(path: Source, target: str = "cpu", threads: int | None = None) -> Model:
    """A callable that takes the model's inputs by keyword and returns a dict by output name."""
    return Model(path, target, threads)


def __getattr__(name: str) -> Any:
    """The back end imports the ONNX package, which a model that is in the cache does without."""
    if name != "backend":
        raise AttributeError(f"module 'canela.onnx' has no attribute {name!r}")
    return import_module("canela.onnx.backend")
