"""What a sweep does when: all that its kernel needs to know besides the stages.

The rows of every array are cut into the same number of *blocks*, so a block of a pyramid's finer
level has more rows. A unit of work takes a *strip* of blocks. At each step of its way down, every
stage does one block, a fixed number behind the step. Long rows are cut into *tiles* of columns,
which a unit takes one after another. Axes before the rows' own are a batch.
"""

from dataclasses import dataclass

from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol

LAUNCH = sizes.symbol("launch")
"""Counts the launches of a sweep that has several."""


@dataclass(frozen=True, slots=True)
class Span:
    """A range of offsets, with both ends included."""

    low: int
    high: int

    def __add__(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))

    def __neg__(self) -> "Span":
        return Span(-self.high, -self.low)

    @property
    def width(self) -> int:
        return self.high - self.low


HERE = Span(0, 0)


@dataclass(frozen=True, slots=True)
class Line:
    """Where some consecutive stages of the group run. They share their loops."""

    stages: int
    scale: int
    """Rows in a block."""
    lag: int
    """Blocks behind the step."""
    rows: Span
    """What is added to the two ends of the strip, in blocks."""
    columns: Span
    """Likewise to those of the tile, in columns."""
    turn: int = 0
    """Which of a period's passes it belongs to."""


@dataclass(frozen=True, slots=True)
class Ring:
    """An array of which only the latest rows exist, in scratch memory."""

    stage: int
    """The first that writes it."""
    scale: int
    blocks: int
    columns: Span


@dataclass(frozen=True, slots=True)
class Passes:
    """The passes of a loop that a sweep stands for. Its stages are those of one *period*."""

    count: Size
    counter: Symbol | None
    period: int
    repeats: int
    """Periods in one sweep."""
    rows: Span
    """What each period adds to the `rows` of every line. Its lag grows as their end recedes."""
    columns: int
    """How far each period moves the tiles back."""


@dataclass(frozen=True, slots=True)
class Sweep:
    batch: Shape
    blocks: Size
    is_cyclic: bool
    """Whether the first block follows the last, as for a rolled array."""
    height: int
    """The least blocks in a strip."""
    strips: Size
    tile: int | None
    """Columns in a tile, if rows are cut."""
    tiles: Size
    lines: tuple[Line, ...]
    rings: tuple[Ring, ...] = ()
    passes: Passes | None = None
    """If given, no element is computed twice. Strips narrow from stage to stage, and a second
    launch fills the wedges that this leaves at their seams."""

    @property
    def phases(self) -> int:
        if self.passes is None:
            return 1
        return 1 if {self.passes.rows, *(line.rows for line in self.lines)} == {HERE} else 2

    @property
    def launches(self) -> Size:
        if self.passes is None:
            return 1
        at_once = self.passes.period * self.passes.repeats
        return self.phases * sizes.ceil_divide(self.passes.count, at_once)
