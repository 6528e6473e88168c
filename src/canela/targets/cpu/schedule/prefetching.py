"""Asks early for what the processor does not foresee: rows read in short runs, and new pages."""

from collections.abc import Iterable, Sequence

from canela.fusion.stages import Storage
from canela.ir import scalar
from canela.ir.loops import Body, Prefetch
from canela.ir.scalar import Buffer, Expr
from canela.targets.cpu.schedule.frame import Frame
from canela.types import sizes
from canela.types.sizes import Size, Symbol, estimate

LINE = 64
PAGE = 4096
_LEAST_BYTES = 1 << 20
"""A smaller array is likely to be in a near cache."""


def is_large(storage: Storage) -> bool:
    return estimate(sizes.product(storage.shape)) * storage.dtype.itemsize >= _LEAST_BYTES


def _large(frame: Frame) -> set[Buffer]:
    return {buffer for storage, buffer in frame.buffers.items() if is_large(storage)}


def ahead(
    frame: Frame,
    values: Iterable[Expr],
    lane: Symbol | None,
    width: int,
    moved: Symbol,
    distance: Size,
) -> Body:
    """For a vector of each contiguous load, what it reads once `moved` has gone that much on.

    With no `lane`, each load is the first of `width` contiguous elements.
    """
    large = _large(frame)
    loads = [part.attribute for part in scalar.postorder(values) if part.op == "load"]
    return tuple(
        Prefetch(buffer, offset + step * distance + start)
        for buffer, offset in loads
        if buffer in large and not scalar.definitions(offset) and distance != 0
        if lane is None or sizes.coefficient(offset, lane) == 1
        if (step := sizes.coefficient(offset, moved)) not in (0, None)
        for start in range(0, width, LINE // buffer.dtype.itemsize)
    )


def leading(frame: Frame, values: Sequence[Expr], lane: Symbol, width: int) -> Body:
    """If some array is read at several places, as a stencil's is: what lies ahead in each array.

    The reads that hit the cache hold up the processor's own prefetches for the one that misses.
    """
    places: dict[Buffer, list[Expr]] = {}
    for part in scalar.postorder(values):
        if part.op == "load" and sizes.coefficient(part.attribute[1], lane) in (1, 2):
            places.setdefault(part.attribute[0], []).append(part)
    if all(len(loads) == 1 for loads in places.values()):
        return ()
    early: Body = ()
    for buffer, loads in places.items():
        if buffer in _large(frame):
            last = max((load.attribute[1] for load in loads), key=_typical)
            step = estimate(sizes.coefficient(last, lane) or 1)
            lines = range(0, width * step, LINE // buffer.dtype.itemsize)
            distance = PAGE // buffer.dtype.itemsize
            if not scalar.definitions(last):
                early += tuple(Prefetch(buffer, last + distance + start) for start in lines)
    return early


def _typical(offset: Size) -> int:
    """Its value away from the ends of every axis."""
    value = sizes.substitute(offset, {each: estimate(each) for each in sizes.symbols_of(offset)})
    assert isinstance(value, int)
    return value
