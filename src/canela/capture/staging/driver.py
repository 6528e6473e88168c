"""Runs the rest of a frame from stop to stop, and makes branches and loops of what data decides.

At any time the frame is in one of several variants. The driver takes the one that is furthest
behind, and runs it under its condition until it has caught up with another, with which it joins.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType
from typing import Any

from canela.arrays.values.context import unsupported
from canela.capture.kinds import ABSENT
from canela.capture.recorder import Recorder
from canela.capture.staging import (
    branches,
    choices,
    iteration,
    raising,
    skipping,
)
from canela.capture.staging.choices import Choice
from canela.capture.staging.flow import Rank
from canela.capture.staging.headers import Headers
from canela.capture.staging.heap import Place, Snapshot, is_same
from canela.capture.staging.iteration import Cursor
from canela.capture.staging.points import Kind, Layout, Point, Stop
from canela.capture.staging.raising import Unreachable
from canela.capture.staging.states import Arrival, Scope, Variant
from canela.graph import builder
from canela.graph.nodes import Node

_HEADERS = (Kind.FOR, Kind.WHILE)


def drive(
    recorder: Recorder,
    layout: Layout,
    scope: dict[str, Any],
    closure: tuple[CellType, ...],
    stop: Stop,
) -> Any:
    """The function's result, or a `Choice` of results."""
    driver = _Driver(recorder, layout, FunctionType(layout.resumed(), scope, None, None, closure))
    everywhere: Scope = lambda variant: variant.point is not None  # noqa: E731
    return result_of(recorder, driver.run(driver.arrive(stop, None, everywhere), everywhere))


def returned(recorder: Recorder, result: Any) -> Sequence[Variant]:
    """The variants of a frame that has this result, which may be a `Choice`."""
    variant = Variant(None, {0: result})
    return _taken_apart(recorder, variant, 0) if type(result) is Choice else [variant]


def _taken_apart(recorder: Recorder, variant: Variant, position: int) -> Sequence[Variant]:
    choice, recorder.session.choice = variant.values[position], None
    found = []
    for each in choice.variants:
        places = {key: value for key, value in each.values.items() if key != 0}
        values = {**variant.values, **places, position: each.values[0]}
        found.append(replace(variant, values=values, active=each.active))
    return found


def either(recorder: Recorder, flag: Node, then: Any, otherwise: Any) -> Any:
    """The result of a library's function whose type the data decides."""
    options = (then, flag), (otherwise, ~flag)
    return result_of(recorder, [Variant(None, {0: x}, active=active) for x, active in options])


def result_of(recorder: Recorder, variants: Sequence[Variant]) -> Any:
    if not variants:
        raise Unreachable
    if len(variants) == 1:
        return variants[0].install(recorder).values[0]
    recorder.session.choice = Choice(tuple(variants))
    return recorder.session.choice


