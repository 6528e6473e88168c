"""Rough counts of cycles, from which lanes and threads are chosen. They change no result."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from canela.hardware.machine import Machine
from canela.ir import loops, scalar
from canela.ir.loops import Assign, Body, If, Invoke, Lockstep, Repeat, Spread, Statement, walk
from canela.ir.scalar import Cell, Expr
from canela.ir.serial import Let, Put, Subscript
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.dependences import MOST_LANES
from canela.plan.serial.passes.folding import as_size, bounds_of, is_formula
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size, Symbol


@dataclass(frozen=True)
class Processor:
    machine: Machine
    has_threads: bool


class Price(NamedTuple):
    single: float
    """The cycles that it takes up, on one number."""
    vector: float | None
    """Likewise on one register. None is for an operation that is done lane by lane."""
    latency: float


_FREE, _INTEGER, _FLOAT = Price(0, 0, 0), Price(0.25, 0.4, 1), Price(0.4, 0.5, 3)
_PRICES = {
    **dict.fromkeys(("constant", "read", "bitcast"), _FREE),
    "div": Price(4, 6, 13),
    "rem": Price(4, 6, 13),
    "sqrt": Price(6, 9, 18),
    "element": Price(0.4, 0.7, 6),
    "lookup": Price(0.5, None, 6),
    **dict.fromkeys(("call", "ufunc"), Price(20, None, 20)),
}
_MOVE_A_LANE = 1.0
_GATHER_A_LANE, _SCATTER_A_LANE = 1.5, 3.0
_GUESS_A_BRANCH = 1.5
"""The mean cost of a branch on data, which is now and then mispredicted."""
_UNKNOWN_PASSES = 16
_IDLE_LANES = 1.6
"""How much longer the slowest lane's loop is than the mean."""
_ENTER_A_LOOP, _MASK_LATENCY = 3, 4
_OPERATIONS_A_CYCLE = 4
_MOST_GAIN = 8
_LIGHT = 40
"""A body of up to so many operations is written twice, so that whole vectors need no masks."""


def _price(expr: Expr) -> Price:
    return _PRICES.get(expr.op, _FLOAT if dtypes.is_float(expr.dtype) else _INTEGER)


def passes(loop: Repeat | Lockstep) -> float:
    if isinstance(loop, Repeat) and loop.role in ("frame", "rare"):
        return loop.role == "frame"
    most = _UNKNOWN_PASSES if loop.counter.high is None else sizes.estimate(loop.counter.high + 1)
    return min(most, _UNKNOWN_PASSES) if isinstance(loop, Repeat) and loop.going else most


