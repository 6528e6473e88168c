"""Views other libraries' arrays as NumPy arrays, and refuses arrays that mean something else."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.frontends.numpy.capture.kinds import ABSENT, declared, name_of
from canela.frontends.numpy.context import unsupported

_BUFFERS = (memoryview, bytearray, array.array)
_PLAIN_SUBCLASSES = (np.memmap,)
_KIND_NAMES = {"O": "an object", "U": "a string", "S": "a string", "T": "a string"}
_CURES: dict[str, str] = {
    "MaskedArray": "Pass its .data and np.ma.getmaskarray(...) as two arrays, or its .filled(...).",
    "matrix": "Pass np.asarray(...) of it, and write @ for the matrix product.",
}


def converter(value: Any, name: str) -> Callable[[Any], Any] | None:
    """The function that views objects of this type as arrays without a copy, if they are arrays."""
    cls = type(value)
    if cls in _PLAIN_SUBCLASSES:
        return np.asarray
    if issubclass(cls, np.ndarray):
        raise unsupported(
            f"`{name}` is a {name_of(cls)}, whose operations differ from a plain array's.",
            _CURES.get(cls.__name__, "Pass np.asarray(...) of it if a plain array will do."),
        )
    if declared(cls, "__dlpack__") is not ABSENT:
        return np.from_dlpack
    if issubclass(cls, _BUFFERS) or _exports_buffer(value):
        return _from_buffer
    return None


def view(value: Any, convert: Callable[[Any], Any], name: str) -> Any:
    try:
        return convert(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise unsupported(
            f"`{name}`, a {name_of(type(value))}, cannot be viewed as an array: {error}",
            "Convert it to a NumPy array before the call.",
        ) from None


def check_elements(value: np.ndarray[Any, Any], name: str) -> None:
    if kind := _KIND_NAMES.get(value.dtype.kind):
        raise unsupported(
            f"`{name}` is {kind} array (dtype {value.dtype}), which cannot be compiled.",
            "Convert it to numbers with .astype(...) before the call.",
        )


def _from_buffer(value: Any) -> Any:
    return np.asarray(memoryview(value))


def _exports_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True
