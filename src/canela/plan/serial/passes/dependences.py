"""Decides whether the passes of a loop may run at the same time, and if not, says why."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from canela.errors import Location
from canela.ir.loops import Repeat, Statement, walk
from canela.ir.scalar import Buffer, Cell, Variable
from canela.ir.serial import Access, Exchange, Report, Subscript
from canela.plan.serial.passes import effects, sums
from canela.plan.serial.passes.effects import Event, Live
from canela.types import sizes
from canela.types.sizes import Size, Symbol

MOST_LANES = 32
_MOST_HAZARDS = 6


class Distance(NamedTuple):
    """Each pass touches what the pass so many before it writes."""

    passes: Size
    harmless: Literal[-1, 0, 1]
    """The sign for which lanes do the two things in the right order."""


class Crossing(NamedTuple):
    """This one pass writes an element that all the others read."""

    at: Size


@dataclass
class Verdict:
    threads: str = ""
    """What forbids them, if anything."""
    lanes: str = ""
    distances: list[Distance] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    sums: tuple[Variable, ...] = ()
    """The integers that are carried, but of which each lane may add up a share."""

    @property
    def forbids_both(self) -> bool:
        return bool(self.threads and self.lanes)


@dataclass(frozen=True)
class Origins:
    """What the statements do not say about a kernel's buffers and variables."""

    visible: Set[Buffer]
    """Those that the caller can see after an error."""
    lines: dict[Variable, Location]
    """Where each of a loop's variables gets its next value."""
    overflows: Set[int]
    """The failures that only say that a Python int has outgrown 64 bits."""

    def may_raise(self, statement: Statement) -> bool:
        """Whether it may meet an error that Python would meet too."""
        failure = statement.failure if isinstance(statement, Report | Subscript) else None
        return failure is not None and failure not in self.overflows


def _at(location: Location | None) -> str:
    return f" at line {location.line}" if location else ""


def judge(loop: Repeat, live: Live, origins: Origins) -> Verdict:
    totals = tuple(sums.integer_sums(loop, live)) if loop.going is None else ()
    if why := _in_order(loop, live, origins, totals):
        return Verdict(why, why)
    verdict = Verdict(_in_order(loop, live, origins, ()) if totals else "", sums=totals)
    events = list(effects.events(loop.body))
    for write, hazard in _hazards(loop, events):
        why = f"the assignment{_at(write.location)} writes an element that another pass uses"
        if hazard is None or len(verdict.distances) + len(verdict.crossings) > _MOST_HAZARDS:
            return Verdict(why, why)
        if isinstance(hazard, Crossing):
            verdict.crossings += [hazard] * (hazard not in verdict.crossings)
        elif not isinstance(hazard.passes, int):
            verdict.distances += [hazard] * (hazard not in verdict.distances)
        else:
            verdict.threads = why
            is_safe = hazard.passes * hazard.harmless > 0 or abs(hazard.passes) >= MOST_LANES
            verdict.lanes = verdict.lanes if is_safe else why
    for position, event in enumerate(events):
        seen = effects.own_accesses(event.statement)
        for write in (x for x in seen if x.writes and x.cell.buffer in origins.visible):
            why = f"a pass may fail, and then no later one may have written{_at(write.location)}"
            for other, (statement, inner) in enumerate(events):
                if effects.may_fail(statement):
                    verdict.threads = verdict.threads or why
                    if other > position or (inner is not None and inner is event.loop):
                        verdict.lanes = verdict.lanes or why
    return verdict


def _in_order(loop: Repeat, live: Live, origins: Origins, totals: tuple[Variable, ...]) -> str:
    """What ties the passes together, apart from the elements of arrays."""
    if loop.going or loop.count is None:
        return "each pass decides whether there is another"
    if any(map(effects.has_effect, walk(loop.body))):
        return "it has effects, which must come in order"
    if state := [x for x in effects.carried(loop) if x not in totals]:
        line = next((origins.lines[x] for x in state if x in origins.lines), None)
        return f"a number that it computes{_at(line)} is carried to the next pass"
    if not live.difference(totals).isdisjoint(effects.assigned(loop.body)):
        return "a number that it computes is used after it"
    swaps = (x for x in walk(loop.body) if isinstance(x, Exchange))
    if any(not {x.first, x.second} <= set(loop.private) for x in swaps):
        return "an array that it computes is carried to the next pass"
    return ""


