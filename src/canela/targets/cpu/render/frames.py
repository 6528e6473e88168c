"""What one function of a serial kernel keeps: its buffers, its fuel, and its line to the driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from canela.ir import loops
from canela.ir.loops import Body, Invoke, Kernel, Statement
from canela.ir.scalar import Buffer, Cell, Expr
from canela.ir.serial import Exchange, Put, Reserve
from canela.plan.serial.passes import effects
from canela.targets.cpu.render.expressions import Evaluator
from canela.targets.cpu.render.statements import statements
from canela.targets.cpu.render.writer import Module, Value, Writer, integer, memory_type
from canela.targets.cpu.runtime.core.allocator import Header
from canela.targets.cpu.runtime.core.driver import PARALLEL_WORK
from canela.targets.cpu.runtime.core.instructions import ABANDONED, FUEL, Request
from canela.types import abi, dtypes, sizes
from canela.types.sizes import Size

_CAPACITY = abi.layout(Header).fields["capacity"][0] - abi.layout(Header).bytes
_NO_ROOM, _NULL = integer(-(2**63)), Value("null", "ptr")
_ASIDE = """\
define internal preserve_mostcc i64 {}(ptr %serve, ptr %run, i64 %request,
    ptr captures(none) %words) nounwind
    noinline cold memory(argmem: readwrite, inaccessiblemem: readwrite) {{
  %status = call i64 %serve(ptr %run, i64 %request, ptr %words)
  ret i64 %status
}}"""
"""A request that touches no array and no integer register, and so costs a loop nothing.

`preserve_all` will not do: LLVM saves only the lower halves of AVX-512's registers for it.
"""


class Elements(Evaluator):
    """Evaluates a serial kernel's own expressions, and keeps them until a statement spoils them."""

    def _compute(self, expr: Expr, args: list[Value]) -> Value:
        return self.fetch(expr.attribute) if expr.op == "element" else super()._compute(expr, args)

    def fetch(self, cell: Cell) -> Value:
        return self._load(cell.buffer, cell.offset)

    def stored_form(self, put: Put) -> Value:
        value = self.value(put.value)
        return self.out.cast("zext", value, "i8") if put.value.dtype == dtypes.BOOL else value

    def put(self, put: Put) -> None:
        value = self.stored_form(put)
        self.out.line(f"store {value}, {self.element(put.cell.buffer, put.cell.offset)}")

    def forget_changes(self, body: Body) -> None:
        self.forget({*map(effects.defined, loops.walk(body)), *effects.written(body)})


