"""Reading an array between its elements: along one axis, or at arbitrary points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Literal, TypeAlias

from canela.graph import ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import FLOAT64, INT64
from canela.types.sizes import Size

Border: TypeAlias = Callable[[Node, Size], Node]
"""(int64 position, the axis's size) to the position that is read. One out of range reads zero."""
BorderName: TypeAlias = Literal["zeros", "border", "reflection"]
Tap: TypeAlias = tuple[Node, Node]
"""An int64 position and its weight."""


@dataclass(frozen=True, slots=True)
class Kernel:
    """An interpolation kernel; `cubic` is the coefficient of Keys' cubic convolution."""

    kind: Literal["linear", "cubic"]
    cubic: float = -0.75

    @property
    def radius(self) -> int:
        return 1 if self.kind == "linear" else 2

    def weight(self, offset: Node) -> Node:
        d, a = ops.apply("absolute", offset), self.cubic
        if self.kind == "linear":
            return ops.apply("maximum", 1 - d, 0)
        near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return ops.where(d <= 1, near, ops.where(d < 2, far, 0))

    def taps(self, point: Node, reach: int | None = None, squeeze: float = 1.0) -> list[Tap]:
        """Those around `point`, `reach` on each side, of the kernel stretched by `1 / squeeze`."""
        reach, below = reach or self.radius, ops.apply("floor", point)
        first, fraction = ops.saturate(below, INT64), point - below
        offsets = range(1 - reach, reach + 1)
        return [(first + k, self.weight((k - fraction) * squeeze)) for k in offsets]


def total(terms: Sequence[Node]) -> Node:
    return reduce(lambda a, b: a + b, terms)


def inside(position: Node, size: Size) -> Node:
    return (position >= 0) & (position < ops.size_value(size))


def within(taps: Sequence[Tap], size: Size) -> list[Tap]:
    """With no weight on the positions past an edge."""
    return [(at, ops.where(inside(at, size), weight, 0)) for at, weight in taps]


def normalised(taps: Sequence[Tap]) -> list[Tap]:
    whole = total([weight for _, weight in taps])
    return [(at, weight / whole) for at, weight in taps]


def resample_axis(x: Node, axis: int, taps: Sequence[Tap]) -> Node:
    """The taps are vectors as long as the new axis. Positions past an edge read the edge."""
    trailing = (1,) * (x.ndim - 1 - axis)
    spread = [(at, ops.reshape(weight, weight.shape + trailing)) for at, weight in taps]
    return total([ops.take(x, at, axis) * ops.cast(weight, x.dtype) for at, weight in spread])


def sample_terms(
    x: Node, leading: Sequence[Node], taps: Sequence[Sequence[Tap]], border: Border | None = None
) -> list[Node]:
    """The weighted elements whose sum is the value at each point.

    `leading` indexes the first axes of `x`, and each later axis has its taps; all broadcast.
    """
    space, terms = x.shape[len(leading) :], []
    for corner in product(*taps):
        places = [
            border(position, size) if border else position
            for (position, _), size in zip(corner, space, strict=True)
        ]
        valid = reduce(lambda a, b: a & b, map(inside, places, space))
        weight = reduce(lambda a, b: a * b, (weight for _, weight in corner))
        value = ops.gather(x, [*leading, *places])
        terms.append(ops.where(valid, value * ops.cast(weight, x.dtype), 0))
    return terms


def clamp(position: Node, size: Size) -> Node:
    last = ops.cast(ops.size_value(size - 1), position.dtype)
    return ops.apply("minimum", ops.apply("maximum", position, 0), last)


def reflect(point: Node, size: Size, through_centres: bool) -> Node:
    """Mirrors a coordinate at the outer elements' centres, or else at their far edges."""
    margin = 0.0 if through_centres else 0.5
    span = ops.cast(ops.size_value(size), point.dtype) - (1 - 2 * margin)
    folded = ops.apply("remainder", point + margin, span * 2)
    return ops.where(span > 0, ops.apply("minimum", folded, span * 2 - folded) - margin, 0)


def grid_sample(
    x: Node, grid: Node, kernel: Kernel | None, border: BorderName, corners: bool
) -> Node:
    """`x` is [batch, channels, *space] and `grid` is [batch, *points, axes], the last axis first.

    Coordinates run from -1 to 1: between the corner elements' centres or else their far edges.
    With no kernel, the nearest element is read.
    """
    rank = x.ndim - 2
    ops.require_same(grid.shape[-1], rank, "the grid has {} coordinates for {} axes")
    ops.require_same(grid.shape[0], x.shape[0], "the batch sizes {} and {} differ")

    def mirrored(at: Node, size: Size) -> Node:
        return ops.saturate(reflect(ops.cast(at, FLOAT64), size, corners), INT64)

    taps = []
    for axis, size in enumerate(x.shape[2:]):
        picked = ops.slice_axis(widen(grid), grid.ndim - 1, rank - 1 - axis, 1)
        unit = ops.move_axis(picked, grid.ndim - 1, 1) + 1
        extent = ops.cast(ops.size_value(size), unit.dtype)
        point = unit / 2 * (extent - 1) if corners else (unit * extent - 1) / 2
        if kernel is None:
            point = reflect(point, size, corners) if border == "reflection" else point
            taps.append(
                [(ops.saturate(ops.apply("rint", point), INT64), ops.constant(1, unit.dtype))]
            )
        else:
            taps.append(kernel.taps(point))
    lead = (*x.shape[:2], *(1,) * rank)
    image = widen(x) if dtypes.is_float(x.dtype) else ops.cast(x, FLOAT64)
    rule = {"zeros": None, "border": clamp, "reflection": mirrored}[border]
    terms = sample_terms(image, [ops.iota(lead, 0), ops.iota(lead, 1)], taps, rule)
    return ops.saturate(total(terms), x.dtype)
