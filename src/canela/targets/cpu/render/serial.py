"""Renders a serial kernel: `int64_t f(int64_t *arguments, Run *run, serve)` gives a status.

LLVM's optimiser then takes it. Whatever needs the driver goes through `serve`, with a `Request`.
A loop that may have threads becomes a function of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from canela.ir import loops
from canela.ir.loops import Assign, Body, If, Invoke, Kernel, Lockstep, Repeat, Spread
from canela.ir.scalar import Buffer, Variable
from canela.ir.serial import Exchange, Let, Put, Report, Reserve, Subscript
from canela.plan.serial.passes import effects
from canela.targets.cpu.codegen import SCALAR_LOOPS
from canela.targets.cpu.render import fuel
from canela.targets.cpu.render.frames import Frame
from canela.targets.cpu.render.lockstep import lockstep
from canela.targets.cpu.render.writer import Module, Value, comment, element_type, integer
from canela.targets.cpu.runtime.core.driver import PARALLEL_WORK
from canela.targets.cpu.runtime.core.instructions import ABANDONED, DECLINED, Request
from canela.targets.cpu.runtime.core.passes import Passes
from canela.types import abi
from canela.types.sizes import Symbol

_ARGUMENTS, _OWN = Value("%arguments", "ptr"), Value("%own", "ptr")
_PARAMETERS = "ptr noalias %arguments, ptr noalias %run, ptr %serve"
_SPREAD_WORDS = len(abi.layout(Passes).fields)


class _Renderer(Frame):
    is_rare = False
    """In code that seldom runs, LLVM is given no loop that it would spend time on."""

    def body(self, body: Body) -> None:
        out, at = self.out, self.at
        for statement in body:
            self.refresh(at, statement)
            match statement:
                case Assign(variable, value):
                    out.store(at.value(value), at.variable(variable))
                    at.forget({variable})
                    if effects.has_effect(statement):
                        at.forget_all()
                case Let(symbol, value):
                    at.symbols[symbol] = at.value(value)
                case Put(cell):
                    at.put(statement)
                    at.forget({cell.buffer})
                case Subscript():
                    self.subscript(statement)
                case Report(failure, details, warns):
                    words = self.failure(failure, [at.value(x) for x in details])
                    self.request(Request.WARN if warns else Request.FAIL, words)
                case If():
                    self.branch(statement)
                case Repeat():
                    self.repeat(statement)
                case _:
                    self.change_memory(statement)
                    at.forget_changes((statement,))

    def change_memory(self, statement: loops.Statement) -> None:
        match statement:
            case Lockstep():
                lockstep(self, statement)
            case Spread():
                self.spread(statement)
            case Invoke(inline=True):
                self.spell_out(statement)
            case Invoke():
                self.invoke(statement)
            case Reserve():
                self.reserve(self.at, statement)
            case Exchange():
                self.exchange(statement)
            case _:
                raise NotImplementedError(statement)

    def subscript(self, check: Subscript) -> None:
        """One comparison lets the usual subscript through, and a negative one takes a detour."""
        out, index, size = self.out, self.at.value(check.index), self.at.value(check.size)
        slot = out.spill(index)
        with out.when(out.binary("icmp uge", index, size), rare=True):
            out.store(position := out.binary("add", index, size), slot)
            if check.failure is not None:
                is_outside = out.binary("icmp uge", position, size) if check.wraps else None
                with out.when(is_outside, rare=True):
                    self.request(Request.FAIL, self.failure(check.failure, [index, size]))
        self.at.symbols[check.symbol] = out.load(slot, "i64")

    def branch(self, branch: If) -> None:
        after = self.out.fresh("after")
        with self.out.when(self.at.value(branch.condition), branch.rare), self.at.scope():
            self.body(branch.then)
            self.jump(after)
        with self.at.scope():
            self.body(branch.otherwise)
        self.land(after)

    def repeat(self, loop: Repeat) -> None:
        out, at, weight, was_rare = self.out, self.at, fuel.weight(loop.body), self.is_rare
        stop = None if loop.count is None else at.first(loop.count)
        number = out.spill(at.first(loop.start))
        at.forget_changes((loop,))
        self.is_rare |= loop.role == "rare"
        is_simple = fuel.is_leaf(loop) and not any(map(effects.may_fail, loops.walk(loop.body)))
        if stop is not None and is_simple and not (self.is_rare or fuel.is_short(loop)):
            self.in_strips(number, stop, weight, lambda end: self.passes(loop, number, end, 0))
        else:
            self.passes(loop, number, stop, 0 if fuel.is_short(loop) else weight)
        self.is_rare = was_rare

    def passes(self, loop: Repeat, number: Value, stop: Value | None, charge: int) -> None:
        out, at = self.out, self.at

        def goes_on() -> Value:
            holds = integer(1, "i1") if loop.going is None else at.read(loop.going)
            if stop is None:
                return holds
            return out.binary("and", holds, out.binary("icmp slt", out.load(number, "i64"), stop))

        with out.repeating(goes_on, is_rare=self.is_rare), at.scope():
            at.symbols[loop.counter] = counter = out.load(number, "i64")
            if charge:
                self.burn(charge)
            self.body(loop.body)
            out.store(out.binary("add nuw nsw", counter, integer(1)), number)

    def spread(self, loop: Spread) -> None:
        out, at = self.out, self.at
        inputs, blocks = self.inputs(loop), [x for x in loop.private if x in self.blocks]
        name = out.module.define(
            object(), "passes", lambda x: self.outlined(x, loop, inputs, blocks)
        )
        start, stop, work = at.first(loop.start), at.first(loop.stop), at.value(loop.work)
        words = out.slot("passes", f"[{_SPREAD_WORDS + 1 + len(inputs)} x i64]")
        self.fill(words, [self.failures, *map(self.value_of, inputs)], _SPREAD_WORDS)
        status = out.spill(integer(DECLINED))
        total = self.product(out.binary("sub", out.intrinsic("smax", stop, start), start), work)
        with out.when(out.binary("icmp sge", total, integer(PARALLEL_WORK))):
            launches = any(isinstance(x, Invoke) for x in loops.walk(loop.body))
            fixed = integer(loop.grain), integer(int(launches)), integer(len(blocks)), self.report
            self.fill(words, [Value(name, "ptr"), start, stop, work, *fixed])
            out.store(self.ask(Request.SPREAD, words), status)
        is_declined = out.binary("icmp eq", out.load(status, "i64"), integer(DECLINED))
        with out.when(out.binary("and", is_declined, out.binary("icmp slt", start, stop))):
            own = out.slot("own", f"[{1 + len(blocks)} x i64]")
            self.fill(own, [out.load(self.fuel, "i64"), *(self.blocks[x] for x in blocks)])
            arguments = out.advance(words, "i64", _SPREAD_WORDS)
            given = f"{arguments}, ptr %run, ptr %serve, {start}, {stop}, {own}"
            out.store(out.emit("status", f"call i64 {name}({given})", "i64"), status)
            out.store(self.word(own, 0), self.fuel)
            for buffer in blocks:
                self.lose_room(buffer)
        outcome = out.load(status, "i64")
        if loop.failed:
            out.store(out.binary("icmp eq", outcome, integer(ABANDONED)), at.variable(loop.failed))
            at.forget({loop.failed})
        self.end_unless_ok(out.intrinsic("smax", outcome, integer(0)))

    def inputs(self, loop: Spread) -> list[Symbol | Variable | Buffer]:
        inside = {loop.begin, loop.end, *loop.private, *map(effects.defined, loops.walk(loop.body))}
        used = effects.all_uses(loop.body) - inside
        named = [x for x in used if isinstance(x, Buffer)] + [*effects.exposed(loop.body)]
        symbols = sorted((x for x in self.at.symbols if x in used), key=str)
        return [*symbols, *sorted(named, key=lambda x: x.name)]

    def value_of(self, thing: Symbol | Variable | Buffer) -> Value:
        if isinstance(thing, Buffer):
            slot = self.cached.get(thing)
            return self.at.pointers[thing] if slot is None else self.out.load(slot, "ptr")
        return self.at.read(thing) if isinstance(thing, Variable) else self.at.symbols[thing]

    def take(self, inputs: Sequence[Symbol | Variable | Buffer], first: int) -> None:
        for position, thing in enumerate(inputs, first):
            if isinstance(thing, Buffer):
                self.at.pointers[thing] = self.word(_ARGUMENTS, position, "ptr")
            elif isinstance(thing, Variable):
                value = self.word(_ARGUMENTS, position, element_type(thing.dtype))
                self.out.store(value, self.at.variable(thing))
            else:
                self.take_symbol(thing, self.word(_ARGUMENTS, position))

    def outlined(
        self,
        name: str,
        loop: Spread,
        inputs: Sequence[Symbol | Variable | Buffer],
        blocks: Sequence[Buffer],
    ) -> str:
        """The function that `Passes` describes."""
        inner = _Renderer(self.kernel, self.out.module, loop.body)
        inner.failures = inner.word(_ARGUMENTS, 0, "ptr")
        inner.is_silent = loop.failed is not None
        inner.take(inputs, 1)
        inner.take_symbol(loop.begin, Value("%begin", "i64"))
        inner.take_symbol(loop.end, Value("%end", "i64"))
        inner.out.store(inner.word(_OWN, 0), inner.fuel)
        inner.take_blocks({x: inner.word(_OWN, k, "ptr") for k, x in enumerate(blocks, 1)})
        stack = (x for x in loop.private if x in self.stack)
        inner.at.pointers |= {x: inner.array(x, self.stack[x]) for x in stack}
        inner.body(loop.body)
        inner.fill(_OWN, [inner.out.load(inner.fuel, "i64")])
        inner.out.line("ret i64 0")
        parameters = f"{_PARAMETERS}, i64 %begin, i64 %end, ptr %own"
        return inner.out.finish(f"define internal i64 {name}({parameters}) nounwind noinline")


def _has_scalar_loops(body: Body) -> bool:
    """Whether a loop that may take much of the time is left to LLVM's optimiser."""
    for statement in body:
        match statement:
            case Repeat(role="plain", body=inner) if effects.is_leaf(inner):
                work = (x for x in loops.walk(inner) if isinstance(x, Assign | Put | Invoke))
                if any(x.inline if isinstance(x, Invoke) else True for x in work):
                    return True
            case Repeat(role="plain" | "frame" | "tail", body=inner) | Spread(body=inner):
                if _has_scalar_loops(inner):
                    return True
            case If(_, then, otherwise) if _has_scalar_loops(then + otherwise):
                return True
    return False


def serial_kernel(kernel: Kernel, module: Module) -> str:
    assert kernel.serial is not None
    renderer = _Renderer(kernel, module, kernel.body)
    given: list[Buffer | Symbol] = [*kernel.buffers, *kernel.sizes]
    renderer.take(given, 0)
    movable = enumerate(kernel.serial.movable, len(given))
    renderer.take_blocks({x: renderer.word(_ARGUMENTS, k, "ptr") for k, x in movable})
    renderer.failures = renderer.out.advance(_ARGUMENTS, "i64", len(given) + len(renderer.blocks))
    renderer.at.pointers |= {x: renderer.array(x, count) for x, count in kernel.serial.stack}
    renderer.body(kernel.body)
    renderer.out.line("ret i64 0")
    mark = f" {SCALAR_LOOPS}" * _has_scalar_loops(kernel.body)
    header = f"define i64 @{kernel.name}({_PARAMETERS}) nounwind{mark}"
    return "\n".join([*map(comment, kernel.notes), renderer.out.finish(header)])
