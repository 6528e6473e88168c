"""Finds the groups that one kernel can serve.

Groups with the same skeleton differ only in numbers: sizes, offsets and constants. Equal ones
always share a kernel. Where a Python loop makes many that differ, the numbers that vary become
the parameters of one kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from canela.fusion.grouping import Group
from canela.fusion.materialise import is_scalar_constant
from canela.fusion.stages import Stage, Storage, make_stage
from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, axes

_MOST_VARIANTS = 4


@dataclass(frozen=True, eq=False)
class Member:
    """How one group calls a shared kernel."""

    model: Group
    """The group that the kernel is generated from."""
    storages: dict[Storage, Storage]
    """For each of the model's, the caller's."""
    values: dict[Symbol, Size]


@dataclass
class _Outline:
    """A group, taken apart into what a family has in common and the numbers."""

    group: Group
    skeleton: list[Hashable] = field(default_factory=list)
    numbers: list[Any] = field(default_factory=list)
    storages: dict[Storage, int] = field(default_factory=dict)
    constants: dict[int, Node] = field(default_factory=dict)
    """The scalar constants, by their position in `numbers`."""


@lru_cache(1 << 12)
def _shape_parts(shape: Shape) -> tuple[Hashable, Shape]:
    return tuple(size == 1 for size in shape), tuple(size for size in shape if size != 1)


@lru_cache(1 << 14)
def _index_parts(index: Shape, shape: Shape) -> tuple[tuple[Any, ...], Shape]:
    """An index as its form and its offsets. A position that is not affine is all form."""
    counters = {a: 0 for a in axes(shape) if isinstance(a, Symbol)}
    form: list[Hashable] = []
    offsets: list[Size] = []
    for position in index:
        slopes = tuple(sizes.coefficient(position, a) for a in counters)
        if all(isinstance(slope, int) for slope in slopes):
            form.append(slopes)
            offsets.append(sizes.substitute(position, counters))
        else:
            form.append(position)
    return tuple(form), tuple(offsets)


def _index_of(node: Node) -> Shape | None:
    match node.op:
        case op.View(index):
            return index
        case op.Iota(formula):
            return (formula,)
    return None


def _ordered(stage: Stage) -> Iterator[Node]:
    """The nodes of a stage, each after its operands."""
    seen: set[Node] = set()
    pending = [(stage.value, False)]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if node not in stage.sources:
                pending.extend((x, False) for x in _evaluated(node))


def _evaluated(node: Node) -> tuple[Node, ...]:
    return node.operands[1:] if isinstance(node.op, op.Scatter) else node.operands


def _outline(group: Group) -> _Outline:
    outline = _Outline(group, [group.shared])
    skeleton, numbers, storages = outline.skeleton, outline.numbers, outline.storages

    def add(parts: tuple[Hashable, Shape]) -> Hashable:
        numbers.extend(parts[1])
        return parts[0]

    def name(storage: Storage) -> int:
        if storage not in storages:
            storages[storage] = len(storages)
            dense = storage.strides == sizes.contiguous_strides(storage.shape)
            form = add(_shape_parts(storage.shape)), None if dense else storage.strides
            skeleton.append((form, storage.dtype, storage in group.private))
        return storages[storage]

    wholes: dict[object, int] = {}
    for stage in group.stages:
        local: dict[Node, int] = {}
        for node in _ordered(stage):
            local[node] = len(local)
            if node in stage.sources:
                skeleton.append(name(stage.sources[node]))
                continue
            form: Hashable = node.op
            if is_scalar_constant(node):
                assert isinstance(node.op, op.Constant)
                outline.constants[len(numbers)] = node
                numbers.append(node.op.value.tobytes())
                form = None
            shape = add(_shape_parts(node.shape))
            if (index := _index_of(node)) is not None:
                form = add(_index_parts(index, node.shape))
            skeleton.append((form, shape, node.dtype, *(local[x] for x in _evaluated(node))))
        whole = wholes.setdefault(stage.whole or stage, len(wholes))
        skeleton.append(
            (
                name(stage.storage),
                add(_index_parts(stage.index, stage.value.shape)),
                whole,
                stage.order,
            )
        )
    return outline


def _rebuild(group: Group, numbers: Iterator[Any]) -> tuple[Group, dict[Storage, Storage]]:
    """A copy of the group that takes its numbers in the order in which `_outline` lists them.

    A constant's number is None to keep it, or the storage to load it from.
    """
    storages: dict[Storage, Storage] = {}

    def shape_like(shape: Shape) -> Shape:
        return tuple(1 if size == 1 else next(numbers) for size in shape)

    def index_like(index: Shape, old: Shape, new: Shape) -> Shape:
        counters = [a for a in axes(new) if isinstance(a, Symbol)]
        return tuple(
            next(numbers) + sizes.dot(form, counters)
            if isinstance(form, tuple)
            else sizes.index_at((form,), old, axes(new))[0]
            for form in _index_parts(index, old)[0]
        )

    def storage_like(old: Storage) -> Storage:
        if old not in storages:
            shape = shape_like(old.shape)
            dense = old.strides == sizes.contiguous_strides(old.shape)
            strides = sizes.contiguous_strides(shape) if dense else old.strides
            storages[old] = Storage(shape, old.dtype, strides, old.role)
        return storages[old]

    stages = []
    for stage in group.stages:
        copies: dict[Node, Node] = {}
        homes: dict[Node, Storage] = {}
        for node in _ordered(stage):
            home, primitive, operands = None, node.op, node.operands
            if node in stage.sources:
                home = storage_like(stage.sources[node])
                primitive, shape, operands = op.Input("source"), home.shape, ()
            else:
                if is_scalar_constant(node) and (home := next(numbers)):
                    primitive = op.Input("constant")
                shape = shape_like(node.shape)
                operands = tuple(copies.get(x, x) for x in operands)
                if (index := _index_of(node)) is not None:
                    index = index_like(index, node.shape, shape)
                    primitive = op.View(index) if operands else op.Iota(index[0])
            copies[node] = Node(primitive, operands, shape, node.dtype, node.location, node.scope)
            if home:
                homes[copies[node]] = home
        value, storage = copies[stage.value], storage_like(stage.storage)
        index = index_like(stage.index, stage.value.shape, value.shape)
        stages.append(
            make_stage(storage, value, index, homes, stage.location, stage.reason, stage.order)
        )
        stages[-1].whole = stage.whole
    private = {storages[storage] for storage in group.private}
    return Group(stages, group.shared, private, group.cut), storages


def _generalise(outlines: Sequence[_Outline], constant: Callable[[Node], Storage]) -> list[Member]:
    first = outlines[0]
    parameters: dict[tuple[Any, ...], Symbol] = {}
    loaded: dict[int, Storage] = {}
    numbers: list[Any] = []
    for slot, column in enumerate(zip(*(outline.numbers for outline in outlines), strict=True)):
        varies = len(set(column)) > 1
        if slot in first.constants:
            if varies:
                loaded[slot] = Storage.like(first.constants[slot], "constant")
            numbers.append(loaded.get(slot))
        elif varies and column not in parameters:
            low = 0 if all(map(sizes.nonnegative, column)) else None
            parameters[column] = sizes.symbol(f"p{len(parameters)}", low)
            numbers.append(parameters[column])
        else:
            numbers.append(parameters.get(column, column[0]))
    model, copies = _rebuild(first.group, iter(numbers))
    order = [copies[storage] for storage in first.storages]
    return [
        Member(
            model,
            dict(zip(order, outline.storages, strict=True))
            | {storage: constant(outline.constants[slot]) for slot, storage in loaded.items()},
            {symbol: column[k] for column, symbol in parameters.items()},
        )
        for k, outline in enumerate(outlines)
    ]


def share_kernels(
    groups: Sequence[Group], constant: Callable[[Node], Storage]
) -> dict[Group, Member]:
    """`constant` gives storage that holds a scalar constant."""
    families: defaultdict[Hashable, list[_Outline]] = defaultdict(list)
    for group in groups:
        outline = _outline(group)
        families[tuple(outline.skeleton)].append(outline)
    members: dict[Group, Member] = {}
    for family in families.values():
        by_line: defaultdict[Hashable, list[_Outline]] = defaultdict(list)
        for outline in family:
            by_line[outline.group.stages[-1].location].append(outline)
        models: dict[Hashable, _Outline] = {}
        for outlines in by_line.values():
            if len({tuple(outline.numbers) for outline in outlines}) > _MOST_VARIANTS:
                shared = _generalise(outlines, constant)
                members |= {o.group: member for o, member in zip(outlines, shared, strict=True)}
                continue
            for outline in outlines:
                model = models.setdefault(tuple(outline.numbers), outline)
                storages = dict(zip(model.storages, outline.storages, strict=True))
                members[outline.group] = Member(model.group, storages, {})
    return members
