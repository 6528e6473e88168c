"""Renders a serial kernel: `int64_t f(int64_t *arguments, Run *run, serve)` gives a status.

It is plain scalar code, which LLVM's optimiser then takes. Whatever needs the driver goes through
`serve`, with a `Request`.
"""

from __future__ import annotations

from collections.abc import Sequence

from canela.ir import loops
from canela.ir.loops import Assign, Body, If, Invoke, Kernel, Repeat, Store
from canela.ir.scalar import Buffer
from canela.ir.serial import Exchange, Let, Report, Reserve
from canela.targets.cpu.render.expressions import Evaluator
from canela.targets.cpu.render.statements import statements
from canela.targets.cpu.render.writer import Module, Value, Writer, comment, integer, memory_type
from canela.targets.cpu.runtime.core.allocator import Header
from canela.targets.cpu.runtime.core.driver import PARALLEL_WORK
from canela.targets.cpu.runtime.core.instructions import Request
from canela.types import abi, sizes
from canela.types.sizes import Size

_FUEL = 1 << 19
"""Operations between polls: under 60 ms if each were to miss the caches."""
_FEW_PASSES = 64
"""A loop that is no longer than this, with no other inside, leaves polling to those around it."""
_CAPACITY = abi.layout(Header).fields["capacity"][0] - abi.layout(Header).bytes
_NO_ROOM = integer(-(2**63))
_ARGUMENTS, _NULL = Value("%arguments", "ptr"), Value("null", "ptr")
_ASIDE = """\
define internal preserve_mostcc i64 {}(ptr %serve, ptr %run, i64 %request,
    ptr captures(none) %words) nounwind noinline cold
    memory(argmem: readwrite, inaccessiblemem: readwrite) {{
  %status = call i64 %serve(ptr %run, i64 %request, ptr %words)
  ret i64 %status
}}"""
"""A request that touches no array and no integer register, and so costs the loop little.

`preserve_allcc` would promise the vector registers too, but LLVM then clears their upper halves.
"""


def _is_leaf(loop: Repeat) -> bool:
    return not any(
        isinstance(x, Repeat) or (isinstance(x, Invoke) and not x.inline)
        for x in loops.walk(loop.body)
    )


def _may_be_vectorised(loop: Repeat) -> bool:
    has_exit = loop.going is not None or any(isinstance(x, Report) for x in loops.walk(loop.body))
    return _is_leaf(loop) and not has_exit


def _is_short(loop: Repeat) -> bool:
    return loop.count is not None and sizes.nonnegative(_FEW_PASSES - loop.count) and _is_leaf(loop)