class Frame:
    def __init__(self, kernel: Kernel, module: Module, body: Body) -> None:
        assert kernel.serial is not None
        self.kernel, self.out = kernel, Writer(module)
        self.at, self.stack = Elements(self.out), dict(kernel.serial.stack)
        self.words, self.report = (self.slots(x, body) for x in ("words", "report"))
        """For a request, and for a failure that has to wait."""
        self.fuel = self.out.spill(integer(FUEL))
        self.is_silent = False
        """Whether it keeps its failures from the host."""
        self.failures = _NULL
        """The host's number for each."""
        self.blocks: dict[Buffer, Value] = {}
        """The driver's block for each movable buffer."""
        self.cached: dict[Buffer, Value] = {}
        self.room: dict[Buffer, Value] = {}
        """The bytes that each is known to have."""
        # Each family of buffers gets a type of its own, which tells LLVM that no two overlap.
        heads = {buffer: family[0] for family in kernel.serial.kin for buffer in family}
        every = (*kernel.buffers, *kernel.serial.movable, *self.stack)
        self.at.tags = {x: heads.get(x, x).name for x in every}

    def slots(self, stem: str, body: Body) -> Value:
        most = max(
            len(x.buffers + x.kernel.sizes) if isinstance(x, Invoke) else len(loops.expressions(x))
            for x in loops.walk(body)
        ) if body else 0  # fmt: skip
        return self.out.slot(stem, f"[{4 + most} x i64]")

    def word(self, words: Value, position: int, element: str = "i64") -> Value:
        return self.out.load(self.out.advance(words, "i64", position), element)

    def fill(self, words: Value, values: Sequence[Value], start: int = 0) -> None:
        for position, value in enumerate(values, start):
            self.out.store(value, self.out.advance(words, "i64", position))

    def take_symbol(self, symbol: sizes.Symbol, value: Value) -> None:
        self.at.symbols[symbol] = value
        if sizes.nonnegative(symbol):
            self.out.call("@llvm.assume", [self.out.binary("icmp sge", value, integer(0))], "void")

    def take_blocks(self, blocks: Mapping[Buffer, Value]) -> None:
        for buffer, block in blocks.items():
            self.blocks[buffer], self.room[buffer] = block, self.out.spill(_NO_ROOM)
            self.cached[buffer] = self.out.spill(self.out.load(block, "ptr"))

    def lose_room(self, buffer: Buffer) -> None:
        self.out.store(_NO_ROOM, self.room[buffer])

    def array(self, buffer: Buffer, count: int) -> Value:
        type = f"[{max(count, 1)} x {memory_type(buffer.dtype)}]"
        return self.out.slot(buffer.name, f"{type}, align 64" if count >= 16 else type)

    def refresh(self, at: Evaluator, statement: Statement) -> None:
        """Finds where the movable buffers that the statement names now lie."""
        used = effects.uses(statement) if self.cached else ()
        for buffer, slot in self.cached.items():
            if buffer in used:
                at.pointers[buffer] = self.out.load(slot, "ptr")

    def ask(self, request: Request, words: Value) -> Value:
        """The status."""
        if request == Request.FAIL and self.is_silent:
            return integer(ABANDONED)
        given = f"ptr %run, i64 {request.value}, ptr captures(none) {words.text}"
        if request not in (Request.POLL, Request.WARN):
            return self.out.emit("status", f"call i64 %serve({given}) nounwind", "i64")
        name = self.out.module.define(_ASIDE, "aside", _ASIDE.format)
        return self.out.emit(
            "status", f"call preserve_mostcc i64 {name}(ptr %serve, {given})", "i64"
        )

    def request(self, request: Request, values: Sequence[Value] = ()) -> None:
        self.fill(self.words, values)
        self.end_unless_ok(self.ask(request, self.words), surely=request == Request.FAIL)

    def end_unless_ok(self, status: Value, surely: bool = False) -> None:
        out = self.out
        with out.when(None if surely else out.binary("icmp ne", status, integer(0)), rare=True):
            out.line(f"ret {status}")
            out.start(out.fresh("ended"))

    def failure(self, number: int, details: Sequence[Value]) -> list[Value]:
        """The words that report it."""
        return [self.word(self.failures, number), integer(len(details)), *details]

    def jump(self, label: str) -> None:
        self.out.line(f"br label {label}")
        self.out.start(self.out.fresh("ended"))

    def land(self, label: str) -> None:
        self.out.line(f"br label {label}")
        self.out.start(label)

    def is_out_of_fuel(self, work: Value) -> Value:
        left = self.out.binary("sub", self.out.load(self.fuel, "i64"), work)
        self.out.store(left, self.fuel)
        return self.out.binary("icmp slt", left, integer(0))

    def poll(self) -> None:
        self.request(Request.POLL)
        # Filling up from what is left lets the subtraction's own sign decide the branch.
        left = self.out.load(self.fuel, "i64")
        self.out.store(self.out.binary("and", left, integer(FUEL - 1)), self.fuel)

    def burn(self, work: int) -> None:
        with self.out.when(self.is_out_of_fuel(integer(work)), rare=True):
            self.poll()

    def in_strips(
        self, number: Value, stop: Value, weight: int, run: Callable[[Value], None]
    ) -> None:
        """`run(end)` moves `number` on with no poll. A whole strip uses up all the fuel."""
        out, strip = self.out, integer(max(1 << (FUEL // weight).bit_length(), 64))
        self.land(again := out.fresh("strip"))
        start = out.load(number, "i64")
        limit = out.binary("add nsw", start, strip)
        run(out.intrinsic("smin", stop, limit))
        done = out.binary("sub nsw", out.load(number, "i64"), start)
        with out.when(self.is_out_of_fuel(out.binary("mul", done, integer(weight))), rare=True):
            self.poll()
            with out.when(out.binary("icmp eq", done, strip)):
                self.jump(again)

    def exchange(self, exchange: Exchange) -> None:
        out, pair = self.out, (exchange.first, exchange.second)
        for table, element, count in (
            (self.cached, "ptr", 1),
            (self.room, "i64", 1),
            (self.blocks, "ptr", 2),
        ):
            for word in range(count):
                a, b = (out.advance(table[x], element, word) for x in pair)
                x, y = out.load(a, element), out.load(b, element)
                out.store(y, a)
                out.store(x, b)

    def bytes(self, at: Evaluator, size: Size) -> Value:
        """A size that is at most the greatest int64, where it would wrap."""
        if isinstance(size, int):
            return integer(min(size, 2**63 - 1))
        out, total = self.out, integer(size.constant)
        for monomial, factor in size.terms:
            term = integer(factor)
            for atom in monomial:
                term = self.product(term, at.first(atom))
            total = out.intrinsic("sadd.sat", total, term)
        return total

    def product(self, a: Value, b: Value) -> Value:
        return self.out.intrinsic("smul.fix.sat", a, b, flags=[integer(0, "i32")])

    def reserve(self, at: Evaluator, reserve: Reserve, copies: int = 1) -> None:
        out, block, slot = self.out, self.blocks[reserve.buffer], self.cached[reserve.buffer]
        size, room = self.bytes(at, reserve.bytes * copies), self.room[reserve.buffer]
        lacks = None if reserve.anew else out.binary("icmp slt", out.load(room, "i64"), size)
        with out.when(lacks, rare=True):
            self.request(Request.RENEW if reserve.anew else Request.RESERVE, [block, size])
            data = out.load(block, "ptr")
            out.store(data, slot)
            out.store(out.load(out.advance(data, "i8", _CAPACITY), "i64"), room)

    def spell_out(self, invoke: Invoke) -> None:
        kernel, inner = invoke.kernel, Evaluator(self.out)
        for own, buffer in zip(kernel.buffers, invoke.buffers, strict=True):
            inner.pointers[own], inner.tags[own] = self.at.pointers[buffer], self.at.tags[buffer]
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
        given = [*(at.pointers[x] for x in invoke.buffers), *map(at.first, kernel.sizes)]
        self.fill(self.words, given, 4)
        scratch = _NULL if invoke.scratch is None else at.pointers[invoke.scratch]
        is_large = out.binary("icmp sge", work, integer(PARALLEL_WORK))
        with out.when(is_large), at.scope():
            words = [Value(name, "ptr"), units, work, self.bytes(at, kernel.scratch_bytes)]
            self.request(Request.LAUNCH, words)
        has_units = out.binary("icmp sgt", units, integer(0))
        with out.when(out.select(is_large, integer(0, "i1"), has_units)):
            arguments = f"ptr captures(none) {out.advance(self.words, 'i64', 4).text}"
            out.line(f"call void {name}({arguments}, i64 0, {units}, {scratch})")
            self.is_out_of_fuel(out.intrinsic("smax", work, integer(0)))
