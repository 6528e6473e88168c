"""Cuts a loop in two where only a small part of each pass depends on the passes before.

The *head* computes all that does not, for a block of passes, and may have lanes and threads. The
*tail* then takes those values in order: it adds them up, picks the best, or stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Invoke, Repeat, Spread, Statement, walk
from canela.ir.scalar import Buffer, Cell, Expr, Variable
from canela.ir.serial import Let, Put, Subscript
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.dependences import Origins
from canela.plan.serial.passes.effects import Live
from canela.plan.serial.passes.facts import Symbols
from canela.plan.serial.passes.folding import FALSE, as_size, is_formula
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Size, Symbol

_MOST_BUFFERS = 12


@dataclass(frozen=True)
class Halves:
    head: Repeat
    tail: Repeat
    buffers: tuple[Buffer, ...]
    """Each has an element for every pass of a block."""
    first: Symbol
    last: Symbol
    """A block's passes are from the one up to the other."""
    hides_errors: bool
    """Whether a failure in the head may not be the first, or may come after a write that counts."""

    def attempted(self, loop: Repeat, heads: Body, tails: Body, failed: Variable) -> Body:
        """If need be, a block whose head fails is done again by the whole loop, which raises."""
        if not self.hides_errors:
            return heads + tails
        (spread,) = heads
        assert isinstance(spread, Spread)
        again = replace(loop, start=self.first, count=self.last, role="rare")
        choice = If(~scalar.read(failed), tails, (again,))
        return Assign(failed, FALSE), replace(spread, failed=failed), choice

    def in_blocks(self, body: Body, start: Size, stop: Size, length: int, block: Symbol) -> Repeat:
        end = scalar.apply("min", scalar.index(self.first) + length, scalar.index(stop))
        bounds = Let(self.first, scalar.index(start + block * length)), Let(self.last, end)
        return Repeat(
            block, sizes.ceil_divide(stop - start, length), None, bounds + body, role="frame"
        )


def halves(
    loop: Repeat, live: Live, symbols: Symbols, origins: Origins, buffer: Callable[[DType], Buffer]
) -> Halves | None:
    statements = list(walk(loop.body))
    if loop.going or loop.count is None or any(map(effects.has_effect, statements)):
        return None
    ordered: set[Hashable] = {
        *effects.carried(loop),
        *live.intersection(effects.assigned(loop.body)),
    }
    ordered |= effects.written(loop.body).difference(loop.private)
    count = -1
    while count != (count := len(ordered)):
        _follow(loop.body, ordered)
    first, last = symbols.fresh(0), symbols.fresh(0)
    cutter = _Cutter(ordered, set(map(effects.defined, statements)), loop.counter - first, buffer)
    head, tail = cutter.cut(loop.body)
    tail = effects.pruned(tail, effects.live_after_a_pass(loop, live))
    read = effects.all_uses(tail)
    head = effects.pruned(_without_stores(head, set(cutter.buffers) - read), frozenset())
    buffers = tuple(x for x in cutter.buffers if x in read)
    is_shared = not read.isdisjoint(effects.written(head).difference(buffers))
    # Python knows no overflow, so after one in the tail it would still meet the head's error.
    tail_raises = any(map(origins.may_raise, walk(tail)))
    may_hang = tail_raises and any(isinstance(x, Repeat) and x.count is None for x in walk(head))
    if is_shared or may_hang or not 0 < len(buffers) <= _MOST_BUFFERS:
        return None
    is_seen = not effects.written(tail).isdisjoint(origins.visible)
    private = tuple(x for x in loop.private if x in effects.all_uses(head))
    return Halves(
        replace(loop, body=head, private=private),
        replace(loop, start=first, count=last, body=tail, role="tail"),
        buffers,
        first,
        last,
        any(map(effects.may_fail, walk(head))) and (tail_raises or is_seen),
    )


def _is_divisible(statement: Statement, ordered: set[Hashable]) -> bool:
    return isinstance(statement, If) and statement.condition.uses.isdisjoint(ordered)


