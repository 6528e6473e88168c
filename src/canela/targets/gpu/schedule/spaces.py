"""Sorts a group's stages into nests: runs of stages that one pass over a row computes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.graph.nodes import Op, Reduce
from canela.lowering.reshaping import choose_loops
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, axes, counter


@dataclass(frozen=True)
class Space:
    """What a stage passes over within one row."""

    shape: Shape
    limit: Size | None = None
    """For a chunk of an axis, how much of that is left; written in `axes` of the rows."""


@dataclass(frozen=True)
class Nest:
    space: Space
    stages: list[Stage]


def primitive(stage: Stage) -> Op | None:
    """What the stage computes last; None if it only copies."""
    return None if stage.copies else stage.value.op


def reduction(stage: Stage) -> Reduce | None:
    return found if isinstance(found := primitive(stage), Reduce) else None


def space_of(stage: Stage, shared: int) -> Space:
    if (reduce := reduction(stage)) is None:
        return Space(stage.domain[shared:])
    (axis,) = reduce.axes
    extent = stage.value.operands[0].shape[axis]
    if reduce.chunk is None:
        return Space((extent,))
    return Space((reduce.chunk,), extent - stage.point[axis] * reduce.chunk)


def _accesses(stage: Stage, shared: int) -> Iterator[tuple[Storage, Space, Shape]]:
    """The write, and then the reads, with a reduction's counter as one more axis of its domain."""
    space, renamed = space_of(stage, shared), {}
    yield stage.storage, Space(stage.domain[shared:]), stage.written
    if reduction(stage) and isinstance(own := counter("r", space.shape[0]), Symbol):
        renamed[own] = axes(stage.domain + space.shape)[-1]
    for storage, index in stage.reads:
        yield storage, space, tuple(sizes.substitute(position, renamed) for position in index)


def aligned_storage(group: Group) -> set[Storage]:
    """What is written, and then read only at the very element that the reader itself wrote.

    It can pass from stage to stage in registers. Every thread of a row computes what the row
    has only one of.
    """
    uses: defaultdict[Storage, list[tuple[Space, Shape]]] = defaultdict(list)
    writes: defaultdict[Storage, set[tuple[Space, Shape]]] = defaultdict(set)
    for stage in group.stages:
        for k, (storage, space, index) in enumerate(_accesses(stage, group.shared)):
            uses[storage].append((space, index))
            if k == 0:
                writes[storage].add((space, index))
    return {
        storage
        for storage, ((home, written), *others) in writes.items()
        if not others
        and all(i == written and (space == home or not home.shape) for space, i in uses[storage])
    }


def _conflicts(earlier: Stage, later: Stage) -> set[Storage]:
    found = {earlier.storage} & {*later.sources.values()}
    found |= {later.storage} & {*earlier.sources.values()}
    if earlier.storage is later.storage and earlier.whole is not (later.whole or earlier):
        found.add(later.storage)
    return found


def nests(stages: Sequence[Stage], shared: int, aligned: set[Storage]) -> list[Nest]:
    """Each stage joins the latest nest of its space that it can reach and need not wait for."""
    found: list[Nest] = []
    for stage in stages:
        space, home = space_of(stage, shared), None
        for nest in reversed(found):
            conflicts = {s for other in nest.stages for s in _conflicts(other, stage)}
            unfinished = {s.storage for s in [*nest.stages, stage] if reduction(s)}
            if nest.space == space and conflicts <= aligned - unfinished:
                home = nest
            if home or conflicts:
                break
        if home is None:
            found.append(home := Nest(space, []))
        home.stages.append(stage)
    return found


def offsets(stages: Sequence[Stage]) -> list[Size]:
    """Every address and formula, written in the axes of each stage's domain."""
    accesses = (a for stage in stages for a in [(stage.storage, stage.written), *stage.reads])
    found = [sizes.dot(index, storage.strides) for storage, index in accesses]
    return found + [formula for stage in stages for formula in stage.formulas]


def loops_over(stages: Sequence[Stage], start: int, stop: int | None = None) -> Shape:
    """A reshape of some axes of the first stage's domain that keeps the addresses plain."""
    domain = stages[0].domain
    return choose_loops(axes(domain)[start:stop], domain[start:stop], offsets(stages)) or (1,)


def locate(stage: Stage, position: Shape) -> tuple[Shape, Shape]:
    """The index of the stage's value, and that in its storage, at a position of its domain."""
    return (
        sizes.index_at(stage.point, stage.domain, position),
        sizes.index_at(stage.written, stage.domain, position),
    )
