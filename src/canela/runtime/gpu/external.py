"""Calls a user's C function, which needs its tensors in the host's memory, from a device's plan."""

import ctypes
from collections.abc import Sequence

import numpy as np

from canela.runtime.gpu.binding import address_of
from canela.runtime.gpu.device import Device, Operand
from canela.runtime.gpu.transfer import fetch
from canela.types import abi
from canela.types.dtypes import Array
from canela.types.sizes import contiguous_strides

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)


def call_on_host(device: Device, function: int, operands: Sequence[Operand]) -> int:
    """The function's status. A plan does not say which tensors are results, so all go both ways."""
    arrays = [fetch(device, *operand) for operand in operands]
    sizes = [np.array([*x.shape, *contiguous_strides(x.shape)], np.int64) for x in arrays]
    tensors = [np.frombuffer(_tensor(*pair), np.int64) for pair in zip(arrays, sizes, strict=True)]
    pointers = np.array([address_of(tensor) for tensor in tensors], np.int64)
    status = _Function(function)(address_of(pointers), len(pointers))
    for operand, array in zip(operands, arrays, strict=True):
        if array.size:
            device.copy_in(operand.address, address_of(array), array.nbytes)
    return status


def _tensor(array: Array, sizes: Array) -> bytes:
    return abi.pack(
        abi.DLTensor,
        data=address_of(array),
        device_type=abi.CPU,
        ndim=array.ndim,
        dtype=abi.tag(array.dtype),
        shape=address_of(sizes),
        strides=address_of(sizes) + sizes.itemsize * array.ndim,
    )
