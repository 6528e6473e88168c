"""Lets PyTorch's and CuPy's device arrays go through code that knows only NumPy's.

Each gets a mirror: an ndarray with the same layout and overlaps, on address space that is reserved
and never touched. Tracing, guards and views work on the mirrors, and the driver turns a mirror's
address back into the device's. A mirror does not hold the values, so nothing may read it.
"""

from __future__ import annotations

import math
import mmap
import sys
from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from canela.errors import UnsupportedError
from canela.runtime.gpu import dlpack
from canela.runtime.gpu.binding import address_of
from canela.runtime.gpu.device import Operand
from canela.runtime.gpu.pool import Lease, Pool
from canela.types.dtypes import Array

_MAP_NORESERVE = 0x4000
_SCALAR_SHAPES = ((), (2,))
"""Of the outputs that may become a NumPy scalar, real or complex."""

active: ContextVar[Mirrors | None] = ContextVar("mirrors", default=None)


class _Stream(NamedTuple):
    handle: int
    owner: object


class _Region(NamedTuple):
    """Reserved memory that starts at `host` and stands for the device's from `device`."""

    host: int
    device: int
    memory: Array


def is_on_device(value: object) -> bool:
    return hasattr(type(value), "__dlpack_device__") and (
        value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)  # type: ignore[attr-defined]
    )


def is_mirror(array: Array) -> bool:
    return (mirrors := active.get()) is not None and mirrors.locate(array) is not None


def _library(array: object) -> Any:
    for base in type(array).__mro__:
        if (name := base.__module__.partition(".")[0]) in ("torch", "cupy"):
            return sys.modules[name]
    raise UnsupportedError(
        f"a device array of type {type(array).__name__} is neither PyTorch's nor CuPy's.",
        "Wrap it, with no copy, by torch.from_dlpack or cupy.from_dlpack.",
    )


def _current_stream(library: Any, ordinal: int) -> _Stream:
    if library.__name__ == "torch":
        stream = library.cuda.current_stream(ordinal)
        return _Stream(stream.cuda_stream, stream)
    stream = library.cuda.get_current_stream(ordinal)
    return _Stream(stream.ptr, stream)


class Mirrors:
    """The device arrays of one call. Results belong to the library of the first."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        ordinals = sorted({array.__dlpack_device__()[1] for array in arrays})
        if len(ordinals) > 1:
            raise UnsupportedError(
                f"the arguments are on different CUDA devices: {', '.join(map(str, ordinals))}.",
                "Move them to one device.",
            )
        self.ordinal = ordinals[0]
        libraries = list(dict.fromkeys(map(_library, arrays)))
        self._library = libraries[0]
        self._streams = [_current_stream(library, self.ordinal) for library in libraries]
        self._regions: list[_Region] = []
        distinct = {id(array): array for array in arrays}
        self._mirrors = dict(zip(distinct, self._reflect([*distinct.values()]), strict=True))
        self._originals = {id(self._mirrors[key]): array for key, array in distinct.items()}

    def _reflect(self, arrays: Sequence[Any]) -> list[Array]:
        """Arrays whose bounds overlap share a region."""
        layouts = [dlpack.read(array) for array in arrays]
        spans: list[list[int]] = []
        for start, stop in sorted([a + end for end in g.extent()] for a, g in layouts):
            if not spans or start >= spans[-1][1]:
                spans.append([start, start + 1])
            spans[-1][1] = max(spans[-1][1], stop)
        starts = [start for start, _ in spans]
        memories = [self._reserve(start, stop - start) for start, stop in spans]
        mirrors = []
        for address, (shape, strides, dtype) in layouts:
            k = bisect_right(starts, address) - 1
            mirrors.append(np.ndarray(shape, dtype, memories[k], address - starts[k], strides))
        return mirrors

    def _reserve(self, device_address: int, size: int) -> Array:
        reserved = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        memory = np.frombuffer(reserved, np.uint8)
        insort(self._regions, _Region(address_of(memory), device_address, memory))
        return memory

    def _find(self, array: Array) -> tuple[_Region, int] | None:
        address = address_of(array)
        if k := bisect_right(self._regions, address, key=lambda region: region.host):
            region = self._regions[k - 1]
            if address - region.host < region.memory.size:
                return region, address - region.host
        return None

    def mirror(self, value: Any) -> Any:
        return self._mirrors.get(id(value), value)

    def export(self, array: Array) -> Any:
        """The device array that a mirror, or a view of one, stands for."""
        if id(array) in self._originals:
            return self._originals[id(array)]
        # PyTorch has no negative strides, so the library does the reversing.
        reversed_axes = tuple(k for k, stride in enumerate(array.strides) if stride < 0)
        forwards = np.flip(array, reversed_axes) if reversed_axes else array
        if (found := self._find(forwards)) is None:
            return array
        region, offset = found
        model = np.ndarray(array.shape, array.dtype, region.memory, offset, forwards.strides)
        result = self._library.from_dlpack(
            dlpack.Export(model, region.device + offset, self.ordinal)
        )
        return self._library.flip(result, reversed_axes) if reversed_axes else result

    def locate(self, array: Array) -> int | None:
        found = self._find(array)
        return found and found[0].device + found[1]

    def adopt(self, pool: Pool, lease: Lease, result: Operand) -> Array:
        device: Any = pool.device
        memory = self._reserve(lease.address, lease.capacity)
        device.after(memory, partial(_reclaim, device, self._streams, lease))
        if result.shape in _SCALAR_SHAPES:
            size = math.prod(result.shape) * result.dtype.itemsize
            device.copy_out(address_of(memory), lease.address, size)
        return np.ndarray(result.shape, result.dtype, memory)

    @contextmanager
    def ordered(self, device: Any) -> Iterator[None]:
        for stream in self._streams:
            device.order(stream.handle, device.stream)
        try:
            yield
        finally:
            for stream in self._streams:
                device.order(device.stream, stream.handle)


def _reclaim(device: Any, streams: Sequence[_Stream], lease: Lease) -> None:
    """The library may have queued work on a result before it let go of it."""
    for stream in streams:
        device.order(stream.handle, device.stream)
    device.pool.give(lease)
