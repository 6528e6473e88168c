"""The memory that traced arrays view: a node in memory order, which each write replaces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from canela.arrays.values import context
from canela.graph import builder, ops
from canela.graph.builder import Builder
from canela.graph.nodes import Node, View
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64, DType
from canela.types.sizes import Shape

Parts: TypeAlias = tuple[Node, ...]
"""One node, or the real and imaginary parts of complex numbers."""

COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
_PART_TYPES = {COMPLEX64: dtypes.FLOAT32, COMPLEX128: dtypes.FLOAT64}
_COMPLEX_TYPES = {part: whole for whole, part in _PART_TYPES.items()}


def part_type(dtype: DType) -> DType:
    return _PART_TYPES.get(dtype, dtype)


def type_of(parts: Parts) -> DType:
    return parts[0].dtype if len(parts) == 1 else _COMPLEX_TYPES[parts[0].dtype]


def interleaved(parts: Parts) -> Node:
    """As memory holds them: complex numbers get a last axis of size 2."""
    if len(parts) == 1:
        return parts[0]
    rank = parts[0].ndim
    if isinstance(parts[0].op, View):
        (pairs,) = parts[0].operands
        if pairs.shape == (*parts[0].shape, 2) and all(
            part.op == View((*sizes.axes(part.shape), k)) and part.operands[0] is pairs
            for k, part in enumerate(parts)
        ):
            return pairs
    return ops.concatenate([ops.expand_dims(part, (rank,)) for part in parts], rank)


class TracedStorage:
    """A block of memory. Its strides are in bytes, and those of C order unless given."""

    __slots__ = ("_strides", "_whole", "dtype", "lent", "owner", "parts", "shape", "swapped")

    def __init__(
        self, parts: Parts, strides: Shape | None = None, owner: Builder | None = None
    ) -> None:
        self.parts, self.shape, self.dtype = parts, parts[0].shape, type_of(parts)
        self.owner = owner or builder.current()
        self.lent = False
        """Whether it is the caller's memory, which writes must reach."""
        self.swapped = False
        """Whether its bytes are in the other order than the machine's. `parts` never are."""
        self._strides = strides
        self._whole = False
        """Whether every element has been written."""

    @property
    def is_spared(self) -> bool:
        """Whether it is the caller's, and has elements that the function has not written.

        Then each version is an update or scatter of the last, so that only those are stored to.
        """
        return self.lent and not self._whole

    @property
    def strides(self) -> Shape:
        if self._strides is None:
            dense = sizes.contiguous_strides(self.shape)
            self._strides = tuple(stride * self.dtype.itemsize for stride in dense)
        return self._strides

    @property
    def version(self) -> tuple[Parts, bool]:
        """All that a write changes. Setting it is no write."""
        return self.parts, self._whole

    @version.setter
    def version(self, version: tuple[Parts, bool]) -> None:
        self.parts, self._whole = version

    def read(self) -> Parts:
        require_visible(self.owner)
        return self.parts

    def update(self, first: int, values: Parts, index: Shape, mask: Node | None) -> None:
        """Overwrite `self[index]` where the mask is true, in the parts from `first` on."""
        stored, shape = list(self.read()), values[0].shape
        if mask is not None:
            olds = (ops.view(part, shape, index) for part in stored[first:])
            values = tuple(ops.where(mask, *pair) for pair in zip(values, olds, strict=False))
        covers = sizes.product(shape) == sizes.product(self.shape)
        if covers and index == ops.reshape_index(self.shape, shape):
            values = tuple(ops.reshape(value, self.shape) for value in values)
            mask = None if mask is None else ops.reshape(mask, self.shape)
            index = sizes.axes(self.shape)
            if mask is None and len(values) == len(stored):
                self.replace(values)
                return
        if not self.is_spared:
            for position, value in enumerate(values, first):
                stored[position] = ops.update(stored[position], value, index)
            self.replace(tuple(stored))
            return
        memory = interleaved(self.parts)
        for position, value in enumerate(values, first):
            memory = ops.update(memory, value, (*index, position)[: memory.ndim], mask)
        self._advance(self.parts_of(memory))

    def scatter(
        self, first: int, values: Parts, indices: Sequence[Node], combine: str | None
    ) -> None:
        """As `ops.scatter`, in the parts from `first` on."""
        memory = interleaved(self.read())
        for position, value in enumerate(values, first):
            places = [*indices, ops.constant(position, INT64)][: memory.ndim]
            memory = ops.scatter(memory, value, places, combine)
        self._advance(self.parts_of(memory))

    def parts_of(self, memory: Node) -> Parts:
        if len(self.parts) == 1:
            return (memory,)
        return tuple(ops.view(memory, self.shape, (*sizes.axes(self.shape), k)) for k in (0, 1))

    def replace(self, parts: Parts) -> None:
        """Overwrite every element."""
        self._advance(parts)
        self._whole = True

    def _advance(self, parts: Parts) -> None:
        context.tracing().before_write(self)
        self.parts = parts
        if self.lent:
            context.tracing().unwritten[self] = None


def require_visible(owner: Builder) -> None:
    """Refuse a value that was made in another trace, or in a branch or loop body now closed."""
    context.tracing()
    scope: Builder | None = builder.current()
    while scope is not owner:
        if scope is None:
            raise context.escaped()
        scope = scope.parent