def _hazards(
    loop: Repeat, events: list[Event]
) -> Iterator[tuple[Access, Distance | Crossing | None]]:
    """Each pair of accesses that may meet, by its write. None is for no known pattern."""
    touched: defaultdict[Buffer, list[tuple[Access, bool]]] = defaultdict(list)
    changed = effects.written(loop.body).difference(loop.private)
    for statement, inner in events:
        for access in effects.own_accesses(statement):
            if access.cell.buffer in changed:
                touched[access.cell.buffer].append((access, inner is None))
    test = cache(PairTest(loop.counter, effects.invariants(loop)).hazards)
    for accesses in touched.values():
        for k, (write, is_direct) in enumerate(accesses):
            for j, (other, is_also) in enumerate(accesses if write.writes else ()):
                for hazard in test(write.cell, other.cell):
                    if isinstance(hazard, Distance) and is_direct and is_also:
                        hazard = Distance(hazard.passes, 1 if j > k else -1)
                    yield write, hazard


class PairTest:
    """Compares an access in one pass with an access in any other."""

    def __init__(self, counter: Symbol, invariants: Set[Symbol]) -> None:
        self.counter, self.invariants = counter, invariants
        self.primes: dict[Symbol, Size] = {}

    def primed(self, size: Size) -> Size:
        """With other symbols for all that may have another value in the other access."""
        for symbol in sizes.symbols_of(size) - self.invariants - self.primes.keys():
            low, high = (None if x is None else self.primed(x) for x in (symbol.low, symbol.high))
            self.primes[symbol] = sizes.symbol(f"{symbol}_", low, high, ("other", symbol))
        return sizes.substitute(size, self.primes)

    @staticmethod
    def pairs(first: Cell, second: Cell) -> list[tuple[Size, Size]]:
        """The cells are the same only if the two of every pair are."""
        alike = first.strides == second.strides
        axes = zip(first.position, second.position, strict=True) if alike else ()
        return [*axes, (first.offset, second.offset)]

    def are_apart(self, first: Cell, second: Cell) -> bool:
        """Whether they never meet, even within one pass."""
        return any(_is_nonzero(x - self.primed(y)) for x, y in self.pairs(first, second))

    def hazards(self, write: Cell, other: Cell) -> list[Distance | Crossing | None]:
        if self.are_apart(write, other):
            return []
        counter, found = self.counter, None
        for x, y in self.pairs(write, other):
            slope, theirs = sizes.coefficient(x, counter), sizes.coefficient(y, counter)
            if slope is None or slope == 0 or not sizes.symbols_of(slope) <= self.invariants:
                continue
            mine = x - slope * counter
            rest = mine - self.primed(y - (slope * counter if theirs == slope else 0))
            if theirs == slope and any(_is_below(rest, step) for step in (slope, -slope)):
                return []
            is_fixed = sizes.symbols_of(rest) <= self.invariants and slope in (1, -1)
            if is_fixed and found is None:
                found = Distance(slope * rest, 0) if theirs == slope else Crossing(-slope * rest)
        return [found]


def _is_nonzero(gap: Size) -> bool:
    if sizes.nonnegative(gap - 1) or sizes.nonnegative(-gap - 1):
        return True
    if isinstance(gap, int):
        return False
    return gap.constant % math.gcd(*(factor for _, factor in gap.terms)) != 0


def _is_below(size: Size, bound: Size) -> bool:
    return sizes.nonnegative(bound - 1 - size) and sizes.nonnegative(bound - 1 + size)
