"""A stage is one loop nest's worth of work: it computes a value and writes it to storage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, TypeAlias

from canela.errors import Location
from canela.fusion.indexing import (
    independent_axes,
    indexed_position,
    iteration_shape,
    operand_indices,
)
from canela.fusion.materialise import own_cost
from canela.graph import nodes as op
from canela.graph import staged
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.types.sizes import Shape, Size, axes, counter, index_at

_POINTWISE = (
    op.Map, op.Cast, op.View, op.Iota, op.Gather, op.Constant,
    staged.Unrolled, staged.Keep, staged.Masked,
)  # fmt: skip

Role: TypeAlias = Literal["temporary", "argument", "constant", "state", "borrowed"]
"""What a branch or loop body is handed to overwrite is "state", and else "borrowed"."""


@dataclass(eq=False, slots=True)
class Storage:
    """An array in memory, which may hold several versions of a value in turn."""

    shape: Shape
    dtype: DType
    strides: Shape
    role: Role = "temporary"
    value: Array | None = None
    """That of a constant."""
    memory: Storage | None = None
    """Another storage, if this one is only a name for the memory of that."""
    traded: bool = False
    """Whether a branch or loop may exchange its memory for other memory."""

    @property
    def root(self) -> Storage:
        return self if self.memory is None else self.memory.root

    @staticmethod
    def like(node: Node, role: Role = "temporary") -> Storage:
        return Storage(node.shape, node.dtype, sizes.contiguous_strides(node.shape), role)


Access: TypeAlias = tuple[Storage, Shape]


@dataclass(eq=False, slots=True)
class Stage:
    """`storage[index] = value`. All its accesses are written in `axes(domain)`."""

    storage: Storage
    value: Node
    index: Shape
    """Written in `axes(value.shape)`."""
    location: Location | None
    reason: str
    """Why the value is stored."""
    order: tuple[int, ...]
    """The value's axes that may run in any order."""
    domain: Shape
    """Their sizes."""
    point: Shape
    """The value's index at `axes(domain)`, with counters of their own for the other axes."""
    written: Shape
    sources: dict[Node, Storage] = field(default_factory=dict)
    """The nodes that are loaded rather than computed."""
    reads: list[Access] = field(default_factory=list)
    formulas: list[Size] = field(default_factory=list)
    computed: list[Node] = field(default_factory=list)
    cost: int = 0
    whole: object = None
    """Shared by stages that write disjoint parts of one storage."""

    @property
    def copies(self) -> bool:
        return self.value in self.sources

    @property
    def is_pointwise(self) -> bool:
        return self.copies or isinstance(self.value.op, _POINTWISE)


@lru_cache(1 << 12)
def _domain(shape: Shape, free: tuple[int, ...]) -> tuple[Shape, Shape]:
    domain = tuple(shape[k] for k in free)
    named = dict(zip(free, axes(domain), strict=True))
    return domain, tuple(named.get(k, counter(f"s{k}", size)) for k, size in enumerate(shape))


def make_stage(
    storage: Storage,
    value: Node,
    index: Shape,
    homes: Mapping[Node, Storage],
    location: Location | None,
    reason: str,
    order: tuple[int, ...] | None = None,
) -> Stage:
    """Nodes in `homes` are loaded from there, and all else below `value` is computed.

    `order` lists the value's independent axes as the domain is to have them.
    """
    if value in homes:
        shape, free = value.shape, [k for k, size in enumerate(value.shape) if size != 1]
    else:
        shape, free = iteration_shape(value), independent_axes(value)
    order = order or tuple(free)
    domain, point = _domain(shape, order)
    if isinstance(value.op, op.Scatter) and value not in homes:
        written = indexed_position(value.operands[2:], point, value.shape)
    else:
        written = index_at(index, value.shape, point)
    stage = Stage(storage, value, index, location, reason, order, domain, point, written)
    pending, seen = [(value, point)], {(value, point)}
    computed: dict[Node, None] = {}
    while pending:
        node, at = pending.pop()
        if (home := homes.get(node)) is not None:
            stage.sources[node] = home
            stage.reads.append((home, at))
            continue
        computed[node] = None
        stage.cost += own_cost(node)
        if isinstance(node.op, op.Iota):
            stage.formulas += index_at((node.op.formula,), node.shape, at)
        for read in operand_indices(node, at):
            if read not in seen:
                seen.add(read)
                pending.append(read)
    stage.computed = list(computed)
    return stage
