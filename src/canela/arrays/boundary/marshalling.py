"""What a call does to real arrays on their way into and out of a program."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from canela.errors import UnsupportedError
from canela.runtime.gpu.mirrors import is_mirror
from canela.types.dtypes import Array, DType


def address(array: Array) -> int:
    return array.__array_interface__["data"][0]


def distance(first: Array, second: Array) -> int:
    return address(second) - address(first)


def geometry(array: Array) -> tuple[tuple[int, ...], tuple[int, ...], DType]:
    return array.shape, array.strides, array.dtype


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous


def is_writeable(array: Array) -> bool:
    return array.flags.writeable


def is_same_view(first: Array, second: Array) -> bool:
    return first is second or (geometry(first) == geometry(second) and not distance(first, second))


def native_copy(array: Array) -> Array:
    if is_mirror(array):
        raise UnsupportedError(
            "the function writes to a device array that is interleaved with another argument.",
            "Pass the array that holds them both, and slice it inside the function.",
        )
    return array.astype(array.dtype.newbyteorder("="), order="C")


def copy_changes(destination: Array, after: Array, before: Array) -> None:
    """Store only what a program changed in its copy: the other elements may be someone else's."""
    if after.dtype.kind == "c":
        destination, after, before = map(as_pairs, (destination, after, before))
    bits = np.dtype(f"u{after.itemsize}")
    np.copyto(destination, after, where=after.view(bits) != before.view(bits))


def as_pairs(array: Array) -> Array:
    """A complex array's memory as reals, with a last axis of size 2."""
    return array[..., np.newaxis].view(array.real.dtype)


def from_pairs(array: Array, dtype: DType) -> Array:
    return array.view(dtype)[..., 0]


def _window(
    base: Array, offset: int, shape: Any, strides: Any, dtype: DType, writeable: bool
) -> Array:
    interface = {
        "version": 3,
        "data": (address(base) + offset, not writeable),
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=base)).view(dtype)


def span(member: Array, offset: int, count: int) -> Array:
    """The vector of `count` elements from `offset` bytes past an array's first.

    The call goes on only if guards then find that its arguments cover this memory, and that those
    which are written allow it.
    """
    return _window(member, offset, (count,), (member.itemsize,), member.dtype, writeable=True)


def view(base: Array, dtype: DType, writeable: bool, offset: int, *numbers: int) -> Array:
    """A view from `offset` bytes past the first element of `base`, by shape and then strides."""
    rank = len(numbers) // 2
    shape, strides = tuple(map(int, numbers[:rank])), tuple(map(int, numbers[rank:]))
    if 0 in shape:
        offset = 0
    return _window(base, int(offset), shape, strides, dtype, writeable and base.flags.writeable)