class _Meter:
    """Adds up one run through a body: with `group`, for all the lanes of that."""

    def __init__(self, machine: Machine, group: Lockstep | None = None) -> None:
        self.machine, self.group = machine, group
        self.varying = group.varying if group else frozenset()
        self.lanes = group.lanes if group else 1
        self.seen: set[Expr] = set()

    def registers(self, itemsize: int) -> float:
        return max(self.lanes * itemsize / self.machine.vector_bytes, 1)

    def body(self, body: Body) -> float:
        return sum(map(self.statement, body))

    def statement(self, statement: Statement) -> float:
        parts = list(scalar.postorder(loops.expressions(statement), self.seen))
        self.seen.update(parts)
        total = sum(map(self.operation, parts))
        diverges = not effects.uses(statement).isdisjoint(self.varying)
        match statement:
            case Put(cell):
                total += self.access(cell, _SCATTER_A_LANE) if diverges else _INTEGER.single
            case Subscript():
                total += 1 + self.registers(8) * diverges
            case If(condition, then, otherwise, False):
                arms = self.body(then) + self.body(otherwise)
                guess = _GUESS_A_BRANCH * (not is_formula(condition))
                total += arms + 2 * self.registers(8) if diverges else arms * 0.75 + guess
            case If():
                total += self.registers(8) if diverges else _INTEGER.single
            case Repeat() if passes(statement):
                each = self.one_pass(statement)
                total += _ENTER_A_LOOP + each * passes(statement) * (_IDLE_LANES if diverges else 1)
            case Lockstep():
                total += in_lanes(statement, self.machine)
            case Spread(body=inner):
                total += self.body(inner)
            case Invoke(kernel):
                total += sizes.estimate(kernel.work) / _OPERATIONS_A_CYCLE
        return total

    def operation(self, expr: Expr) -> float:
        price = _price(expr)
        if expr.uses.isdisjoint(self.varying):
            return price.single
        if expr.op == "element":
            return self.access(expr.attribute, _GATHER_A_LANE)
        operand = expr.args[-1].dtype if expr.args else expr.dtype
        is_wide = self.machine.vector_bytes == 64
        is_division = expr.op in ("div", "rem") and dtypes.is_integer(operand)
        is_long_conversion = expr.op == "convert" and 8 in (
            x.itemsize for x in (operand, expr.dtype) if dtypes.is_integer(x)
        )
        if price.vector is None or (not is_wide and (is_division or is_long_conversion)):
            return self.lanes * (price.single + _MOVE_A_LANE)
        return price.vector * self.registers(max(operand.itemsize, expr.dtype.itemsize))

    def access(self, cell: Cell, each_lane: float) -> float:
        assert self.group is not None
        size, masked = cell.buffer.dtype.itemsize, self.machine.masked_bytes
        stride = self.group.stride(cell)
        if masked is None or size < masked:
            return self.lanes * _SCATTER_A_LANE
        if stride in (0, 1, -1):
            return _PRICES["element"].single * 2 * self.registers(size)
        if stride is None:
            return self.lanes * (each_lane if size >= 4 else _SCATTER_A_LANE)
        is_shuffled = isinstance(stride, int) and 0 < stride <= self.machine.shuffled
        if isinstance(stride, int) and is_shuffled and each_lane == _GATHER_A_LANE:
            return stride * self.registers(size)
        return self.lanes * _MOVE_A_LANE

    def latency(self, loop: Repeat) -> float:
        """The longest chain from what a pass is given to what it hands on."""
        state = effects.carried(loop)
        ready: dict[Hashable, float] = dict.fromkeys(state, 0.0)
        stored = effects.written(loop.body)
        self.follow(loop.body, ready, 0 if loop.going in self.varying else -math.inf)
        # What goes through memory is taken to depend on the pass before.
        read = {
            x.cell.buffer for s in walk(loop.body) for x in effects.own_accesses(s) if not x.writes
        }
        through_memory = _PRICES["element"].latency * bool(read & stored) * (self.group is not None)
        return max([through_memory, *(ready[x] for x in state)])

    def follow(self, body: Body, ready: dict[Hashable, float], mask: float) -> None:
        """Enters when each value is ready. A lane's branch is a mask that values wait for."""
        blended = self.group.blended if self.group else ()
        for statement in body:
            for part in effects.parts_of(statement):
                is_leaf = part.op in ("read", "index", "element")
                earlier = (ready.get(x, -math.inf) for x in (part.uses if is_leaf else part.args))
                is_gather = part.op == "element" and not part.uses.isdisjoint(self.varying)
                own = _price(part).latency + self.lanes * is_gather
                ready[part] = max(earlier, default=-math.inf) + own
            match statement:
                case Assign(variable, value) if variable in blended:
                    before = ready.get(variable, -math.inf)
                    ready[variable] = max(ready[value], mask, before) + _MASK_LATENCY / 2
                case Assign(thing, value) | Let(thing, value) | Subscript(thing, value):
                    ready[thing] = ready[value]
                case If(condition, then, otherwise, False):
                    diverges = not condition.uses.isdisjoint(self.varying)
                    inner = max(mask, ready[condition] + _MASK_LATENCY) if diverges else mask
                    self.follow(then + otherwise, ready, inner)
                case Repeat(body=inside):
                    self.follow(inside, ready, mask)

    def one_pass(self, loop: Repeat) -> float:
        is_masked = not effects.uses(loop).isdisjoint(self.varying)
        return max(self.body(loop.body), self.latency(loop), 1) + _MASK_LATENCY * is_masked


def in_order(body: Body, machine: Machine) -> float:
    return _Meter(machine).body(body)


