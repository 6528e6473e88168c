"""Calls of cuDNN's C interface, on float32 images and filters that have their channels last."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from cuda.pathfinder import load_nvidia_dynamic_lib

from canela.errors import DeviceError
from canela.runtime.gpu.device import Invocation, Operand
from canela.targets.cuda.device import CudaDevice
from canela.targets.cuda.libraries.workspace import workspace
from canela.types.sizes import contiguous_strides

MOST_ELEMENTS = 2**31 - 1

_DATA_FLOAT, _TENSOR_NHWC, _CROSS_CORRELATION = 0, 1, 1
_FMA_MATH = 3
"""The mode without tensor cores, and so without TF32."""
_NOT_SUPPORTED = range(3000, 4000)
_ALLOCATION_FAILED = (4003, 4004)
_ZERO, _ONE = ctypes.c_float(0), ctypes.c_float(1)
_CURE = 'With target="cuda:generated", Canela uses its own kernels and no library.'


class _Direction(NamedTuple):
    roles: str
    """Which of image x, filter w and output y its two operands and its result are."""
    algorithms: tuple[int, ...]
    """Deterministic ones, of which the first that takes the problem is used."""


_DIRECTIONS = {
    "Forward": _Direction("xwy", (1, 0)),  # Implicit GEMM, with and without a table of indices.
    "BackwardData": _Direction("wyx", (1,)),
    "BackwardFilter": _Direction("xyw", (1,)),
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


def _status(name: str, *arguments: Any) -> int:
    return getattr(_library(), f"cudnn{name}")(*arguments)


def _check(name: str, status: int) -> None:
    if status in _ALLOCATION_FAILED:
        raise MemoryError(f"Out of memory, in cudnn{name}")
    if status:
        text = _library().cudnnGetErrorString(status).decode()
        raise DeviceError(f"cudnn{name} failed with {text}.", _CURE)


def _call(name: str, *arguments: Any) -> None:
    _check(name, _status(name, *arguments))


@cache
def _handle(device: CudaDevice) -> ctypes.c_void_p:
    _call("Create", ctypes.byref(handle := ctypes.c_void_p()))
    _call("SetStream", handle, ctypes.c_void_p(device.stream))
    return handle


class _Descriptor:
    def __init__(self, device: CudaDevice, kind: str, *settings: Any) -> None:
        self._as_parameter_ = ctypes.c_void_p()
        _call(f"Create{kind}Descriptor", ctypes.byref(self._as_parameter_))
        device.after(self, partial(_call, f"Destroy{kind}Descriptor", self._as_parameter_))
        _call(f"Set{kind}NdDescriptor", self, *settings)


def _integers(values: Sequence[Any]) -> Any:
    return (ctypes.c_int * len(values))(*values)


def _channels_second(values: Sequence[Any]) -> Any:
    """cuDNN lists the axes in this order, however they lie in memory."""
    return _integers([values[0], values[-1], *values[1:-1]])


def _describe(device: CudaDevice, role: str, shape: tuple[int, ...]) -> _Descriptor:
    strides, sizes = contiguous_strides(shape), _channels_second(shape)
    if math.prod(shape) > MOST_ELEMENTS:
        raise DeviceError(f"an array of shape {shape} is too large for cuDNN.", _CURE)
    if role == "w":
        return _Descriptor(device, "Filter", _DATA_FLOAT, _TENSOR_NHWC, len(shape), sizes)
    return _Descriptor(device, "Tensor", _DATA_FLOAT, len(shape), sizes, _channels_second(strides))


@dataclass(frozen=True)
class Convolution:
    """Relates x[batch, *space, groups * c], w[groups * k, *window, c] and y[batch, *space, ...]."""

    direction: Literal["Forward", "BackwardData", "BackwardFilter"]
    padding: tuple[int, ...]
    """At both ends of each axis."""
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def __call__(self, device: CudaDevice, *operands: Operand) -> Iterator[Invocation]:
        if any(0 in operand.shape for operand in operands):
            result = operands[-1]
            extent = math.prod(result.shape) * result.dtype.itemsize
            yield Invocation(partial(device.clear, result.address, extent))
            return
        handle, convolution = _handle(device), self._descriptor(device)
        first, second, third = (
            (_describe(device, role, operand.shape), ctypes.c_void_p(operand.address))
            for role, operand in zip(_DIRECTIONS[self.direction].roles, operands, strict=True)
        )
        algorithm, size = self._choose(handle, first[0], second[0], convolution, third[0])
        room = ctypes.c_void_p(workspace(device, size.value).address)
        yield Invocation(partial(
            _call, f"Convolution{self.direction}", handle,
            ctypes.byref(_ONE), *first, *second, convolution, algorithm, room, size,
            ctypes.byref(_ZERO), *third,
        ))  # fmt: skip

    def _descriptor(self, device: CudaDevice) -> _Descriptor:
        steps = map(_integers, (self.padding, self.stride, self.dilation))
        descriptor = _Descriptor(
            device, "Convolution", len(self.stride), *steps, _CROSS_CORRELATION, _DATA_FLOAT
        )
        _call("SetConvolutionGroupCount", descriptor, self.groups)
        _call("SetConvolutionMathType", descriptor, _FMA_MATH)
        return descriptor

    def _choose(self, *problem: Any) -> tuple[int, ctypes.c_size_t]:
        """The algorithm, and the bytes of workspace that it needs."""
        query, size = f"GetConvolution{self.direction}WorkspaceSize", ctypes.c_size_t()
        for algorithm in _DIRECTIONS[self.direction].algorithms:
            status = _status(query, *problem, algorithm, ctypes.byref(size))
            if status not in _NOT_SUPPORTED:
                break
        _check(query, status)
        return algorithm, size
