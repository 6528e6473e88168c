"""Geometry of the parts of an array that a stage writes and reads."""

import math
from functools import lru_cache

from canela.types import sizes
from canela.types.sizes import Shape, Size, axes


def _renamed(size: Size) -> Size:
    """With counters of its own, so that it ranges independently of another index."""
    own = sizes.sweeping(size)
    return sizes.substitute(size, {s: sizes.symbol(f"{s}_", s.low, s.high) for s in own})


@lru_cache(1 << 12)
def disjoint(first: Shape, second: Shape) -> bool:
    """Whether two indices into an array provably never name the same element."""
    for a, b in zip(first, second, strict=True):
        gap = a - _renamed(b)
        if sizes.nonnegative(gap - 1) or sizes.nonnegative(-gap - 1):
            return True
        if not isinstance(gap, int) and gap.constant % math.gcd(*(c for _, c in gap.terms)):
            return True
    return False


@lru_cache(1 << 12)
def complement(index: Shape, region: Shape, shape: Shape) -> tuple[tuple[Shape, Shape], ...] | None:
    """The (shape, index) of boxes that cover all but `index`, or None if that is no plain box."""
    counters = {a: size for a, size in zip(axes(region), region, strict=True) if size != 1}
    starts: list[Size] = []
    extents: list[Size] = []
    for position in index:
        moving = [a for a in counters if a in sizes.symbols_of(position)]
        start = position - sum(moving, 0)
        if len(moving) > 1 or any(a in sizes.symbols_of(start, *starts) for a in moving):
            return None
        starts.append(start)
        extents.append(counters.pop(moving[0]) if moving else 1)
    if not sizes.symbols_of(*starts).isdisjoint(axes(region)):
        return None
    boxes = []
    for axis, (start, extent) in enumerate(zip(starts, extents, strict=True)):
        for first, count in ((0, start), (start + extent, shape[axis] - start - extent)):
            if count != 0:
                box = (*extents[:axis], count, *shape[axis + 1 :])
                corner = (*starts[:axis], first, *(0,) * (len(shape) - axis - 1))
                boxes.append((box, tuple(c + a for c, a in zip(corner, axes(box), strict=True))))
    return tuple(boxes)
