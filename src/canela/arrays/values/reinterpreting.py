"""`x.view(dtype)` where the items change size or byte order: the last axis is cut anew.

Every target is little-endian, so the first piece of an item holds its lowest bits.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray
from canela.arrays.values.storage import Parts, TracedStorage, interleaved, part_type
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, DType
from canela.types.sizes import Shape


def _recut(bits: Node, unit: DType) -> Node:
    """Unsigned integers as others of a different width, along the last axis."""
    *outer, count = bits.shape
    narrow, wide = sorted((bits.dtype, unit), key=dtypes.bits)
    ratio = wide.itemsize // narrow.itemsize
    if ratio == 1:
        return bits
    shifts = ops.cast(ops.iota((ratio,), 0) * dtypes.bits(narrow), wide)
    if unit == narrow:
        pieces = ops.apply("right_shift", ops.expand_dims(bits, (bits.ndim,)), shifts)
        return ops.reshape(ops.cast(pieces, unit), (*outer, count * ratio))
    pieces = ops.cast(ops.reshape(bits, (*outer, count // ratio, ratio)), wide)
    return ops.reduce("add", ops.apply("left_shift", pieces, shifts), (bits.ndim,))


def _converted(parts: Parts, shape: Shape, dtype: DType) -> Parts:
    real = part_type(dtype)
    node = ops.reshape(interleaved(parts), (*shape[:-1], parts[0].shape[-1] * len(parts)))
    as_bits = ops.cast if node.dtype == BOOL else ops.bitcast
    bits = _recut(as_bits(node, dtypes.unsigned(node.dtype)), dtypes.unsigned(real))
    node = ops.cast(bits, BOOL) if real == BOOL else ops.bitcast(bits, real)
    if dtype == real:
        return (ops.reshape(node, shape),)
    return tuple(ops.slice_axis(node, node.ndim - 1, start, shape[-1], 2) for start in (0, 1))


def reversed_bytes(node: Node) -> Node:
    if node.dtype.itemsize == 1:
        return node
    bits, last = ops.bitcast(node, dtypes.unsigned(node.dtype)), dtypes.bits(node.dtype) - 8
    moved = (
        ops.apply("left_shift", ops.apply("right_shift", bits, shift) & 0xFF, last - shift)
        for shift in range(0, last + 1, 8)
    )
    return ops.bitcast(reduce(operator.or_, moved), node.dtype)


def _as_bytes_lie(parts: Parts, swapped: bool) -> Parts:
    """From values to what the machine would read in their memory, or back."""
    return tuple(map(reversed_bytes, parts)) if swapped else parts


class Alias(TracedStorage):
    """Another array's memory as a different type. It holds nothing itself."""

    __slots__ = ("base",)

    def __init__(self, base: TracedArray, shape: Shape, dtype: DType, swapped: bool) -> None:
        strides = (*base.byte_strides[:-1], dtype.itemsize)
        self.base, self.shape, self.dtype, self.swapped = base, shape, dtype, swapped
        super().__init__(self.read(), strides)
        self.owner, self.swapped = base.storage.owner, swapped

    def read(self) -> Parts:
        memory = _as_bytes_lie(self.base.parts, self.base.is_swapped)
        return _as_bytes_lie(_converted(memory, self.shape, self.dtype), self.swapped)

    def _for_base(self, parts: Parts) -> Parts:
        memory = _converted(_as_bytes_lie(parts, self.swapped), self.base.sizes, self.base.dtype)
        return _as_bytes_lie(memory, self.base.is_swapped)

    @property
    def is_spared(self) -> bool:
        return self.base.storage.is_spared

    def replace(self, parts: Parts) -> None:
        self.base.store(self._for_base(parts))

    def update(self, first: int, values: Parts, index: Shape, mask: Node | None) -> None:
        changed = TracedStorage(self.read())
        changed.update(first, values, index, mask)
        marks = ops.full(values[0].shape, True, BOOL) if mask is None else mask
        self._store(changed, ops.update(ops.full(self.shape, False, BOOL), marks, index))

    def scatter(
        self, first: int, values: Parts, indices: Sequence[Node], combine: str | None
    ) -> None:
        changed = TracedStorage(self.read())
        changed.scatter(first, values, indices, combine)
        marks = ops.full(values[0].shape, True, BOOL)
        self._store(changed, ops.scatter(ops.full(self.shape, False, BOOL), marks, indices))

    def _store(self, changed: TracedStorage, touched: Node) -> None:
        """Write those of the base's elements that hold a piece of one that is touched."""
        base, mask = self.base, None
        if self.is_spared and not ops.uniform_value(touched):
            unit = min(base.itemsize, self.dtype.itemsize)
            pieces = (*self.shape, self.dtype.itemsize // unit)
            spread = ops.view(touched, pieces, sizes.axes(pieces)[:-1])
            by_element = ops.reshape(spread, (*base.sizes, base.itemsize // unit))
            mask = ops.reduce("maximum", by_element, (base.ndim,))
        base.store(self._for_base(changed.parts), mask=mask)


def reinterpret(x: TracedArray, dtype: DType, swapped: bool) -> TracedArray:
    if not x.ndim:
        if dtype.itemsize == x.itemsize:
            return reinterpret(x.viewed((1,), ()), dtype, swapped).viewed((), (0,))
        raise ValueError("Changing the dtype of a 0d array needs the itemsize to be unchanged")
    count, filled = x.sizes[-1], 0 not in x.sizes
    if filled and count != 1 and not layout.equal(x.byte_strides[-1], x.itemsize):
        if dtype.itemsize == x.itemsize:
            padded = x.viewed((*x.sizes, 1), sizes.axes((*x.sizes, 1))[:-1])
            return reinterpret(padded, dtype, swapped).viewed(x.sizes, (*sizes.axes(x.sizes), 0))
        raise ValueError(
            "To change to a dtype of a different size, the last axis must be contiguous"
        )
    message = "the new dtype's size must divide the size in bytes of the last axis"
    ops.require_same(count * x.itemsize % dtype.itemsize, 0, message)
    shape = (*x.sizes[:-1], count * x.itemsize // dtype.itemsize)
    return TracedArray(Alias(x, shape, dtype, swapped), shape, sizes.axes(shape), x.writeable)


def root(x: TracedArray) -> tuple[TracedStorage, sizes.Size]:
    """The storage that really holds an array, and the offset in bytes of its first element."""
    offset: sizes.Size = 0
    while True:
        offset += layout.placement(x.sizes, x.index, x.storage.strides)[0]
        offset += (x.component or 0) * x.itemsize
        if not isinstance(x.storage, Alias):
            return x.storage, offset
        x = x.storage.base
