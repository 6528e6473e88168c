"""Lets each pass add up its own share of an integer sum, which any order gives the same bits.

The pass then no longer depends on those before it, but for one addition at its end.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Set
from dataclasses import replace

from canela.ir import scalar
from canela.ir.loops import Assign, Body, Repeat, Statement, walk
from canela.ir.scalar import Expr, Variable
from canela.ir.serial import Let
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.folding import as_size
from canela.types import dtypes, sizes
from canela.types.dtypes import DType


def localised(loop: Repeat, live: Live, variable: Callable[[DType], Variable]) -> Repeat:
    for total in integer_sums(loop, live):
        share = variable(total.dtype)
        start = Assign(share, scalar.constant(0, total.dtype))
        end = Assign(total, scalar.read(total) + scalar.read(share))
        loop = replace(loop, body=(start, *_renamed(loop.body, total, share), end))
    return loop


def integer_sums(loop: Repeat, live: Live) -> list[Variable]:
    """The carried integers to which passes only add. One that is checked for overflow is not."""
    needed = effects.live_after_a_pass(loop, live)
    integers = (x for x in effects.carried(loop) if dtypes.is_integer(x.dtype))
    return [x for x in integers if _is_only_added_to(x, loop.body, needed)]


def _is_only_added_to(total: Variable, body: Body, needed: Live) -> bool:
    sources = effects.sources(body)
    holders: set[Hashable] = {total}
    while more := {
        name
        for name, values in sources.items()
        if name not in holders and any(not x.uses.isdisjoint(holders) for x in values)
    }:
        holders |= more
    others = (x for x in walk(body) if not isinstance(x, Assign | Let))
    return (
        holders.intersection(needed) == {total}
        and all(effects.uses(x).isdisjoint(holders) for x in others)
        and all(_holds_once(value, holders) for name in holders for value in sources[name])
    )


def _holds_once(value: Expr, holders: Set[Hashable]) -> bool:
    """Whether it is the sum so far, plus something that does not depend on that."""
    if (size := as_size(value)) is not None:
        held = [x for x in sizes.symbols_of(size) if x in holders]
        return len(held) == 1 and sizes.coefficient(size, held[0]) == 1
    if value.op == "read":
        return value.attribute in holders
    held_by = [x for x in value.args if not x.uses.isdisjoint(holders)]
    if value.op == "select":
        return held_by == list(value.args[1:]) and all(_holds_once(x, holders) for x in held_by)
    is_addition = value.op == "add" or (value.op == "sub" and value.args[0] in held_by)
    return is_addition and len(held_by) == 1 and _holds_once(held_by[0], holders)


def _renamed(body: Body, old: Variable, new: Variable) -> Body:
    reads = {scalar.read(old): scalar.read(new)}

    def each(statement: Statement) -> Statement:
        if isinstance(statement, Assign | Let):
            statement = replace(statement, value=scalar.replace(statement.value, reads))
        if isinstance(statement, Assign) and statement.variable == old:
            return replace(statement, variable=new)
        return effects.with_bodies(statement, lambda x: _renamed(x, old, new))

    return tuple(map(each, body))