def in_lanes(loop: Lockstep, machine: Machine) -> float:
    each = _Meter(machine, loop).body(loop.body) + 1
    return 2 * _ENTER_A_LOOP + each * math.ceil(passes(loop) / loop.lanes)


def _is_tiny(value: Expr) -> bool:
    bounds = bounds_of(value)
    return value.op == "read" or (bounds is not None and max(map(abs, bounds)) < 1 << 15)


def with_best_width(loop: Lockstep, machine: Machine) -> Lockstep:
    """Several registers side by side hide the latency of a recurrence, if there are enough."""
    parts = {x for statement in walk(loop.body) for x in effects.parts_of(statement)}
    values = [x for x in parts if not x.uses.isdisjoint(loop.varying) and x.dtype != BOOL]
    # LLVM narrows the Python ints that only pass between narrower types.
    kept = (x for x in values if x.dtype != INT64 or x.op == "element" or not _is_tiny(x))
    stored = (x.value for x in walk(loop.body) if isinstance(x, Put))
    widest = max((x.dtype.itemsize for x in (*kept, *stored)), default=8)
    least = min(machine.vector_bytes // widest, MOST_LANES)
    inner = (x for x in walk(loop.body) if isinstance(x, Repeat))
    held = max(
        (len(loop.varying.intersection(effects.exposed(x.body))) for x in inner), default=None
    )
    if held is None:
        is_light = len(parts) <= _LIGHT and not any(map(effects.may_fail, walk(loop.body)))
        lanes = min(2 * least, MOST_LANES) if loop.sums and is_light else least
        return replace(loop, lanes=lanes, is_peeled=is_light)
    fitting = (k for k in (1, 2, 4) if k == 1 or k * (held + 2) <= machine.registers)
    choices = [replace(loop, lanes=k * least) for k in fitting if k * least <= MOST_LANES]
    # Wider code takes longer to compile, and idles more.
    return min(choices, key=lambda x: in_lanes(x, machine) * x.lanes**0.2)


def break_even(loop: Lockstep, machine: Machine) -> float:
    """How many lanes must be at work in its uneven loops, for those to be no slower than one."""
    inner = (x for x in walk(loop.body) if isinstance(x, Repeat))
    uneven = (x for x in inner if not effects.uses(x).isdisjoint(loop.varying))
    losses = (_Meter(machine, loop).one_pass(x) / _Meter(machine).one_pass(x) for x in uneven)
    return max(losses, default=0)


def work(loop: Repeat, machine: Machine) -> Size:
    """Roughly the operations in one pass, as a size that is known before the loop starts."""
    kept = effects.invariants(loop)
    middle = _known(loop.count, kept, {}) // 2
    return _work(loop.body, kept, {loop.counter: middle}, _Meter(machine))


def work_as(loop: Repeat, faster: Body, machine: Machine) -> Size:
    """Likewise, but less where lanes have made the passes quicker than threads are to start."""
    gain = in_order((loop,), machine) / max(in_order(faster, machine), 1)
    return work(loop, machine) // min(max(round(gain / 2), 1), _MOST_GAIN) + 1


def _known(size: Size | None, kept: frozenset[Symbol], values: Mapping[Symbol, Size]) -> Size:
    size = None if size is None else sizes.substitute(size, values)
    return size if size is not None and sizes.symbols_of(size) <= kept else _UNKNOWN_PASSES


def _work(body: Body, kept: frozenset[Symbol], values: dict[Symbol, Size], meter: _Meter) -> Size:
    total: Size = 0
    cycles = 0.0
    for statement in body:
        match statement:
            case Repeat(counter, count, going, inner):
                trips = _known(count, kept, values)
                trips = sizes.minimum(trips, _UNKNOWN_PASSES) if going else trips
                values[counter] = trips // 2
                total += trips * _work(inner, kept, values, meter)
            case If(_, then, otherwise, False):
                total += _work(then + otherwise, kept, values, meter)
            case Invoke(kernel):
                total += _known(kernel.work, kept, values) + _LIGHT
            case Let(symbol, value) if (size := as_size(value)) is not None:
                values[symbol] = sizes.substitute(size, values)
            case _:
                cycles += meter.statement(statement)
    return total + math.ceil(cycles * _OPERATIONS_A_CYCLE) + 1