def _is_ordered(statement: Statement, ordered: set[Hashable]) -> bool:
    inside = set(map(effects.defined, walk((statement,))))
    return not (effects.all_uses((statement,)) | inside).isdisjoint(ordered)


def _follow(body: Body, ordered: set[Hashable]) -> None:
    for statement in body:
        if isinstance(statement, If) and _is_divisible(statement, ordered):
            _follow(statement.then + statement.otherwise, ordered)
        elif _is_ordered(statement, ordered):
            ordered.update(set(map(effects.defined, walk((statement,)))) - {None})
            ordered.update(effects.written((statement,)))


def _without_stores(body: Body, unread: set[Buffer]) -> Body:
    kept = (x for x in body if not (isinstance(x, Put) and x.cell.buffer in unread))
    return tuple(effects.with_bodies(x, lambda part: _without_stores(part, unread)) for x in kept)


class _Cutter:
    def __init__(
        self,
        ordered: set[Hashable],
        inside: set[Hashable],
        slot: Size,
        buffer: Callable[[DType], Buffer],
    ) -> None:
        self.ordered, self.inside, self.slot, self.buffer = ordered, inside, slot, buffer
        self.buffers: list[Buffer] = []

    def cut(self, body: Body) -> tuple[Body, Body]:
        head: list[Statement] = []
        tail: list[Statement] = []
        sent: dict[Expr, Expr] = {}

        def send(value: Expr) -> Expr:
            """The value as the tail reads it."""
            if value.dtype == BOOL:  # Few machines can store bytes under a mask.
                return scalar.unequal(send(scalar.convert(value, INT64)), 0)
            if value not in sent:
                self.buffers.append(self.buffer(value.dtype))
                cell = Cell(self.buffers[-1], (self.slot,), (1,), (0,))
                head.append(Put(cell, value))
                sent[value] = scalar.element(cell)
            return sent[value]

        for statement in body:
            if isinstance(statement, If) and _is_divisible(statement, self.ordered):
                condition = self.received(statement.condition, send)
                then, otherwise = self.cut(statement.then), self.cut(statement.otherwise)
                head.append(replace(statement, then=then[0], otherwise=otherwise[0]))
                tail.append(If(condition, then[1], otherwise[1], statement.rare))
            elif not _is_ordered(statement, self.ordered):
                head.append(statement)
                if isinstance(statement, Let) and as_size(statement.value) is not None:
                    tail.append(statement)
                elif isinstance(statement, Let | Subscript):
                    tail.append(Let(statement.symbol, send(scalar.index(statement.symbol))))
            elif isinstance(statement, If | Repeat | Invoke):
                needed = sorted(effects.exposed((statement,)) - self.ordered, key=lambda x: x.name)
                tail += (Assign(x, send(scalar.read(x))) for x in needed if x in self.inside)
                tail.append(statement)
            else:
                tail.append(effects.with_expressions(statement, lambda x: self.received(x, send)))
            changed = effects.assigned((statement,)).keys() | effects.written((statement,))
            for stale in [x for x in sent if not x.uses.isdisjoint(changed)]:
                del sent[stale]
        return tuple(head), tuple(tail)

    def received(self, expr: Expr, send: Callable[[Expr], Expr]) -> Expr:
        """With its largest parts that the head can compute read from there."""
        parts = list(scalar.postorder([expr]))
        free = {x for x in parts if x.uses.isdisjoint(self.ordered)}
        largest = [x for part in parts if part not in free for x in part.args if x in free]
        wanted = (x for x in largest + [expr] * (expr in free) if not self.is_at_hand(x))
        return scalar.replace(expr, {x: send(x) for x in wanted})

    def is_at_hand(self, expr: Expr) -> bool:
        if expr.op == "read":
            return expr.attribute not in self.inside
        return is_formula(expr) or (expr.op == "element" and not expr.args and self.is_fixed(expr))

    def is_fixed(self, element: Expr) -> bool:
        return sizes.symbols_of(element.attribute.offset).isdisjoint(self.inside)
