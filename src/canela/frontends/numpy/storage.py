"""The memory that traced arrays view: a node in memory order, which each write replaces."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from canela.frontends.numpy import context
from canela.graph import builder, ops
from canela.graph.builder import Builder
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import DType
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
    return ops.concatenate([ops.expand_dims(part, (rank,)) for part in parts], rank)


class Storage:
    """A block of memory. Its strides are in bytes, and those of C order unless given."""

    __slots__ = ("_strides", "dtype", "lent", "owner", "parts", "shape")

    def __init__(
        self, parts: Parts, strides: Shape | None = None, owner: Builder | None = None
    ) -> None:
        self.parts, self.shape, self.dtype = parts, parts[0].shape, type_of(parts)
        self.owner = owner or builder.current()
        self.lent = False
        """Whether it is the caller's memory, which writes must reach."""
        self._strides = strides

    @property
    def strides(self) -> Shape:
        if self._strides is None:
            dense = sizes.contiguous_strides(self.shape)
            self._strides = tuple(stride * self.dtype.itemsize for stride in dense)
        return self._strides

    def read(self) -> Parts:
        require_visible(self.owner)
        return self.parts

    def replace(self, parts: Parts) -> None:
        if builder.current() is not self.owner:
            raise context.unsupported(
                "a branch or loop body writes to an array from outside of it.",
                "Pass the array as an operand or as part of the loop's state, and return it.",
            )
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