def _weight(body: Body) -> int:
    """Roughly the operations that nothing inside the body charges for."""
    total = 1
    for statement in body:
        match statement:
            case Repeat(count=count, body=inner) if _is_short(statement):
                total += (count if isinstance(count, int) else _FEW_PASSES) * _weight(inner)
            case If(_, then, otherwise, False):
                total += max(_weight(then), _weight(otherwise))
            case Invoke(kernel=Kernel(work=int(work)), inline=True):
                total += work
            case Assign() | Store():
                total += 1
    return min(max(total, 1), _FUEL // 2)


class _Renderer:
    def __init__(self, kernel: Kernel, module: Module) -> None:
        assert kernel.serial is not None
        self.out = out = Writer(module)
        self.at = at = Evaluator(out)
        self.words = out.slot("words", f"[{4 + self._most_words(kernel)} x i64]")
        self.fuel = out.spill(integer(_FUEL))
        for position, buffer in enumerate(kernel.buffers):
            at.pointers[buffer] = self.argument(position, "ptr")
        for position, symbol in enumerate(kernel.sizes, len(kernel.buffers)):
            at.symbols[symbol] = self.argument(position, "i64")
            self.assume_bounds(symbol)
        first = len(kernel.buffers) + len(kernel.sizes)
        movable = kernel.serial.movable
        self.blocks = {x: self.argument(k, "ptr") for k, x in enumerate(movable, first)}
        self.cached = {x: out.spill(out.load(block, "ptr")) for x, block in self.blocks.items()}
        self.room = {x: out.spill(_NO_ROOM) for x in movable}
        """The bytes that each is known to have."""
        self.first_failure = first + len(movable)
        for buffer, count in kernel.serial.stack:
            at.pointers[buffer] = self.array(buffer, count)
        # Each family of buffers gets a type of its own, which tells LLVM that no two overlap.
        heads = {buffer: family[0] for family in kernel.serial.kin for buffer in family}
        at.tags = {x: heads.get(x, x).name for x in (*kernel.buffers, *movable)}

    @staticmethod
    def _most_words(kernel: Kernel) -> int:
        return max(
            len(x.buffers + x.kernel.sizes) if isinstance(x, Invoke) else len(loops.expressions(x))
            for x in (*loops.walk(kernel.body), Report(0, (), False))
        )

    def argument(self, position: int, element: str) -> Value:
        return self.out.load(self.out.advance(_ARGUMENTS, "i64", position), element)

    def array(self, buffer: Buffer, count: int) -> Value:
        return self.out.slot(buffer.name, f"[{max(count, 1)} x {memory_type(buffer.dtype)}]")

    def assume_bounds(self, symbol: sizes.Symbol) -> None:
        if sizes.nonnegative(symbol):
            holds = self.out.binary("icmp sge", self.at.symbols[symbol], integer(0))
            self.out.call("@llvm.assume", [holds], "void")

    def fill(self, words: Sequence[Value], start: int = 0) -> None:
        for position, word in enumerate(words, start):
            self.out.store(word, self.out.advance(self.words, "i64", position))

    def request(self, request: Request, words: Sequence[Value] = ()) -> None:
        """Ends the kernel unless the status is OK."""
        out = self.out
        self.fill(words)
        given = f"ptr %run, i64 {request.value}, ptr captures(none) {self.words.text}"
        if request in (Request.POLL, Request.WARN):
            name = out.module.define(_ASIDE, "aside", _ASIDE.format)
            status = out.emit(
                "status", f"call preserve_mostcc i64 {name}(ptr %serve, {given})", "i64"
            )
        else:
            status = out.emit("status", f"call i64 %serve({given}) nounwind", "i64")
        failed = None if request == Request.FAIL else out.binary("icmp ne", status, integer(0))
        with out.when(failed, rare=True):
            out.line(f"ret {status}")
            out.start(out.fresh("ended"))

    def body(self, body: Body) -> None:
        out, at = self.out, self.at
        for statement in body:
            self.refresh(statement)
            match statement:
                case If(condition, then, otherwise, rare):
                    holds, after = at.value(condition), out.fresh("after")
                    with out.when(holds, rare):
                        self.body(then)
                        out.line(f"br label {after}")
                        out.start(out.fresh("ended"))
                    self.body(otherwise)
                    out.line(f"br label {after}")
                    out.start(after)
                case Repeat():
                    self.repeat(statement)
                case Invoke(inline=True):
                    self.spell_out(statement)
                case Invoke():
                    self.invoke(statement)
                case Let(symbol, value):
                    at.symbols[symbol] = at.value(value)
                case Report(failure, details, warns):
                    number = self.argument(self.first_failure + failure, "i64")
                    words = [number, integer(len(details)), *map(at.value, details)]
                    self.request(Request.WARN if warns else Request.FAIL, words)
                case Reserve():
                    self.reserve(statement)
                case Exchange(first, second):
                    self.exchange(self.cached[first], self.cached[second], 1)
                    self.exchange(self.room[first], self.room[second], 1, "i64")
                    self.exchange(self.blocks[first], self.blocks[second], 2)
                case _:
                    statements(at, (statement,))

    def refresh(self, statement: loops.Statement) -> None:
        """Starts a statement from nothing but the variables. LLVM finds what repeats."""
        self.at.forget_all()
        used: set[object] = set().union(*(x.uses for x in loops.expressions(statement)))
        if isinstance(statement, Store):
            used.add(statement.buffer)
        elif isinstance(statement, Invoke):
            used.update((*statement.buffers, statement.scratch))
        for buffer, slot in self.cached.items():
            if buffer in used:
                self.at.pointers[buffer] = self.out.load(slot, "ptr")

    def exchange(self, first: Value, second: Value, count: int, element: str = "ptr") -> None:
        for word in range(count):
            a, b = (self.out.advance(x, element, word) for x in (first, second))
            x, y = self.out.load(a, element), self.out.load(b, element)
            self.out.store(y, a)
            self.out.store(x, b)

    def bytes(self, size: Size) -> Value:
        """A size that is at most the greatest int64, where it would wrap."""
        if isinstance(size, int):
            return integer(min(size, 2**63 - 1))
        out, total = self.out, integer(size.constant)
        for monomial, factor in size.terms:
            term = integer(factor)
            for atom in monomial:
                scale = [integer(0, "i32")]
                term = out.intrinsic("smul.fix.sat", term, self.at.first(atom), flags=scale)
            total = out.intrinsic("sadd.sat", total, term)
        return total

    def reserve(self, reserve: Reserve) -> None:
        out, block, slot = self.out, self.blocks[reserve.buffer], self.cached[reserve.buffer]
        size, room = self.bytes(reserve.bytes), self.room[reserve.buffer]
        lacks = None if reserve.anew else out.binary("icmp slt", out.load(room, "i64"), size)
        with out.when(lacks, rare=True):
            self.request(Request.RENEW if reserve.anew else Request.RESERVE, [block, size])
            data = out.load(block, "ptr")
            out.store(data, slot)
            out.store(out.load(out.advance(data, "i8", _CAPACITY), "i64"), room)

    def burn(self, work: Value) -> Value:
        """Whether it is time to poll."""
        left = self.out.binary("sub", self.out.load(self.fuel, "i64"), work)
        self.out.store(left, self.fuel)
        return self.out.binary("icmp slt", left, integer(0))

    def poll(self) -> None:
        self.request(Request.POLL)
        # Filling up from what is left lets the subtraction's own sign decide the branch.
        left = self.out.load(self.fuel, "i64")
        self.out.store(self.out.binary("and", left, integer(_FUEL - 1)), self.fuel)

    def repeat(self, loop: Repeat) -> None:
        out, weight = self.out, _weight(loop.body)
        count = None if loop.count is None else self.at.first(loop.count)
        number = out.spill(integer(0))
        if count is None or _is_short(loop) or not _may_be_vectorised(loop):
            self.passes(loop, number, count, None if _is_short(loop) else weight)
            return
        # It runs in strips with no poll in them. A whole strip uses up all the fuel.
        strip, again = _FUEL // weight + 1, out.fresh("strip")
        if loop.count is not None and sizes.nonnegative(strip - loop.count):
            with out.when(
                self.burn(out.binary("mul", self.natural(count), integer(weight))), rare=True
            ):
                self.poll()
            self.passes(loop, number, count, None)
            return
        out.line(f"br label {again}")
        out.start(again)
        start = out.load(number, "i64")
        length = out.intrinsic("smin", out.binary("sub nsw", count, start), integer(strip))
        with out.when(out.binary("icmp sgt", length, integer(0))):
            self.passes(loop, number, out.binary("add nuw nsw", start, length), None)
            with out.when(self.burn(out.binary("mul", length, integer(weight))), rare=True):
                self.poll()
                out.store(out.binary("add nuw nsw", start, length), number)
                out.line(f"br label {again}")
                out.start(out.fresh("ended"))

    def natural(self, value: Value) -> Value:
        return self.out.intrinsic("smax", value, integer(0))

    def passes(self, loop: Repeat, number: Value, stop: Value | None, charge: int | None) -> None:
        out, at = self.out, self.at

        def goes_on() -> Value:
            holds = integer(1, "i1") if loop.going is None else at.read(loop.going)
            if stop is None:
                return holds
            return out.binary("and", holds, out.binary("icmp slt", out.load(number, "i64"), stop))

        with out.repeating(goes_on):
            at.symbols[loop.counter] = counter = out.load(number, "i64")
            if charge is not None:
                with out.when(self.burn(integer(charge)), rare=True):
                    self.poll()
            self.body(loop.body)
            out.store(out.binary("add nuw nsw", counter, integer(1)), number)

    def spell_out(self, invoke: Invoke) -> None:
        kernel, inner = invoke.kernel, Evaluator(self.out)
        for own, buffer in zip(kernel.buffers, invoke.buffers, strict=True):
            inner.pointers[own] = self.at.pointers[buffer]
            inner.tags |= {own: self.at.tags[buffer]} if buffer in self.at.tags else {}
        inner.symbols |= self.at.symbols
        inner.symbols |= {kernel.begin: integer(0), kernel.end: self.at.first(kernel.units)}
        ends = [*(offset for _, offset in kernel.scratch), kernel.scratch_bytes]
        for (buffer, start), end in zip(kernel.scratch, ends[1:], strict=True):
            room = end - start
            assert isinstance(room, int)
            inner.pointers[buffer] = self.array(buffer, room // buffer.dtype.itemsize)
        statements(inner, kernel.body)

    def invoke(self, invoke: Invoke) -> None:
        out, at, kernel = self.out, self.at, invoke.kernel
        name, units, work = f"@{kernel.name}", at.first(kernel.units), at.first(kernel.work)
        self.fill([*(at.pointers[x] for x in invoke.buffers), *map(at.first, kernel.sizes)], 4)
        scratch = _NULL if invoke.scratch is None else at.pointers[invoke.scratch]
        is_large = out.binary("icmp sge", work, integer(PARALLEL_WORK))
        with out.when(is_large):
            words = [Value(name, "ptr"), units, work, self.bytes(kernel.scratch_bytes)]
            self.request(Request.LAUNCH, words)
        has_units = out.binary("icmp sgt", units, integer(0))
        with out.when(out.select(is_large, integer(0, "i1"), has_units)):
            arguments = f"ptr captures(none) {out.advance(self.words, 'i64', 4).text}"
            out.line(f"call void {name}({arguments}, i64 0, {units}, {scratch})")
            self.burn(self.natural(work))


def serial_kernel(kernel: Kernel, module: Module) -> str:
    renderer = _Renderer(kernel, module)
    renderer.body(kernel.body)
    renderer.out.line("ret i64 0")
    parameters = "ptr noalias %arguments, ptr noalias %run, ptr %serve"
    header = f"define i64 @{kernel.name}({parameters}) nounwind"
    return "\n".join([*map(comment, kernel.notes), renderer.out.finish(header)])
