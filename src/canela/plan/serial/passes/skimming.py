"""Lets lanes skip the passes of a search that change nothing: those before a find or a new best.

The lanes run a copy of the body that stores nothing, and halt at the first pass that would store,
fail, or change a variable. The loop itself takes over there, so any data give its own result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Invoke, Lockstep, Repeat, walk
from canela.ir.scalar import Expr, Variable, index, read, select
from canela.ir.serial import Exchange, Let, Put, Report, Reserve
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.facts import Facts, Symbols
from canela.plan.serial.passes.folding import TRUE
from canela.plan.serial.passes.settling import is_tag
from canela.plan.serial.passes.simplify import simplified
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Size

_HALT = Report(0, (), warns=False)
_FIRST_RUN, _SHORTEST_RUN, _LONGEST_RUN = 16, 2, 4096
"""Of passes that run in turn. A run is twice the last unless the lanes have got far."""
_FAR = 32


def is_search(loop: Repeat) -> bool:
    """Whether most passes may well leave everything as it was."""
    statements = list(walk(loop.body))
    if loop.count is None or not effects.is_leaf(loop.body):
        return False
    if any(isinstance(x, Invoke | Exchange | Reserve) or effects.has_effect(x) for x in statements):
        return False
    has_stores = any(isinstance(x, Put) for x in statements)
    if any(isinstance(x, Put) for x in loop.body) or (has_stores and not loop.going):
        return False
    state = [x for x in effects.carried(loop) if x != loop.going and not is_tag(x, loop.body)]
    # LLVM splits a lone integer's maximum among lanes by itself.
    has_checks = any(map(effects.may_fail, statements))
    is_hard = len(state) > 1 or any(has_checks or dtypes.is_float(x.dtype) for x in state)
    return (is_hard or loop.going is not None) and all(
        _is_kept_or_replaced(x, loop.body) for x in state
    )


def _is_kept_or_replaced(variable: Variable, body: Body) -> bool:
    sources = effects.sources(body)
    own = {variable, *(x for x, values in sources.items() if read(variable) in values)}
    pending, seen, is_kept = list(sources[variable]), set(), False
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        origin = value.attribute if value.op in ("read", "index") else None
        if origin == variable:
            is_kept = True
        elif origin in sources:
            pending += sources[origin]
        elif value.op in ("select", "min", "max"):
            pending += value.args[-2:]
        elif isinstance(origin, sizes.Operation) and origin.kind != "//":
            pending += index(origin.left), index(origin.right)
        elif not value.uses.isdisjoint(own):
            return False
    return is_kept


def probe(
    loop: Repeat, symbols: Symbols, variable: Callable[[DType], Variable]
) -> tuple[Repeat, dict[Variable, Variable]]:
    """The loop for the lanes, and the variable from which it takes each of the loop's own."""
    held = {x: variable(x.dtype) for x in effects.carried(loop)}
    changes = reduce(or_, (scalar.unequal(_bits(x), _bits(old)) for x, old in held.items()))
    starts = (Assign(x, TRUE if x == loop.going else read(old)) for x, old in held.items())
    body = (*starts, *_halting(loop.body), If(changes, (_HALT,), rare=True))
    return replace(loop, going=None, body=simplified(body, Facts(symbols), set())), held


def _bits(variable: Variable) -> Expr:
    is_float = dtypes.is_float(variable.dtype)
    return (
        scalar.bitcast(read(variable), dtypes.signed(variable.dtype))
        if is_float
        else read(variable)
    )


def _halting(body: Body) -> Body:
    return tuple(
        replace(_HALT) if isinstance(x, Put) else effects.with_bodies(x, _halting) for x in body
    )


def skimmed(
    loop: Repeat,
    group: Lockstep,
    held: dict[Variable, Variable],
    span: tuple[Size, Size],
    symbols: Symbols,
    variable: Callable[[DType], Variable],
) -> Body:
    """Turns of the loop and of its probe. The last pass is the loop's, for the values it leaves."""
    reached, run, more = variable(INT64), variable(INT64), variable(BOOL)
    first, last, stop = symbols.fresh(), symbols.fresh(), index(span[1])
    has_more = index(last) < stop
    longer = scalar.apply("min", read(run) * 2, _LONGEST_RUN)
    skim: Body = (
        *(Assign(old, read(x)) for x, old in held.items()),
        replace(group, start=last, stop=span[1] - 1, reached=reached, is_probe=True),
        *(Assign(x, read(old)) for x, old in held.items()),
        Assign(run, select(read(reached) - index(last) < _FAR, longer, _SHORTEST_RUN)),
    )
    each_turn = (
        Let(first, read(reached)),
        Let(last, scalar.apply("min", index(first) + read(run), stop)),
        replace(loop, start=first, count=last),
        Assign(more, has_more & read(loop.going) if loop.going else has_more),
        If(read(more), skim),
    )
    turns = Repeat(symbols.counter(None), None, more, each_turn, role="frame")
    return (
        Assign(reached, index(span[0])),
        Assign(run, index(_FIRST_RUN)),
        Assign(more, TRUE),
        turns,
    )
