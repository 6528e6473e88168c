"""Finds what differs from lane to lane when the passes of a loop run side by side."""

from __future__ import annotations

from collections.abc import Hashable

from canela.ir import loops
from canela.ir.loops import Assign, Body, If, Invoke, Lockstep, Repeat, walk
from canela.ir.scalar import Variable
from canela.ir.serial import Exchange, Let, Subscript
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.facts import operations_in
from canela.types.sizes import Size


def in_lockstep(loop: Repeat) -> Lockstep | str:
    """The loop with lanes, whose number is yet to be chosen; or why it cannot have any."""
    statements = list(walk(loop.body))
    if any(isinstance(x, Invoke | Exchange) for x in statements):
        return "its operations on arrays have lanes of their own"
    if any(part.op == "ufunc" for x in statements for part in effects.parts_of(x)):
        return "it calls a library's function"
    varying: set[Hashable] = {loop.counter, *loop.private}
    blended: set[Variable] = set()
    count = 0
    while count != (count := len(varying) + len(blended)):
        _follow(loop.body, frozenset(), varying, blended)
    for statement in statements:
        indices = [*loops.indices(statement), *_indices_in_expressions(statement)]
        divisors = (x.right for index in indices for x in operations_in(index) if x.kind == "//")
        if any(not isinstance(x, int) and not x.symbols.isdisjoint(varying) for x in divisors):
            return "it divides a subscript by a number that differs from pass to pass"
    assert loop.count is not None
    return Lockstep(
        loop.counter, loop.start, loop.count, loop.body, frozenset(varying), frozenset(blended),
        loop.private,
    )  # fmt: skip


def _indices_in_expressions(statement: loops.Statement) -> list[Size]:
    found = [x.attribute for x in effects.parts_of(statement) if x.op == "index"]
    return found + [x.cell.offset for x in effects.own_accesses(statement)]


def _follow(body: Body, live: Live, varying: set[Hashable], blended: set[Variable]) -> None:
    for statement, after in effects.with_liveness(body, live):
        diverges = not effects.uses(statement).isdisjoint(varying)
        match statement:
            case Assign() | Let() | Subscript() if diverges:
                varying.add(effects.defined(statement))
            case If(_, then, otherwise):
                _follow(then, after, varying, blended)
                _follow(otherwise, after, varying, blended)
                after |= effects.exposed(otherwise)
            case Repeat():
                _follow(
                    statement.body, effects.live_after_a_pass(statement, after), varying, blended
                )
        if diverges and isinstance(statement, If | Repeat):
            # The lanes that sit this out must keep what they have.
            blended.update(after.intersection(effects.assigned((statement,))))
            varying.update(blended)
