"""What statements read, write and define, and which of them nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from canela.ir import loops, scalar
from canela.ir.loops import Assign, Body, If, Invoke, Lockstep, Repeat, Spread, Statement, walk
from canela.ir.scalar import Buffer, Cell, Expr, Foreign, Variable
from canela.ir.serial import Access, Exchange, Let, Put, Report, Reserve, Subscript
from canela.types import sizes
from canela.types.sizes import Symbol

Live: TypeAlias = frozenset[Variable]


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    match statement:
        case If(_, then, otherwise):
            return replace(statement, then=change(then), otherwise=change(otherwise))
        case Repeat() | Lockstep() | Spread():
            return replace(statement, body=change(statement.body))
    return statement


def with_expressions(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    """With the statement's own expressions changed, those in its subscripts included."""
    match statement:
        case Assign() | Let():
            return replace(statement, value=change(statement.value))
        case Put(cell, value):
            return replace(statement, cell=scalar.redefined(cell, change), value=change(value))
        case If(condition):
            return replace(statement, condition=change(condition))
        case Report(details=details):
            return replace(statement, details=tuple(map(change, details)))
    return statement


def uses(statement: Statement) -> set[Hashable]:
    """The symbols, variables and buffers that the statement itself needs."""
    found: set[Hashable] = set(sizes.symbols_of(*loops.indices(statement)))
    found.update(*(x.uses for x in loops.expressions(statement)))
    match statement:
        case Put(Cell(buffer)) | Reserve(buffer):
            found.add(buffer)
        case Exchange(first, second):
            found.update((first, second))
        case Invoke(buffers=buffers, scratch=scratch, accesses=accesses):
            found.update(buffers, [scratch] if scratch else ())
            indices = (position for x in accesses for position in x.cell.position)
            found.update(x for x in sizes.symbols_of(*indices) if not x.sweeps)
    return found


def all_uses(body: Body) -> set[Hashable]:
    return set().union(*map(uses, walk(body)))


def defined(statement: Statement) -> Hashable:
    """The symbol or variable to which the statement itself gives a value, if any."""
    match statement:
        case Assign(thing) | Let(thing) | Subscript(thing) | Repeat(thing) | Lockstep(thing):
            return thing
    return None


def assigned(body: Body) -> dict[Variable, None]:
    return {x.variable: None for x in walk(body) if isinstance(x, Assign)}


def sources(body: Body) -> dict[Hashable, list[Expr]]:
    """All the values that each variable and symbol is given."""
    found: dict[Hashable, list[Expr]] = {}
    for statement in walk(body):
        if isinstance(statement, Assign | Let):
            found.setdefault(defined(statement), []).append(statement.value)
    return found


def invariants(loop: Repeat) -> frozenset[Symbol]:
    """The symbols that the loop names, and that have their values before it starts."""
    inside = set(map(defined, walk((loop,))))
    named = (x for x in all_uses((loop,)) - inside if isinstance(x, Symbol))
    return frozenset(x for x in named if x.definition is None)


def exposed(body: Body) -> Live:
    """The variables that may be read before they are assigned."""
    return live_before(body, frozenset())


def live_before(body: Body, live: Live) -> Live:
    for statement in reversed(body):
        match statement:
            case Assign(variable):
                live = live - {variable}
            case If(_, then, otherwise):
                live = live_before(then, live) | live_before(otherwise, live)
            case Repeat() | Lockstep() | Spread():
                live = live | exposed(statement.body)
        read = (x.uses for x in loops.expressions(statement))
        live = live.union(x for each in read for x in each if isinstance(x, Variable))
    return live


def with_liveness(body: Body, live: Live) -> list[tuple[Statement, Live]]:
    """Each statement, with the variables that are still needed after it."""
    found = []
    for statement in reversed(body):
        found.append((statement, live))
        live = live_before((statement,), live)
    return found[::-1]


def live_after_a_pass(loop: Repeat, live: Live) -> Live:
    return live | exposed(loop.body) | ({loop.going} if loop.going else frozenset())


def carried(loop: Repeat) -> list[Variable]:
    """The variables whose values pass from one pass to the next."""
    needed = live_after_a_pass(loop, frozenset())
    return [x for x in assigned(loop.body) if x in needed]


def parts_of(statement: Statement) -> Iterator[Expr]:
    return scalar.postorder(loops.expressions(statement))


def has_effect(statement: Statement) -> bool:
    """Whether it does something outside the kernel that must happen once, and in order."""
    if isinstance(statement, Report):
        return statement.warns
    is_call = isinstance(statement, Assign) and statement.value.op == "call"
    function = statement.value.attribute if is_call and isinstance(statement, Assign) else None
    return isinstance(function, Foreign) and function.is_effect


def may_fail(statement: Statement) -> bool:
    return isinstance(statement, Report | Subscript) and statement.failure is not None


def own_accesses(statement: Statement) -> Iterator[Access]:
    if isinstance(statement, Invoke):
        yield from statement.accesses
    yield from (Access(x.attribute, False) for x in parts_of(statement) if x.op == "element")
    if isinstance(statement, Put):
        yield Access(statement.cell, True, statement.location)


class Event(NamedTuple):
    """A statement's place in a pass."""

    statement: Statement
    loop: Statement | None
    """The outermost loop around it, within the pass."""


def events(body: Body) -> Iterator[Event]:
    for statement in body:
        yield Event(statement, None)
        if isinstance(statement, If):
            yield from events(statement.then + statement.otherwise)
        elif isinstance(statement, Repeat | Lockstep | Spread):
            yield from (Event(x, statement) for x in walk(statement.body))


def written(body: Body) -> set[Buffer]:
    found: set[Buffer] = set()
    for statement in walk(body):
        match statement:
            case Put(Cell(buffer)) | Reserve(buffer):
                found.add(buffer)
            case Exchange(first, second):
                found.update((first, second))
            case Invoke(accesses=accesses):
                found.update(x.cell.buffer for x in accesses if x.writes)
    return found


def is_leaf(body: Body) -> bool:
    return not any(isinstance(x, Repeat | Lockstep | Spread) for x in walk(body))


def pruned(body: Body, live: Set[Variable]) -> Body:
    """Without the values that lead to no store, check, effect or `live` variable."""
    makers: dict[Hashable, list[Statement]] = {}
    parents: dict[int, Statement] = {}
    pending: list[Statement] = []
    for statement in walk(body):
        if isinstance(statement, If):
            parents |= dict.fromkeys(map(id, statement.then + statement.otherwise), statement)
        elif isinstance(statement, Repeat):
            parents |= dict.fromkeys(map(id, statement.body), statement)
        is_value = isinstance(statement, Assign | Let | Subscript)
        if is_value and not (may_fail(statement) or has_effect(statement)):
            makers.setdefault(defined(statement), []).append(statement)
        elif not isinstance(statement, If):  # A loop stays, as it may be meant not to end.
            pending.append(statement)
    pending += (x for variable in live for x in makers.pop(variable, ()))
    needed: set[int] = set()
    while pending:
        if id(statement := pending.pop()) not in needed:
            needed.add(id(statement))
            pending += (x for thing in uses(statement) for x in makers.pop(thing, ()))
            pending += [parents[id(statement)]] if id(statement) in parents else []

    def kept(part: Body) -> Body:
        return tuple(with_bodies(x, kept) for x in part if id(x) in needed)

    return kept(body)