class _Driver:
    def __init__(self, recorder: Recorder, layout: Layout, function: FunctionType) -> None:
        self.recorder, self.session = recorder, recorder.session
        self.layout, self.flow, self.function = layout, layout.flow, function
        self._headers = Headers(recorder, layout, function.__closure__ or (), self.run)

    def rank(self, variant: Variant) -> Rank:
        if variant.point is None:
            return (float("inf"),)
        rank = self.flow.rank(variant.point.node, variant.arrival is Arrival.AGAIN)
        return (*rank, variant.point.kind is Kind.RETURNED)

    def run(self, variants: Sequence[Variant], scope: Scope) -> Sequence[Variant]:
        while ready := sorted(filter(scope, variants), key=self.rank):
            variants = self.step(variants, ready[0], scope)
        return variants

    def step(self, variants: Sequence[Variant], first: Variant, scope: Scope) -> Sequence[Variant]:
        others = [variant for variant in variants if variant is not first]
        if not others:
            return self.advance(first, scope)
        assert first.active is not None and first.point is not None
        rank, waiting = self.rank(first), [x for x in others if scope(x)]
        if len(others) == 1:
            others = [replace(others[0], active=None)]
        tied = next((x for x in others if scope(x) and self.rank(x) == rank), None)
        limit = min(filter(rank.__lt__, map(self.rank, waiting)), default=(float("inf"),))

        def narrower(variant: Variant) -> bool:
            if not scope(variant) or self.rank(variant) >= limit:
                return False
            return not self._closes_a_loop(first, variant) and not (
                tied and self._is_join_beside(first, variant)
            )

        def run_first() -> Sequence[Variant]:
            return self.run(self.advance(first, narrower), narrower)

        then = partial(self._arm, first.point, first.point.node, run_first)

        def otherwise() -> Sequence[Variant]:
            if tied is None:
                return others
            if len(others) > 1:
                return self.step(others, tied, scope)
            return self.run(self.advance(tied, narrower), narrower)

        roots = [root for variant in variants for root in variant.roots]
        return self._branch(first.point, first.active, then, otherwise, roots)

    def _arm(
        self, point: Point, start: int, run: Callable[[], Sequence[Variant]]
    ) -> Sequence[Variant]:
        if start not in self.layout.returning:
            return raising.doomed(self.recorder, run)
        return skipping.arm(self.recorder, point.location, run)

    def _closes_a_loop(self, start: Variant, variant: Variant) -> bool:
        """Whether it is about to go round a loop that `start` is in."""
        assert start.point is not None and variant.point is not None
        is_again = variant.arrival is Arrival.AGAIN
        return is_again and start.point.node in self.flow.loops[variant.point.node]

    def _is_join_beside(self, start: Variant, variant: Variant) -> bool:
        """Whether it is at a join that is in no loop which has begun since `start`."""
        assert start.point is not None and variant.point is not None
        around = (nodes for nodes in self.flow.loops.values() if variant.point.node in nodes)
        return variant.point.kind is Kind.JOIN and all(start.point.node in x for x in around)

    def _branch(self, point: Point, predicate: Any, *rest: Any) -> Sequence[Variant]:
        *arms, roots = rest
        builder.current().location = point.location
        roots = [*roots, *(self.function.__closure__ or ())]
        return branches.branch(self.recorder, point, predicate, arms[0], arms[1], roots)

    def advance(self, variant: Variant, scope: Scope) -> Sequence[Variant]:
        """Takes one variant, which is now the true one, to its next stop."""
        variant = replace(variant.install(self.recorder), active=None)
        point = variant.point
        assert point is not None
        if point.kind in _HEADERS and variant.arrival is not Arrival.STARTED:
            if point.kind is Kind.FOR:
                cursor = iteration.cursor(self.recorder, variant.values[point.cursor], point.node)
                variant = variant.having(point.cursor, cursor)
            if (native := self._headers.enter(variant)) is not None:
                return native
        return self.resume(variant, scope)

    def resume(self, variant: Variant, scope: Scope) -> Sequence[Variant]:
        point, values = variant.point, variant.values
        assert point is not None
        variables = (values.get(name, ABSENT) for name in self.layout.variables)
        stack = tuple(values[k] for k in reversed(range(point.depth)))
        found = self.function(*variables, point, stack)
        if type(found) is Stop:
            return self.arrive(found, point, scope)
        return returned(self.recorder, found)

    def arrive(self, stop: Stop, last: Point | None, scope: Scope) -> Sequence[Variant]:
        point, loops_ = stop.point, self.flow.loops
        stack = (
            ABSENT if type(x) is Cursor and point.node not in loops_[x.header] else x
            for x in stop.stack
        )
        is_again = point.kind in _HEADERS and last is not None and last.node in loops_[point.node]
        is_again = is_again and not (last and last.kind is Kind.JOIN and last.node == point.node)
        arrival = Arrival.AGAIN if is_again else Arrival.ENTERED
        variant = Variant(point, dict([*stop.variables.items(), *enumerate(stack)]), arrival)
        if point.kind is Kind.TEST:
            return self._test(variant, point, scope)
        if point.kind is Kind.RETURNED:
            return _taken_apart(self.recorder, variant, point.depth - 1)
        return [variant]

    def _test(self, variant: Variant, point: Point, scope: Scope) -> Sequence[Variant]:
        def arm(verdict: bool) -> Sequence[Variant]:
            start = point.ways[verdict]
            is_own = self.flow.is_entered_once(start) and not self.flow.dominates(start, point.node)

            def narrower(each: Variant) -> bool:
                return is_own and scope(each) and self.flow.dominates(start, each.point.node)  # type: ignore[union-attr]

            decided = variant.having(point.depth - 1, verdict)

            def run() -> Sequence[Variant]:
                return self.run(self.resume(decided, narrower), narrower)

            return self._arm(point, start, run)

        predicate = variant.values[point.depth - 1].node
        arms = [partial(arm, True), partial(arm, False)]
        if point.ways[False] not in self.layout.returning:
            predicate, arms = ~predicate, arms[::-1]
        return self._branch(point, predicate, *arms, variant.roots)


def conclude(recorder: Recorder, result: Any) -> None:
    """At the end of the jitted function, whose caller can be given a choice too."""
    session = recorder.session
    raising.require_all_raised(recorder)
    if (choice := session.choice) is None:
        return
    if choice is not result:
        raise choices.misplaced()
    for place in (key for key in choice.variants[0].values if isinstance(key, Place)):
        first, *others = (variant.values[place] for variant in choice.variants)
        if all(is_same(value, first) for value in others):
            place.write(recorder, first)
        elif recorder.source(place.owner) is not None and all(
            x is not ABSENT for x in (first, *others)
        ):
            place.write(recorder, Choice(choice.variants, place))
        elif Snapshot(recorder, [x.values[0] for x in choice.variants]).holds(place.owner):
            raise unsupported(
                "the values in an array decide what kind of object the result holds.",
                "Let it hold a number on every path, or an array of one type and rank.",
            )
