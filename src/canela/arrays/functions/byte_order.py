"""Which results are in the other byte order, as a file's big-endian numbers are.

Programs compute in the machine's order, and a storage only notes that its bytes are swapped. Most
of NumPy gives native results. The functions here take the order from their `dtype`, or keep that of
an operand. Any other refuses a `dtype` that is swapped.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from canela.arrays.registry import FUNCTIONS, METHODS
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.operands import is_swapped, native

_Function = Callable[..., Any]

_TYPED: dict[Any, int] = {
    np.zeros: 1, np.ones: 1, np.empty: 1, np.ndarray: 1, np.full: 2, np.zeros_like: 1,
    np.ones_like: 1, np.empty_like: 1, np.full_like: 2, np.fromiter: 1, np.eye: 3, np.identity: 1,
    np.tri: 3, np.arange: 3, np.linspace: 5, np.concatenate: 3, np.stack: 3,
}  # fmt: skip
"""The position of each one's `dtype`."""
_KEEPING: dict[Any, str] = {
    np.zeros_like: "a", np.ones_like: "a", np.empty_like: "prototype", np.full_like: "a",
    np.take: "a", np.take_along_axis: "arr", np.roll: "a",
    np.fft.fftshift: "x", np.fft.ifftshift: "x", np.tile: "A", np.repeat: "a", np.delete: "arr",
    np.insert: "arr", np.pad: "array", np.trim_zeros: "filt", np.diag: "v", np.diagflat: "v",
    np.sort: "a", np.partition: "a", np.unique: "ar", np.unique_values: "x", np.unique_counts: "x",
    np.unique_inverse: "x", np.unique_all: "x", np.setdiff1d: "ar1", np.piecewise: "x",
}  # fmt: skip
"""The name of each one's first operand."""
_KEEPING_SECOND: dict[Any, str] = {np.full: "fill_value", np.compress: "a", np.extract: "arr"}
_KEEPING_METHODS = ("take", "compress", "repeat")


def _mark(result: Any, given: tuple[Any, ...]) -> None:
    """Of several results, such as values and their counts, it is the first. An `out` stays."""
    x = result[0] if isinstance(result, tuple) and result else result
    is_array = isinstance(x, TracedArray) and not isinstance(x, TracedScalar)
    if is_array and not any(x is operand for operand in given):
        x.swap_bytes()


def _keeping(function: _Function, position: int, name: str, typed: int | None) -> _Function:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        source = _given(arguments, options, position, name)
        is_kept = typed is None or _given(arguments, options, typed, "dtype") is None
        if is_kept and isinstance(source, TracedArray) and source.is_swapped:
            _mark(result, (*arguments, *options.values()))
        return result

    return call


def _typed(function: _Function, position: int) -> _Function:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        dtype = _given(arguments, options, position, "dtype")
        if dtype is None or not is_swapped(dtype):
            return function(*arguments, **options)
        if "dtype" in options:
            options["dtype"] = native(dtype)
        else:
            arguments = (*arguments[:position], native(dtype), *arguments[position + 1 :])
        _mark(result := function(*arguments, **options), ())
        return result

    return call


def _given(arguments: tuple[Any, ...], options: dict[str, Any], position: int, name: str) -> Any:
    return arguments[position] if position < len(arguments) else options.get(name)


def install() -> None:
    """Wrap the entries of the tables, once those are filled."""
    for original, position in _TYPED.items():
        FUNCTIONS[original] = _typed(FUNCTIONS[original], position)
    for position, table in enumerate((_KEEPING, _KEEPING_SECOND)):
        for original, name in table.items():
            typed = _TYPED.get(original)
            FUNCTIONS[original] = _keeping(FUNCTIONS[original], position, name, typed)
    for name in _KEEPING_METHODS:
        METHODS[name] = _keeping(METHODS[name], 0, "self", None)
