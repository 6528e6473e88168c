"""Renders kernels, statement by statement, as one C++ translation unit."""

from collections.abc import Hashable, Sequence

from canela.ir import loops
from canela.ir.loops import Assign, Body, For, If, Kernel, Statement, Store, While
from canela.ir.threads import Barrier, Declare, Define, TeamReduce, ThreadIndex, Transfer
from canela.targets.gpu.render.dialect import Dialect
from canela.targets.gpu.render.expressions import Module, Writer
from canela.targets.gpu.render.indices import index_type
from canela.targets.gpu.render.spelling import comment, memory_type
from canela.types import dtypes
from canela.types.sizes import Symbol

_OPERATIONS = {"add": "Sum", "multiply": "Product", "maximum": "Maximum", "minimum": "Minimum"}


def render(kernels: Sequence[Kernel], dialect: Dialect) -> str:
    module = Module()
    functions = [_kernel(kernel, module) for kernel in kernels]
    return "\n\n".join([dialect.prelude.rstrip(), *module.definitions, *functions]) + "\n"


def _kernel(kernel: Kernel, module: Module) -> str:
    out, statements = Writer(module, index_type(kernel)), list(loops.walk(kernel.body))
    written = _changes(kernel.body)
    # A compiler may move an access through a restricted pointer across a barrier.
    communicates = any(isinstance(statement, Barrier) for statement in statements)
    parameters = [
        f"{'const ' * (b not in written)}{memory_type(b.dtype)} *"
        f"{'' if communicates and b in written else '__restrict__ '}{b.name}"
        for b in kernel.buffers
    ]
    for symbol in kernel.sizes:
        out.symbols[symbol] = out.fresh(f"size_{symbol}")
        parameters.append(f"int64 {out.symbols[symbol]}")
    _define(out, kernel.begin, "block_index()")
    _define(out, kernel.end, "block_count()")
    for variable in dict.fromkeys(s.variable for s in statements if isinstance(s, Assign)):
        out.line(f"{variable.dtype} {variable.name}{{}};")
    _body(out, kernel.body, kernel.threads)
    header = f"KERNEL({kernel.threads}) void {kernel.name}({', '.join(parameters)}) {{"
    return "\n".join([*map(comment, kernel.notes), header, *out.lines, "}"])


def _changes(body: Body) -> set[Hashable]:
    changed: set[Hashable] = set()
    for statement in loops.walk(body):
        match statement:
            case For(thing) | Assign(thing) | Store(thing) | Define(thing) | TeamReduce(thing):
                changed.add(thing)
            case Transfer(memory, _, registers, store=store):
                changed.add(memory if store else registers)
    return changed


def _define(out: Writer, symbol: Symbol, value: str) -> None:
    out.symbols[symbol] = out.fresh(symbol.text)
    out.line(f"const {out.index_type} {out.symbols[symbol]} = {value};")


def _body(out: Writer, body: Body, threads: int) -> None:
    for statement in body:
        match statement:
            case For(counter, start, stop, inner, step, unrolled):
                out.forget(_changes((statement,)))
                first, last, stride = map(out.index, (start, stop, step))
                name = out.fresh(counter.text)
                if unrolled:
                    out.line("#pragma unroll")
                advance = f"++{name}" if step == 1 else f"{name} += {stride}"
                with out.block(
                    f"for ({out.index_type} {name} = {first}; {name} < {last}; {advance})"
                ):
                    out.symbols[counter] = name
                    _body(out, inner, threads)
            case While(condition, inner):
                out.forget(_changes(inner))
                with out.block("for (;;)"):
                    out.line(f"if (!{out.value(condition)}) break;")
                    _body(out, inner, threads)
            case If(condition, then, otherwise):
                with out.block(f"if ({out.value(condition)})"):
                    _body(out, then, threads)
                if otherwise:
                    with out.block("else"):
                        _body(out, otherwise, threads)
            case Barrier():
                out.line("barrier();")
                out.known.clear()
            case _:
                _simple(out, statement, threads)
                out.forget(_changes((statement,)))


def _simple(out: Writer, statement: Statement, threads: int) -> None:
    match statement:
        case Assign(variable, value):
            out.line(f"{variable.name} = {out.value(value)};")
        case Store(buffer, offset, (value,)):
            out.line(f"{buffer.name}[{out.index(offset)}] = {out.value(value)};")
        case ThreadIndex(symbol):
            _define(out, symbol, "thread_index()")
        case Define(symbol, size):
            _define(out, symbol, out.index(size))
        case Declare(buffer, count, shared=True):
            out.line(f"SHARED({memory_type(buffer.dtype)}, {buffer.name}, {count});")
        case Declare(buffer, count):
            out.line(f"{memory_type(buffer.dtype)} {buffer.name}[{count}];")
        case Transfer(memory, offset, registers, slot, lanes, count, store):
            ends = f"&{registers.name}[{out.index(slot)}], &{memory.name}[{out.index(offset)}]"
            out.line(f"{'store' if store else 'load'}_packet<{lanes}>({ends}, {out.index(count)});")
        case TeamReduce(variable, kind, team, spacing, scratch):
            call = f"team_reduce<{_OPERATIONS[kind]}, {team}, {spacing}>"
            if team == threads > 32 and not (kind == "add" and dtypes.is_float(variable.dtype)):
                call = f"block_reduce<{_OPERATIONS[kind]}>"
            own = f"{memory_type(variable.dtype)}({variable.name})"
            out.line(f"{variable.name} = {call}({own}, &{scratch.name}[0]);")
        case _:
            raise NotImplementedError(f"a GPU kernel has no {type(statement).__name__}")
