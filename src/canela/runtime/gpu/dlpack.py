"""Reads and writes DLPack capsules for arrays in a CUDA device's memory."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.errors import UnsupportedError
from canela.runtime.gpu.binding import Geometry
from canela.types import abi, dtypes
from canela.types.dtypes import Array, DType

CUDA, CUDA_MANAGED = 2, 13
"""DLPack's numbers for kinds of memory."""

_COMPLEX = 5
_TAGS: Mapping[DType, int] = {
    **{dtype: abi.tag(dtype) for dtype in dtypes.ALL},
    **{np.dtype(f"c{bits // 8}"): _COMPLEX | bits << 8 | 1 << 16 for bits in (64, 128)},
}
_DTYPES = {tag: dtype for dtype, tag in _TAGS.items()}
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor(capsule: object) -> _Tensor:
    return _Tensor.from_address(_contents(capsule, b"dltensor"))


def read(array: Any) -> tuple[int, Geometry]:
    """The address of the first element, and the layout. The caller keeps `array` alive."""
    capsule = array.__dlpack__(stream=-1)  # The caller also orders the streams.
    tensor = _tensor(capsule)
    if tensor.dtype not in _DTYPES:
        raise UnsupportedError(
            f"a device array has the type {array.dtype}, which Canela does not have.",
            "Convert it to one of NumPy's numeric types, or to bfloat16.",
        )
    dtype, shape = _DTYPES[tensor.dtype], tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    else:
        strides = tuple(dtype.itemsize * math.prod(shape[k + 1 :]) for k in range(tensor.ndim))
    return tensor.data + tensor.byte_offset, Geometry(shape, strides, dtype)


@dataclass(frozen=True)
class Export:
    """What a library's `from_dlpack` takes: the layout of `model`, at an address on a device.

    The library's array keeps `model` alive. Its current stream must already be in order.
    """

    model: Array
    address: int
    ordinal: int

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.ordinal

    def __dlpack__(self, **_: object) -> object:
        # NumPy makes the capsule, and so lends it a native deleter. It does not know bfloat16.
        dtype = self.model.dtype
        capsule = self.model.view(dtype if dtype.kind == "c" else f"u{dtype.itemsize}").__dlpack__()
        tensor = _tensor(capsule)
        tensor.data, tensor.byte_offset, tensor.dtype = self.address, 0, _TAGS[dtype]
        tensor.device_type, tensor.device_id = CUDA, self.ordinal
        return capsule
