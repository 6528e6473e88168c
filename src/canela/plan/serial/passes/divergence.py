"""Finds what differs from lane to lane when the passes of a loop run side by side."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from canela.hardware.machine import Machine
from canela.ir import loops, scalar
from canela.ir.loops import Assign, Body, If, Invoke, Lockstep, Repeat, walk
from canela.ir.scalar import Expr, Variable, index
from canela.ir.serial import Exchange, Let, Reserve, Subscript
from canela.plan.serial.passes import costs, effects
from canela.plan.serial.passes.dependences import Origins
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.facts import Symbols, operations_in
from canela.plan.serial.passes.folding import TRUE
from canela.plan.serial.passes.promotion import promoted_within
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Size

_PRIVATE_BYTES = 1 << 16
_BEARABLE_LOSS = 2
_REST = 128
"""Idle lanes are tried again after so many groups of passes."""


def with_lanes(
    loop: Repeat,
    sums: tuple[Variable, ...],
    machine: Machine,
    origins: Origins,
    variable: Callable[[DType], Variable],
) -> Lockstep | str:
    """A loop of independent passes with the best number of lanes, or why it cannot have any."""
    if not sizes.symbols_of(*_reserved(loop)) <= effects.invariants(loop):
        return "it makes an array whose size differs from pass to pass"
    group = in_lockstep(replace(loop, body=promoted_within(loop.body, origins, variable)), sums)
    if isinstance(group, str):
        return group
    if any(isinstance(size, int) for size in _reserved(loop)):
        return "its own arrays are too large to have one for each lane"
    is_impatient = _may_hide_an_error(loop.body, origins)
    if is_impatient and (sums or not _may_restart(loop)):
        return "a pass may fail after a `while` that the next pass may never leave"
    group = costs.with_best_width(group, machine)
    needed = costs.break_even(group, machine)
    least_busy = round(needed) if needed > _BEARABLE_LOSS else 0
    return replace(group, is_impatient=is_impatient, least_busy=least_busy)


def _reserved(loop: Repeat) -> list[Size]:
    """The bytes of the arrays that it makes, where they may be too many to have for each lane."""
    wanted = (x.bytes for x in walk(loop.body) if isinstance(x, Reserve))
    return [size for size in wanted if not sizes.nonnegative(_PRIVATE_BYTES - size)]


def room_tests(loop: Repeat) -> tuple[Expr, ...]:
    """Whether each lane can be spared its own arrays."""
    return tuple(index(size) <= _PRIVATE_BYTES for size in _reserved(loop))


def in_lockstep(loop: Repeat, sums: tuple[Variable, ...] = ()) -> Lockstep | str:
    """The loop with lanes, whose number is yet to be chosen; or why it cannot have any."""
    statements = list(walk(loop.body))
    if any(isinstance(x, Invoke | Exchange) for x in statements):
        return "its operations on arrays have lanes of their own"
    if any(part.op == "ufunc" for x in statements for part in effects.parts_of(x)):
        return "it calls a library's function"
    varying: set[Hashable] = {loop.counter, *loop.private, *sums}
    blended = set(sums)
    count = 0
    while count != (count := len(varying) + len(blended)):
        _follow(loop.body, frozenset(sums), varying, blended)
    for statement in statements:
        indices = [*loops.indices(statement), *_indices_in_expressions(statement)]
        divisors = (x.right for size in indices for x in operations_in(size) if x.kind == "//")
        if any(not isinstance(x, int) and not x.symbols.isdisjoint(varying) for x in divisors):
            return "it divides a subscript by a number that differs from pass to pass"
    assert loop.count is not None
    return Lockstep(
        loop.counter, loop.start, loop.count, loop.body, frozenset(varying), frozenset(blended),
        loop.private, sums,
    )  # fmt: skip


def _may_hide_an_error(body: Body, origins: Origins) -> bool:
    """Whether a lane may wait for ever, for a later lane, on the way to its own failure."""
    events = list(effects.events(body))
    for position, (statement, outermost) in enumerate(events):
        if isinstance(statement, Repeat) and statement.count is None:
            inside = range(position, position + sum(1 for _ in walk((statement,))))
            for k, (other, around) in enumerate(events):
                is_later = k > position or (around is not None and around is outermost)
                if is_later and k not in inside and origins.may_raise(other):
                    return True
    return False


def _may_restart(loop: Repeat) -> bool:
    """Whether a pass stores nothing that lasts until its `while` loops are over."""
    endless = [
        k
        for k, x in enumerate(loop.body)
        if any(isinstance(y, Repeat) and y.count is None for y in walk((x,)))
    ]
    return effects.written(loop.body[: endless[-1] + 1]) <= set(loop.private)


def watched(
    group: Lockstep, plain: Repeat, symbols: Symbols, variable: Callable[[DType], Variable]
) -> Body:
    """Only the data tell how many lanes sit idle, so passes may go back to running in turn."""
    if not (group.least_busy or group.is_impatient):
        return (group,)
    reached, more = variable(INT64), variable(BOOL)
    (start, middle, end), stop = (symbols.fresh() for _ in range(3)), index(group.stop)
    each_round = (
        Let(start, scalar.read(reached)),
        replace(group, start=start, reached=reached),
        Let(middle, scalar.read(reached)),
        Let(end, scalar.apply("min", index(middle) + _REST * group.lanes, stop)),
        replace(plain, start=middle, count=end, role="rare"),
        Assign(reached, index(end)),
        Assign(more, index(end) < stop),
    )
    rounds = Repeat(symbols.counter(None), None, more, each_round, role="frame")
    return Assign(reached, index(group.start)), Assign(more, TRUE), rounds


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
