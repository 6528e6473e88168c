"""Strands, which are stages that run in one loop, and the axes along which they can be swept."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from canela.fusion.stages import Access, Stage, Storage
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, axes, estimate

_NEAR_STRIDE = 8
"""A read with a longer stride wants square tiles, which a sweep has not."""


@dataclass(frozen=True, slots=True)
class Track:
    """Along one axis of its storage, a stage writes at `slope * counter + offset`."""

    axis: int | None
    """The counter's axis of the domain. With none, it writes at the offset alone."""
    slope: int
    offset: Size


@dataclass(frozen=True, eq=False)
class Strand:
    """Stages with one domain that write at one index, and depend on each other only there."""

    stages: list[Stage]
    turn: int = 0

    @property
    def first(self) -> Stage:
        return self.stages[0]

    @property
    def written(self) -> list[Storage]:
        return [stage.storage for stage in self.stages]

    @property
    def reads(self) -> Iterator[Access]:
        return (read for stage in self.stages for read in stage.reads)


@lru_cache(1 << 12)
def tracks(written: Shape, domain: Shape) -> tuple[Track, ...] | None:
    """One for each axis of the storage, if what is written is a box, perhaps with strides."""
    own, found = axes(domain), []
    for position in written:
        moving = [k for k, axis in enumerate(own) if axis in sizes.sweeping(position)]
        if len(moving) != len(sizes.sweeping(position)) or len(moving) > 1:
            return None
        if not moving:
            found.append(Track(None, 1, position))
            continue
        counter = own[moving[0]]
        assert isinstance(counter, Symbol)
        if not isinstance(slope := sizes.coefficient(position, counter), int) or slope < 1:
            return None
        found.append(Track(moving[0], slope, position - slope * counter))
    used = [track.axis for track in found if track.axis is not None]
    return tuple(found) if used == list(range(len(domain))) else None


def can_sweep(stage: Stage) -> bool:
    if not stage.storage.shape or not stage.is_pointwise:
        return False
    if (found := tracks(stage.written, stage.domain)) is None:
        return False
    if found[-1].axis is None:
        return True
    lane = axes(stage.domain)[-1]
    assert isinstance(lane, Symbol)
    accesses = [(stage.storage, stage.written), *stage.reads]
    strides = (sizes.coefficient(sizes.dot(index, s.strides), lane) for s, index in accesses)
    return all(stride is None or abs(estimate(stride)) <= _NEAR_STRIDE for stride in strides)


def _touches(stage: Stage, other: Stage) -> list[Shape]:
    """Where `stage` reads or writes the storage that `other` writes."""
    accesses = [(stage.storage, stage.written), *stage.reads]
    return [index for storage, index in accesses if storage is other.storage]


def strands_of(stages: Sequence[Stage], turn: int = 0) -> list[Strand]:
    """Each stage joins the latest strand that it may, without passing one that it depends on."""
    found: list[Strand] = []
    for stage in stages:
        home = None
        for strand in reversed(found):
            shared = [i for x in strand.stages for i in (*_touches(stage, x), *_touches(x, stage))]
            is_alike = (strand.first.domain, strand.first.written) == (stage.domain, stage.written)
            if is_alike and all(index == stage.written for index in shared):
                home = strand
            if home or shared:
                break
        if home is None:
            found.append(home := Strand([], turn))
        home.stages.append(stage)
    return found


def relocated(stage: Stage, place: Callable[[Storage], Storage]) -> Stage:
    """The same work on other arrays."""
    return replace(
        stage,
        storage=place(stage.storage),
        sources={node: place(storage) for node, storage in stage.sources.items()},
        reads=[(place(storage), index) for storage, index in stage.reads],
    )


def lies_as_its_root(stage: Stage) -> bool:
    """Whether each of its storages can go by the name of its memory."""
    named = (stage.storage, *stage.sources.values())
    return all((s.shape, s.strides) == (s.root.shape, s.root.strides) for s in named)
