"""Spares most passes of a loop the tests that only its first few need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from canela.ir import scalar
from canela.ir.loops import Assign, Body, Repeat
from canela.ir.scalar import Expr, Variable
from canela.ir.serial import Let
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.facts import Facts, Symbols
from canela.plan.serial.passes.folding import FALSE, TRUE, as_size
from canela.plan.serial.passes.knowledge import Knowledge
from canela.plan.serial.passes.simplify import Simplifier, simplified
from canela.types.dtypes import BOOL, INT64, DType

_GREATEST_TAG = 4


def settled(
    loop: Repeat, live: Live, symbols: Symbols, variable: Callable[[DType], Variable]
) -> tuple[Body, Repeat]:
    """Peels off the passes in which a number still has its first type, as `total = 0` gives it.

    Such a number has a tag, which is 0 for the type that NumPy's scalars bring. If 0 then stays 0,
    the other passes need not test it. A flag that marks the first pass settles in the same way.
    """
    if loop.count is None or not effects.is_leaf(loop.body):
        return (), loop
    steady, zero = _steady_values(loop, symbols), scalar.index(0)
    if not steady:
        return (), loop
    position, going, start = variable(INT64), variable(BOOL), symbols.fresh(0)
    differs = reduce(or_, (scalar.unequal(scalar.read(x), value) for x, value in steady.items()))
    goes_on = Assign(going, differs & scalar.read(loop.going) if loop.going else differs)
    body = (*loop.body, Assign(position, scalar.index(loop.counter + 1)), goes_on)
    early = replace(loop, going=going, body=body, role="rare")
    before = Assign(position, zero), goes_on, early, Let(start, scalar.read(position))
    body = (*(Assign(*pair) for pair in steady.items()), *loop.body)
    needed = effects.live_after_a_pass(loop, live).difference(steady)
    return before, replace(loop, start=start, body=simplified(body, Facts(symbols), needed))


def _steady_values(loop: Repeat, symbols: Symbols) -> dict[Variable, Expr]:
    """Values that, once its tags and flags all have them, every pass leaves as they are."""
    sources, steady = effects.sources(loop.body), {}
    for x in effects.carried(loop):
        if is_tag(x, loop.body):
            steady[x] = scalar.index(0)
        elif x.dtype == BOOL and x != loop.going and set(sources[x]) in ({TRUE}, {FALSE}):
            steady[x] = sources[x][0]
    known = Knowledge(Facts(symbols), {scalar.read(x): value for x, value in steady.items()})
    Simplifier().body(loop.body if steady else (), known)
    is_kept = all(known.values.get(scalar.read(x)) is value for x, value in steady.items())
    return steady if is_kept else {}


def is_tag(variable: Variable, body: Body) -> bool:
    """Whether the body only ever gives it one of a few small constants."""
    sources = effects.sources(body)
    pending, seen = [scalar.read(variable)], set()
    while pending:
        value = pending.pop()
        size = as_size(value)
        if value in seen or (isinstance(size, int) and 0 <= size <= _GREATEST_TAG):
            continue
        seen.add(value)
        origin = value.attribute if value.op == "read" else size
        if value.op != "select" and origin not in sources:
            return False
        pending += value.args[1:] if value.op == "select" else sources[origin]
    return variable.dtype == INT64
