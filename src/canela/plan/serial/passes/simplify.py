"""Propagates what is known through a kernel, so that subscripts become formulas in the counters.

Every int64 variable is given a symbol. Checks that follow from the bounds, from the branches around
them or from earlier checks are dropped. A variable that steps evenly becomes a formula, and a
`while` that counts becomes a counted loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Invoke, Repeat, Statement, walk
from canela.ir.scalar import Expr, Variable
from canela.ir.serial import Let, Put, Report, Reserve, Subscript
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.facts import Facts, is_modest, operations_in
from canela.plan.serial.passes.folding import (
    TRUE,
    Folder,
    as_size,
    bounds_of,
    hull,
    implied,
    is_formula,
)
from canela.plan.serial.passes.knowledge import Knowledge
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size, Symbol

_SMALL_STEP = 4
_FIRST_COUNT, _LAST_COUNT = 2**58, 2**60
"""Small steps would take years to get from the one to the other."""
_SHORTEST_ROW = 8
_MOST_ROUNDS = 3


def simplified(body: Body, facts: Facts, live: Set[Variable]) -> Body:
    """`live` are needed afterwards."""
    tallies = _tallies(body, facts)
    for _ in range(_MOST_ROUNDS):
        simplifier, known = Simplifier(tallies), Knowledge(facts.copy())
        start = simplifier.named(sorted(effects.exposed(body), key=lambda x: x.name), known)
        body = effects.pruned((*start, *simplifier.body(body, known)), live)
        if not simplifier.has_news:
            break
    return body


def _tallies(body: Body, facts: Facts) -> set[Variable]:
    """The variables that start small and only ever take small steps, and so cannot overflow."""
    facts.symbols.counters.update(x.counter for x in walk(body) if isinstance(x, Repeat))
    assignments = [x for x in walk(body) if isinstance(x, Assign) and x.variable.dtype == INT64]
    found = {x.variable for x in assignments} - effects.exposed(body)

    def is_tally(value: Expr) -> bool:
        if value.op in ("add", "sub"):
            step = as_size(value.args[1])
            return isinstance(step, int) and abs(step) <= _SMALL_STEP and is_tally(value.args[0])
        if value.op in ("select", "min", "max"):
            return all(map(is_tally, value.args[-2:]))
        if value.op == "read":
            return value.attribute in found
        return facts.magnitude(as_size(value)) <= _FIRST_COUNT

    while lost := {
        x.variable for x in assignments if x.variable in found and not is_tally(x.value)
    }:
        found -= lost
    return found


class Simplifier:
    def __init__(self, tallies: Set[Variable] = frozenset()) -> None:
        self.tallies = tallies
        self.has_news = False
        """Whether a loop was given a form from which another round would learn more."""

    def body(self, body: Body, known: Knowledge) -> Body:
        return tuple(new for statement in body for new in self.statement(statement, known))

    def statement(self, statement: Statement, known: Knowledge) -> Body:
        fold = Folder(known.facts, known.values)
        match statement:
            case Assign(variable, value):
                if effects.has_effect(statement):
                    known.forget([variable])
                    return Assign(variable, fold(value)), *self.named([variable], known)
                return self.assign(variable, fold(value), known)
            case Let(symbol, value):
                if (size := as_size(value := fold(value))) is not None:
                    known.facts.equate(symbol, size, statement.is_exact)
                return (replace(statement, value=value),)
            case Put(cell, value):
                return (replace(statement, cell=fold.cell(cell), value=fold(value)),)
            case Subscript(index=index, size=size):
                return self.subscript(replace(statement, index=fold(index), size=fold(size)), known)
            case Report(details=details):
                return (replace(statement, details=tuple(map(fold, details))),)
            case Invoke(accesses=accesses):
                moved = tuple(x._replace(cell=fold.cell(x.cell)) for x in accesses)
                return (replace(statement, accesses=moved),)
            case If(condition):
                return self.branch(replace(statement, condition=fold(condition)), known)
            case Repeat(count=count):
                count = None if count is None else fold.size(count)
                return self.loop(replace(statement, count=count), known)
            case Reserve(bytes=size):
                return (replace(statement, bytes=sizes.substitute(size, known.facts.exact)),)
        return (statement,)

    def assign(
        self, variable: Variable, value: Expr, known: Knowledge, arms: Sequence[Knowledge] = ()
    ) -> Body:
        before: Body = ()
        if variable.dtype == INT64 and as_size(value) is None:
            usual = (-_LAST_COUNT, _LAST_COUNT) if variable in self.tallies else (None, None)
            symbol = known.facts.symbols.fresh(
                *(
                    (hull([x.values.get(value) for x in arms]) if arms else bounds_of(value))
                    or usual
                )
            )
            before, value = (Let(symbol, value),), scalar.index(symbol)
        known.assign(variable, value)
        return (*before, Assign(variable, value))

    def named(
        self, variables: Iterable[Variable], known: Knowledge, arms: Sequence[Knowledge] = ()
    ) -> Body:
        """Gives a symbol to what each int64 variable holds, which may come from one of `arms`."""
        unknown = [x for x in variables if x.dtype == INT64 and known.size_of(x) is None]
        return tuple(self.assign(x, scalar.read(x), known, arms)[0] for x in unknown)

    def subscript(self, check: Subscript, known: Knowledge) -> Body:
        facts, index, size = known.facts, as_size(check.index), as_size(check.size)
        assert index is not None
        assert size is not None
        position = known.positions.get(key := (check.index, check.size))
        is_exact, made = facts.are_exact(index, size), list[Statement]()
        for place in (index, index + size) if is_exact and position is None else ():
            if facts.proves(place) and facts.proves(size - 1 - place):
                position = place
        if position is None:
            position = facts.symbols.fresh(0, size - 1)
            is_inside = is_exact and facts.proves(index + size) and facts.proves(size - 1 - index)
            failure = None if is_inside else check.failure
            wraps = check.wraps and not (is_exact and facts.proves(index))
            made.append(replace(check, symbol=position, failure=failure, wraps=wraps))
            if facts.are_tame(size):
                self.bound_by(index, int(facts.magnitude(size)), facts)
        facts.exact[check.symbol] = known.positions[key] = position
        return (*made, Let(check.symbol, scalar.index(position)))

    @staticmethod
    def bound_by(index: Size, limit: int, facts: Facts) -> None:
        """A subscript that has passed its check is no larger than the array."""
        offset = 0 if isinstance(index, int) else index.constant
        if isinstance(symbol := index - offset, Symbol):
            facts.limits[symbol] = limit + abs(offset)

    def branch(self, branch: If, known: Knowledge) -> Body:
        condition = branch.condition
        if condition.op == "constant":
            return self.body(branch.then if condition is TRUE else branch.otherwise, known)
        arms, ends = [], []
        for arm, holds in ((branch.then, True), (branch.otherwise, False)):
            ends.append(inside := known.copy())
            inside.facts.assume(implied(condition, holds, inside.facts))
            inside.learn(condition, holds)
            arms.append(self.body(arm, inside))
        changed = effects.assigned(branch.then + branch.otherwise)
        known.join(ends, changed)
        names = self.named(changed, known, ends)
        known.trace_flags(ends, changed)
        if branch.rare and any(isinstance(x, Report) and not x.warns for x in branch.then):
            known.learn(condition, False)
        return replace(branch, then=arms[0], otherwise=arms[1]), *names

    def loop(self, loop: Repeat, known: Knowledge) -> Body:
        if rows := _in_rows(loop, known.facts):
            return self.loop(rows, known)
        facts, count, changed = known.facts, loop.count, effects.assigned(loop.body)
        entry, inside = known.copy(), known.copy()
        is_bounded = count is not None and facts.are_tame(count) and not facts.proves(-count)
        counter = facts.symbols.counter(count - 1 if count is not None and is_bounded else None)
        inside.facts.exact[loop.counter] = counter
        inside.forget(changed)
        state = effects.carried(loop)
        heads = self.named(state, inside)
        firsts = {x: inside.size_of(x) for x in state}
        body = (Let(loop.counter, scalar.index(counter)), *self.body(loop.body, inside))
        loop = replace(loop, counter=counter, body=(*heads, *body))
        inner = set(map(effects.defined, walk(loop.body)))

        formulas = {}
        for variable, first in firsts.items():
            start, end = entry.size_of(variable), inside.size_if(loop.going, variable)
            if first is None or start is None or end is None:
                continue
            is_even = sizes.symbols_of(end - first).isdisjoint({counter, *inner})
            if is_even and is_modest(value := start + (end - first) * counter):
                formulas[first], self.has_news = scalar.index(value), True
        heads = tuple(
            Let(x.symbol, formulas.get(x.symbol, x.value)) if isinstance(x, Let) else x
            for x in heads
        )
        loop = replace(loop, body=(*heads, *body))

        known.forget(changed)
        finals = {x: inside.values.get(scalar.read(x)) for x in changed}
        formulae = {x: v for x, v in finals.items() if v is not None and is_formula(v)}
        settled = {x: v for x, v in formulae.items() if v.uses.isdisjoint(inner)}
        loop = self.counted(loop, settled, entry)
        after = [x for pair in settled.items() for x in self.last_value(loop, *pair, entry, known)]
        return loop, *after, *self.named(changed, known)

    def counted(self, loop: Repeat, finals: dict[Variable, Expr], entry: Knowledge) -> Repeat:
        """A `while` whose test is a formula in the number of passes, as a counted loop."""
        test = finals.get(loop.going) if loop.going and loop.count is None else None
        if test is None or loop.going is None or test.op not in ("lt", "le"):
            return loop
        gap = next(implied(test, True, entry.facts), None)
        slope = None if gap is None else sizes.coefficient(gap, loop.counter)
        starts = entry.values.get(scalar.read(loop.going)) is TRUE
        if gap is None or not (isinstance(slope, int) and slope < 0 and starts):
            return loop
        if not entry.facts.are_tame(gap):
            return loop
        self.has_news = True
        repeats = (gap - slope * loop.counter) // -slope + 1
        return replace(loop, count=sizes.maximum(repeats, 0) + 1, going=None)

    def last_value(
        self, loop: Repeat, variable: Variable, value: Expr, entry: Knowledge, known: Knowledge
    ) -> Body:
        """Works out what the last pass leaves, so that no pass has to."""
        before = entry.values.get(scalar.read(variable))
        if loop.count is None or loop.going or before is None or not is_formula(before):
            return ()
        last = known.facts.copy()
        last.equate(loop.counter, loop.count - 1)
        if loop.counter in (value := Folder(last, {})(value)).uses:
            return ()
        runs = Folder(known.facts, {})(scalar.index(0) < scalar.index(loop.count))
        return self.assign(variable, scalar.select(runs, value, before), known)


def _in_rows(loop: Repeat, facts: Facts) -> Repeat | None:
    """A loop that takes its counter apart, as one over `np.ndindex` does, as two loops."""
    if loop.count is None:
        return None
    found: dict[Size, Size] = {}
    aliases: set[Size] = {loop.counter}
    for statement in walk(loop.body):
        if isinstance(statement, Let) and as_size(statement.value) in aliases:
            aliases.add(statement.symbol)
        parts = effects.parts_of(statement)
        indices = [x.attribute for x in parts if x.op == "index"]
        indices += (k for x in effects.own_accesses(statement) for k in x.cell.position)
        for atom in (atom for index in indices for atom in operations_in(index)):
            if atom.kind == "//" and atom.left in aliases:
                length = facts.rewritten(atom.right)
                rows = sizes.exact_quotient(loop.count, length)
                if rows is not None and sizes.nonnegative(rows) and sizes.nonnegative(length):
                    found[length] = rows
    length = max(found, key=sizes.estimate, default=0)
    if sizes.estimate(length) < _SHORTEST_ROW or found[length] == 1:
        return None
    row, column = facts.symbols.counter(found[length] - 1), facts.symbols.counter(length - 1)
    body = (Let(loop.counter, scalar.index(row * length + column), is_exact=True), *loop.body)
    inner = replace(loop, counter=column, count=length, body=body)
    return replace(loop, counter=row, count=found[length], body=(inner,))
