"""The refusals of the ONNX front end. Each is one line."""

from canela.errors import CanelaError


class ModelError(CanelaError, ValueError):
    """The file is not a well-formed ONNX model, or an operator cannot take its operands."""


class InputError(CanelaError, ValueError):
    """A call's inputs are not those that the model declares."""
