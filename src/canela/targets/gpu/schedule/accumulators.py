"""A reduction's running results in one thread, and how its team folds them at the end."""

import math

from canela.ir import scalar
from canela.ir.loops import Assign, Body, Store
from canela.ir.scalar import Expr, Variable, load, read, select
from canela.ir.threads import TeamReduce
from canela.lowering import combining
from canela.targets.gpu.schedule.frame import Frame
from canela.targets.gpu.schedule.teams import Teams
from canela.types import dtypes
from canela.types.dtypes import INT32, INT64, DType
from canela.types.sizes import Size


class Running:
    """A reduction whose result does not depend on the order."""

    def __init__(self, frame: Frame, teams: Teams, kind: str, dtype: DType) -> None:
        self.frame, self.teams, self.kind = frame, teams, kind
        self.total = frame.variable("total", dtype)

    def start(self) -> Body:
        return (Assign(self.total, combining.identity(self.kind, self.total.dtype)),)

    def take(self, value: Expr, position: Size) -> Body:
        return (Assign(self.total, combining.combine(self.kind, read(self.total), value)),)

    def end_packet(self, slot: Size) -> Body:
        return ()

    def finish(self) -> tuple[Body, Expr]:
        """All threads of the block run the statements, and each then has its row's result."""
        return self._across_team(self.total, self.kind), read(self.total)

    def _across_team(self, variable: Variable, kind: str) -> Body:
        teams = self.teams
        if teams.size == 1:
            return ()
        scratch = self.frame.scratch(variable.dtype, teams.grid.threads)
        return (TeamReduce(variable, kind, teams.size, teams.spacing, scratch),)


class Extreme(Running):
    """The position of the first extreme or NaN, along an axis of `extent`."""

    def __init__(self, frame: Frame, teams: Teams, kind: str, dtype: DType, extent: Size) -> None:
        super().__init__(frame, teams, kind, dtype)
        narrow = isinstance(extent, int) and extent < 2**31
        self.position = frame.variable("position", INT32 if narrow else INT64)
        self.nowhere = combining.identity("minimum", self.position.dtype)

    def start(self) -> Body:
        return (*super().start(), Assign(self.position, self.nowhere))

    def take(self, value: Expr, position: Size) -> Body:
        best = read(self.total), read(self.position)
        better = self.frame.variable("better", dtypes.BOOL)
        new = value, scalar.convert(scalar.index(position), self.position.dtype)
        total, where = combining.choose(read(better), new, best)
        first = scalar.equal(best[1], self.nowhere)
        return (
            Assign(better, first | combining.beats(self.kind, value, best[0])),
            Assign(self.position, where),
            Assign(self.total, total),
        )

    def finish(self) -> tuple[Body, Expr]:
        best = self.frame.variable("best", self.total.dtype)
        beaten = combining.beats(self.kind, read(best), read(self.total))
        body = (
            Assign(best, read(self.total)),
            *self._across_team(best, "maximum" if self.kind == "argmax" else "minimum"),
            Assign(self.position, select(beaten, self.nowhere, read(self.position))),
            *self._across_team(self.position, "minimum"),
        )
        return body, scalar.convert(read(self.position), INT64)


class Sum(Running):
    """A float sum in the order of `summation`. The thread holds `count` of its slots.

    `total` is the sum of the packet in hand. Unless `repeated`, no slot gets a second packet.
    """

    def __init__(
        self, frame: Frame, teams: Teams, dtype: DType, count: int, repeated: bool
    ) -> None:
        super().__init__(frame, teams, "add", dtype)
        self.count, self.zero = count, scalar.constant(0, dtype)
        self.slots = frame.array("slots", dtype, count)
        self.errors = frame.array("errors", dtype, count) if repeated else None

    def start(self) -> Body:
        arrays = [self.slots, *filter(None, [self.errors])]
        cleared = (
            Store(array, slot, (self.zero,)) for array in arrays for slot in range(self.count)
        )
        return (*super().start(), *cleared)

    def end_packet(self, slot: Size) -> Body:
        packet, clear = read(self.total), Assign(self.total, self.zero)
        if self.errors is None:
            return Store(self.slots, slot, (packet,)), clear
        # Knuth's two-sum gives what the addition loses, exactly.
        old = load(self.slots, slot)
        new = old + packet
        share = new - old
        lost = (old - (new - share)) + (packet - share)
        error = load(self.errors, slot) + lost
        return Store(self.errors, slot, (error,)), Store(self.slots, slot, (new,)), clear

    def finish(self) -> tuple[Body, Expr]:
        slots = [load(self.slots, slot) for slot in range(self.count)]
        if self.errors is not None:
            errors = [load(self.errors, slot) for slot in range(self.count)]
            pairs = zip(slots, errors, strict=True)
            slots = [select(abs(error) < math.inf, x + error, x) for x, error in pairs]
        width = 1 << (self.count - 1).bit_length()
        body, result = super().finish()
        return (
            Assign(self.total, combining.fold_halves(slots, width, Expr.__add__)),
            *body,
        ), result
