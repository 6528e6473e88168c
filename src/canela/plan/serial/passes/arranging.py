"""Gives each loop of a nest its best form, from the outside in.

The outermost loop whose passes are independent gets the threads. The lanes go to whichever loop of
the nest makes the best use of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Protocol

from canela.ir import scalar
from canela.ir.loops import Body, If, Invoke, Lockstep, Repeat, Spread, Statement, walk
from canela.ir.scalar import Buffer, Expr, Variable, index
from canela.ir.serial import Reserve, Subscript
from canela.plan.serial.passes import (
    costs,
    dependences,
    effects,
    locality,
    settling,
    skimming,
    splitting,
    sums,
)
from canela.plan.serial.passes.costs import Processor
from canela.plan.serial.passes.dependences import Distance, Origins, Verdict
from canela.plan.serial.passes.distribution import halves
from canela.plan.serial.passes.divergence import in_lockstep, room_tests, watched, with_lanes
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.facts import Facts, Symbols
from canela.plan.serial.passes.folding import TRUE
from canela.plan.serial.passes.promotion import promoted
from canela.plan.serial.passes.simplify import simplified
from canela.types import sizes
from canela.types.dtypes import BOOL, DType
from canela.types.sizes import Size

_WORTH_THREADS = 100_000
_HEAVY_PASS = 200
"""The operations that a pass needs if threads are to pay for handing its results to a tail."""
_GAIN = 1.2
"""What lanes must promise, since the costs are rough."""
_LONG_SEARCH = 64
_BLOCK, _THREADED_BLOCK = 64, 1 << 14
_MOST_PRIVATE = 16
_LEAST_HEAD = 3
"""In cycles."""
_SMALL = "it has too little work"
_OUTER = "a loop around it has them"
_INNER = "a loop inside it makes better use of them"
_SLOWER = "lanes would not be faster"


class Storeroom(Protocol):
    """Where new variables and buffers come from."""

    stack: dict[Buffer, int]
    own: list[Buffer]

    def variable(self, dtype: DType) -> Variable: ...

    def buffer(self, dtype: DType) -> Buffer: ...


@dataclass(frozen=True)
class Outcome:
    """What a loop was given, or else why not."""

    threads: str = ""
    lanes: int | str = ""
    tail: str = ""
    """If it was cut in two, why a part of it stays in order."""
    is_search: bool = False
    """Whether its lanes only skip the passes that change nothing."""


@dataclass(frozen=True)
class _Form:
    """One way to run the passes of a loop from a start to a stop."""

    make: Callable[[Size, Size], Body]
    outcomes: dict[int, Outcome]
    tests: tuple[Expr, ...] = ()
    """It is right only if these hold."""
    crossings: tuple[Size, ...] = ()
    is_plain: bool = False


@dataclass(frozen=True)
class _Place:
    live: Live
    may_thread: bool
    is_outermost: bool


class Arranger:
    def __init__(
        self, processor: Processor, symbols: Symbols, origins: Origins, room: Storeroom
    ) -> None:
        self.processor, self.machine = processor, processor.machine
        self.symbols, self.origins, self.room = symbols, origins, room

    def run(self, body: Body, live: Live) -> tuple[Body, dict[int, Outcome]]:
        """The new body, and what became of each loop, by its label."""
        body = simplified(body, Facts(self.symbols), live)
        body = locality.improved(body, live, self.symbols, self.origins)
        return self.body(body, _Place(live, self.processor.has_threads, True))

    def body(self, body: Body, place: _Place) -> tuple[Body, dict[int, Outcome]]:
        result: list[Statement] = []
        outcomes: dict[int, Outcome] = {}
        for statement, live in effects.with_liveness(body, place.live):
            here = replace(place, live=live)
            if isinstance(statement, Repeat):
                new, found = self.loop(statement, here)
            elif isinstance(statement, If) and not effects.is_leaf((statement,)):
                (then, found), (otherwise, more) = (
                    self.body(x, here) for x in (statement.then, statement.otherwise)
                )
                new, found = (replace(statement, then=then, otherwise=otherwise),), more | found
            else:
                new, found = (statement,), {}
            result += new
            outcomes = found | outcomes
        return tuple(result), outcomes

    def loop(self, loop: Repeat, place: _Place) -> tuple[Body, dict[int, Outcome]]:
        before, loop = settling.settled(loop, place.live, self.symbols, self.room.variable)
        inside = splitting.interior(loop, self.symbols)
        form = None if inside.is_everything else self.interior(loop, inside, place)
        if form is None:
            inside, form = splitting.Interior(Facts(self.symbols)), self.best(loop, place)
        inside.tests += form.tests
        inside.crossings += form.crossings
        return before + splitting.split(loop, inside, form.make, self.room.variable), form.outcomes

    def interior(self, loop: Repeat, inside: splitting.Interior, place: _Place) -> _Form | None:
        """The form of the passes that need fewer checks, if it is worth a second body."""
        live = effects.live_after_a_pass(loop, place.live)
        fast = replace(loop, body=simplified(loop.body, inside.facts, live))
        if effects.is_leaf(loop.body):
            form = self.best(fast, place)
            left = [sum(isinstance(x, Subscript) for x in walk(y.body)) for y in (loop, fast)]
            return form if not form.is_plain or left[1] == 0 < left[0] else None
        if loop.going or dependences.judge(fast, place.live, self.origins).forbids_both:
            return None
        form = self.best(fast, place)
        return None if form.is_plain else form

    def best(self, loop: Repeat, place: _Place) -> _Form:
        verdict = dependences.judge(loop, place.live, self.origins)
        form = self.search(loop, verdict) if verdict.forbids_both else None
        if form := form or (self.in_halves(loop, place, verdict) if verdict.threads else None):
            return form
        threads = verdict.threads or self.against_threads(loop, place)
        after = effects.live_after_a_pass(loop, place.live)
        mark = len(self.room.stack)
        body, outcomes = self.body(
            loop.body, _Place(after, place.may_thread and bool(threads), False)
        )
        private = (*loop.private, *list(self.room.stack)[mark:])
        plain = replace(loop, body=body)
        group = verdict.lanes or self.lanes(loop, plain, verdict)
        tests: tuple[Expr, ...] = ()
        if isinstance(group, Lockstep):
            outcomes = {k: Outcome(x.threads, _OUTER) for k, x in outcomes.items()}
            outcomes = {k: replace(x, threads=x.threads or _INNER) for k, x in outcomes.items()}
            tests = tuple(_is_far(x, index(group.lanes)) for x in verdict.distances)
            tests += room_tests(loop)

        def run(start: Size, stop: Size) -> Body:
            if isinstance(group, Lockstep):
                return watched(
                    replace(group, start=start, stop=stop), plain, self.symbols, self.room.variable
                )
            return (replace(plain, start=start, count=stop),)

        def spread(start: Size, stop: Size) -> Body:
            count, grain = index(stop) - index(start), getattr(group, "lanes", 1)
            far = (_is_far(Distance(x.passes, 0), count) for x in verdict.distances)
            begin, end = self.symbols.fresh(0), self.symbols.fresh(0)
            each = costs.work_as(loop, passes := run(begin, end), self.machine)
            work = scalar.select(reduce(and_, far, TRUE), index(each), 0)
            return (Spread(begin, end, start, stop, passes, work, grain, private),)

        outcome = Outcome(threads, group if isinstance(group, str) else group.lanes)
        if (row := outcomes.get(loop.label)) and isinstance(group, str):
            outcome = replace(outcome, lanes=row.lanes)  # One loop of the program has become two.
        is_plain = bool(threads) and isinstance(group, str)
        crossings = () if is_plain else tuple(x.at for x in verdict.crossings)
        make = run if threads else spread
        return _Form(make, outcomes | {loop.label: outcome}, tests, crossings, is_plain)

    def against_threads(self, loop: Repeat, place: _Place) -> str:
        if not place.may_thread:
            return _OUTER if self.processor.has_threads else "the program keeps to one thread"
        assert loop.count is not None
        most = sizes.greatest(loop.count * costs.work(loop, self.machine))
        is_called = any(isinstance(x, Invoke) for x in walk(loop.body))
        is_inner = not place.is_outermost and effects.is_leaf(loop.body) and not is_called
        if most is None and is_inner:
            most = (
                _WORTH_THREADS
                if sizes.estimate(costs.work(loop, self.machine)) > _HEAVY_PASS
                else 0
            )
        if most is not None and most < _WORTH_THREADS:
            return _SMALL
        blocks = set(loop.private).intersection(self.room.own)
        return "it has too many arrays of its own" if len(blocks) > _MOST_PRIVATE else ""

    def lanes(self, loop: Repeat, plain: Repeat, verdict: Verdict) -> Lockstep | str:
        group = with_lanes(loop, verdict.sums, self.machine, self.origins, self.room.variable)
        if isinstance(group, str):
            return group
        if _GAIN * costs.in_lanes(group, self.machine) < costs.in_order((plain,), self.machine):
            return group
        return _INNER if any(isinstance(x, Lockstep) for x in walk(plain.body)) else _SLOWER

    def search(self, loop: Repeat, verdict: Verdict) -> _Form | None:
        if loop.counter.high is None or costs.passes(replace(loop, going=None)) < _LONG_SEARCH:
            return None
        if not skimming.is_search(loop):
            return None
        probe, held = skimming.probe(loop, self.symbols, self.room.variable)
        if isinstance(group := in_lockstep(replace(probe, private=())), str):
            return None
        group = replace(
            group,
            lanes=min(2 * costs.with_best_width(group, self.machine).lanes, dependences.MOST_LANES),
        )
        alone = costs.in_order((replace(loop, going=None),), self.machine)
        if _GAIN * costs.in_lanes(group, self.machine) > alone:
            return None

        def turns(start: Size, stop: Size) -> Body:
            return skimming.skimmed(
                loop, group, held, (start, stop), self.symbols, self.room.variable
            )

        return _Form(turns, {loop.label: Outcome(verdict.threads, group.lanes, is_search=True)})

    def in_halves(self, loop: Repeat, place: _Place, verdict: Verdict) -> _Form | None:
        if not effects.is_leaf(loop.body):
            loop = sums.localised(loop, place.live, self.room.variable)
        cut = halves(loop, place.live, self.symbols, self.origins, self.room.buffer)
        if cut is None or costs.in_order(cut.head.body, self.machine) < _LEAST_HEAD:
            return None
        is_heavy = sizes.estimate(costs.work(cut.head, self.machine)) >= _HEAVY_PASS
        may_thread, needs_threads = (
            place.may_thread and is_heavy,
            cut.hides_errors or not verdict.lanes,
        )
        if needs_threads and not may_thread:
            return None
        form = self.best(cut.head, replace(place, live=frozenset(), may_thread=may_thread))
        outcome = replace(form.outcomes[loop.label], tail=verdict.threads)
        is_threaded = not outcome.threads
        if form.is_plain or form.tests or form.crossings or (needs_threads and not is_threaded):
            return None
        after = effects.live_after_a_pass(loop, place.live)
        body, outcomes = self.body(cut.tail.body, _Place(after, place.may_thread, False))
        tails: Body = (tail := replace(cut.tail, body=body),)
        if effects.is_leaf(body):
            tails = promoted(tail, self.origins, self.room.variable)
        heads = form.make(cut.first, cut.last)
        cost = costs.in_order(heads, self.machine) / (2 if is_threaded else 1)
        if _GAIN * (cost + costs.in_order(tails, self.machine)) > costs.in_order(
            (loop,), self.machine
        ):
            return None
        length = _THREADED_BLOCK if is_threaded else _BLOCK
        if is_threaded:
            self.room.own += cut.buffers
        else:
            self.room.stack |= dict.fromkeys(cut.buffers, length)
            outcome = replace(outcome, threads=verdict.threads)
        each = cut.attempted(loop, heads, tails, self.room.variable(BOOL))
        room = tuple(Reserve(x, length * x.dtype.itemsize) for x in cut.buffers if is_threaded)

        def blocks(start: Size, stop: Size) -> Body:
            return *room, cut.in_blocks(each, start, stop, length, self.symbols.counter(None))

        return _Form(blocks, outcomes | form.outcomes | {loop.label: outcome})


def _is_far(distance: Distance, span: Expr) -> Expr:
    """Whether no two passes within this span of each other meet in the wrong order."""
    passes = index(distance.passes)
    before = passes <= 0 if distance.harmless < 0 else passes <= -span
    after = passes >= 0 if distance.harmless > 0 else passes >= span
    return before | after | scalar.equal(passes, 0)
