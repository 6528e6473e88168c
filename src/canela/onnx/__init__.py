"""Runs ONNX models. It needs the `onnx` extra."""

import os
from importlib.util import find_spec

from canela.errors import how_to_install

if find_spec("onnx") is None:
    raise ModuleNotFoundError(f"canela.onnx needs the onnx package. {how_to_install('onnx')}")

from onnx import ModelProto

from canela.frontends.onnx.errors import InputError, ModelError
from canela.frontends.onnx.model import Model
from canela.onnx import backend

__all__ = ["InputError", "Model", "ModelError", "backend", "load"]


def load(path: str | os.PathLike[str] | ModelProto, target: str = "cpu") -> Model:
    """A callable that takes the model's inputs by keyword and returns a dict by output name."""
    return Model(path, target)
