"""Other libraries' arrays: viewed as NumPy's where NumPy would only convert them, and else refused.

Their own methods and operators mean what their library says, so those are never NumPy's.
"""

import array
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.values.context import unsupported
from canela.capture.kinds import ABSENT, declared, is_structured, name_of

_BUFFERS = (memoryview, bytearray, array.array)
_KIND_NAMES = {"O": "an object", "U": "a string", "S": "a string", "T": "a string"}
_CURES: dict[str, str] = {
    "MaskedArray": "Pass its .data and np.ma.getmaskarray(...) as two arrays, or its .filled(...).",
    "matrix": "Pass np.asarray(...) of it, and write @ for the matrix product.",
}
CURE = "Convert it with np.asarray(...), if you mean NumPy's operations."

_CONVERTERS = {
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray),
    *(np.from_dlpack, operator.getitem, operator.setitem),
}
"""No class can override these."""
_PLAIN_RESULTS = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.append, np.copy),
    *(np.dot, np.vdot, np.inner, np.tensordot, np.einsum, np.where, np.sort, np.ravel, np.diff),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.atleast_1d, np.atleast_2d),
    *(np.copyto, np.pad, np.convolve, np.interp, np.unique, np.median, np.linalg.norm, np.ndim),
}
"""These never ask an operand to wrap their result."""
_SAME_NAME = (
    "all any argmax argmin argpartition argsort choose clip compress cumprod cumsum imag max mean "
    "min nonzero prod put real repeat reshape round searchsorted size squeeze std sum swapaxes "
    "take transpose var"
)
_DELEGATED = {name: name for name in _SAME_NAME.split()} | {
    "amax": "max",
    "amin": "min",
    "around": "round",
    "flip": "ndim",
    "moveaxis": "transpose",
    "split": "swapaxes",
    "array_split": "swapaxes",
}
"""NumPy's functions that leave the work to an attribute of their operand, if it has that."""


def require_memmap(value: np.ndarray[Any, Any], name: str) -> None:
    """That is the one subclass of ndarray whose operations are a plain array's."""
    if (cls := type(value)) is not np.memmap:
        raise unsupported(
            f"`{name}` is a {name_of(cls)}, whose operations differ from a plain array's.",
            _CURES.get(cls.__name__, "Pass np.asarray(...) of it if a plain array will do."),
        )


def converter(value: Any, name: str) -> Callable[[Any], Any] | None:
    """The function that views objects of this type as arrays without a copy, if they are arrays."""
    if is_structured(value):
        raise unsupported(
            f"`{name}` is a structured array, of which only fields are compiled.",
            'Work on its fields, as in a["x"].',
        )
    if isinstance(value, np.ndarray):
        require_memmap(value, name)
        return np.asarray
    if declared(type(value), "__dlpack__") is not ABSENT:
        return np.from_dlpack
    if isinstance(value, _BUFFERS) or _exports_buffer(value):
        return _from_buffer
    return None


def require_only_converted(value: Any, name: str, function: Any, is_nested: bool) -> None:
    """Refuses an operand that would have a say in what a NumPy function or operator does."""
    if function in _CONVERTERS:
        return
    hooks = ["__array_function__"]
    if not is_nested:
        hooks += ["__array_ufunc__", _DELEGATED.get(getattr(function, "__name__", ""), "")]
        hooks += ["__array_wrap__"] * (function not in _PLAIN_RESULTS)
    for hook in hooks:
        if declared(type(value), hook) is not ABSENT:
            raise unsupported(
                f"{name} is a {name_of(type(value))}, whose `{hook}` decides what NumPy does here.",
                CURE,
            )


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
