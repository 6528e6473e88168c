"""Finds the tiles that Winograd's method must leave to a direct sum.

The method mixes all inputs of a tile, so each result takes the rounding error of the largest. A
tile is *wide* if most non-zero inputs of one result are faint beside that, or if a sum could leave
the finite numbers.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add

from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Store
from canela.ir.scalar import Expr, read
from canela.targets.cpu.schedule.accumulators import Accumulator
from canela.targets.cpu.schedule.frame import Frame, Loop, within
from canela.types import dtypes
from canela.types.dtypes import BOOL, DType
from canela.types.sizes import Size

TAPS = 3
_FAINT = 2.0**-9
"""Of the tile's largest input."""
_GLANCE_WEIGHT = 3
"""One pixel is a small sample, so three quarters of it must be strong to spare the full count."""


class Survey:
    """Of one tile, whose input `load(row, column)` is that of the current one of `channels`."""

    def __init__(
        self, frame: Frame, load: Callable[[Size, Size], Expr], side: int, channels: Loop
    ) -> None:
        self.frame, self.load, self.side, self.channels = frame, load, side, channels
        self.dtype: DType = load(0, 0).dtype
        self.lanes = channels.fitted(2 * frame.machine.vector_bytes // self.dtype.itemsize)
        # As integers, magnitudes keep their order and NaN is the largest.
        self.bits = dtypes.signed(self.dtype)
        self.peak = self._accumulator("maximum")

    def _accumulator(self, kind: str) -> Accumulator:
        return Accumulator.make(self.frame, kind, self.bits, self.lanes, self.channels.stop, False)

    def start(self) -> Body:
        return tuple(self.peak.start(0))

    def take(self, values: Sequence[Expr]) -> list[Assign]:
        """Every input passes through here, while the transform has it in a register."""
        magnitudes = (scalar.bitcast(abs(value), self.bits) for value in values)
        return self.peak.take(reduce(lambda a, b: scalar.apply("max", a, b), magnitudes), 0)

    def _vote(self, row: Size, column: Size, least: Expr, weight: int) -> tuple[Body, Expr]:
        """A pixel's strong channels, less `weight` for each faint one. Zeros abstain."""
        total, magnitude = self._accumulator("add"), abs(self.load(row, column))
        faint = scalar.select(magnitude > 0, scalar.constant(-weight, self.bits), 0)
        count = total.take(scalar.select(magnitude > least, 1, faint), 0)
        return (*total.start(0), *self.channels.vector(self.lanes, (*count,))), total.result(True)

    def _square(self, first: Size, side: int) -> tuple[list[Loop], Size, Size]:
        loops = [Loop.over(self.frame.counter("pixel", side), side) for _ in range(2)]
        return loops, first + loops[0].counter, first + loops[1].counter

    def verdict(self, gain: Expr) -> tuple[Body, Expr]:
        """Whether the tile is wide. No sum exceeds `gain` times its largest input."""
        frame, side = self.frame, self.side
        peak = frame.variable("peak", self.dtype)
        doubt, wide = frame.variable("doubt", BOOL), frame.variable("wide", BOOL)
        least = read(peak) * _FAINT

        # Every window holds one of the four pixels in the middle. They settle most tiles.
        loops, row, column = self._square(side // 2 - 1, 2)
        count, vote = self._vote(row, column, least, _GLANCE_WEIGHT)
        glance = within(loops, (*count, Assign(doubt, read(doubt) | (vote <= 0))))

        votes = frame.allocate("votes", self.bits, side * side)
        loops, row, column = self._square(0, side)
        count, vote = self._vote(row, column, least, 1)
        full = within(loops, (*count, Store(votes, row * side + column, (vote,))))
        loops, row, column = self._square(0, side - TAPS + 1)
        places = ((row + i) * side + column + j for i, j in product(range(TAPS), repeat=2))
        window = reduce(add, (scalar.load(votes, place) for place in places))
        full += within(loops, (Assign(wide, read(wide) | (window < 0)),))

        return (
            Assign(peak, scalar.bitcast(self.peak.result(True), self.dtype)),
            Assign(wide, ~(read(peak) * gain < float("inf"))),
            Assign(doubt, scalar.constant(False, BOOL)),
            *glance,
            If(read(doubt), full),
        ), read(wide)
