"""Asks early for what the processor does not foresee: rows read in short runs, and new pages."""

from collections.abc import Iterable

from canela.ir import scalar
from canela.ir.loops import Body, Prefetch
from canela.ir.scalar import Expr
from canela.targets.cpu.schedule.frame import Frame
from canela.types import sizes
from canela.types.sizes import Size, Symbol, estimate

LINE = 64
PAGE = 4096
_LEAST_BYTES = 1 << 20
"""A smaller array is likely to be in a near cache."""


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
    large = {
        buffer
        for storage, buffer in frame.buffers.items()
        if estimate(sizes.product(storage.shape)) * buffer.dtype.itemsize >= _LEAST_BYTES
    }
    loads = [part.attribute for part in scalar.postorder(values) if part.op == "load"]
    return tuple(
        Prefetch(buffer, offset + step * distance + start)
        for buffer, offset in loads
        if buffer in large and not scalar.definitions(offset) and distance != 0
        if lane is None or sizes.coefficient(offset, lane) == 1
        if (step := sizes.coefficient(offset, moved)) not in (0, None)
        for start in range(0, width, LINE // buffer.dtype.itemsize)
    )
