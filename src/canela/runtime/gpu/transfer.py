"""Moves NumPy arrays to a device and back.

Kernels are compiled for an argument's strides, so it keeps them on the device: all the bytes from
its lowest element to its highest are copied.
"""

from collections.abc import Sequence
from ctypes import memmove
from typing import NamedTuple

import numpy as np

from canela.runtime.gpu.binding import address_of
from canela.runtime.gpu.device import Device
from canela.runtime.gpu.pool import ALIGNMENT
from canela.types.dtypes import Array, DType

_SMALL_BYTES = 16 << 10
"""A copy has a fixed cost, so arrays up to this size are gathered and sent in one."""


class Piece(NamedTuple):
    """An array and its extent."""

    array: Array
    low: int
    high: int


class Shipment:
    """Arrays laid out in one block of `size` bytes, each with its first element aligned."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        self.offsets = [0] * len(pieces)
        self.size = 0
        self._small = [k for k, x in enumerate(pieces) if 0 < x.high - x.low <= _SMALL_BYTES]
        self._large = [k for k, x in enumerate(pieces) if x.high - x.low > _SMALL_BYTES]
        self._gathered_bytes = self._place(self._small)
        self._place(self._large)

    def _place(self, positions: Sequence[int]) -> int:
        for position in positions:
            _, low, high = self.pieces[position]
            first = self.size - low
            self.offsets[position] = first + -first % ALIGNMENT
            self.size = self.offsets[position] + high
        return self.size

    def send(self, device: Device, base: int) -> None:
        if self._small:
            gathered = np.empty(self._gathered_bytes, np.uint8)
            start = address_of(gathered)
            for position in self._small:
                array, low, high = self.pieces[position]
                memmove(start + self.offsets[position] + low, address_of(array) + low, high - low)
            device.copy_in(base, start, gathered.size)
        for position in self._large:
            array, low, high = self.pieces[position]
            device.copy_in(base + self.offsets[position] + low, address_of(array) + low, high - low)


def fetch_into(device: Device, piece: Piece, source: int) -> None:
    """Overwrites the array's elements, and nothing that lies between them."""
    array, low, high = piece
    if array.size == 0:
        return
    if array.flags.forc:
        device.copy_out(address_of(array), source, high)
        return
    span = np.empty(high - low, np.uint8)
    device.copy_out(address_of(span), source + low, span.size)
    array[...] = np.ndarray(array.shape, array.dtype, span, -low, array.strides)


def fetch(device: Device, source: int, shape: Sequence[int], dtype: DType) -> Array:
    array = np.empty(shape, dtype)
    if array.size:
        device.copy_out(address_of(array), source, array.nbytes)
    return array
