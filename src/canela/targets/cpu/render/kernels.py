"""Renders kernels as the functions of one module."""

from collections.abc import Sequence

from canela.ir import loops
from canela.ir.loops import Kernel, Store
from canela.targets.cpu.render.expressions import Evaluator
from canela.targets.cpu.render.serial import serial_kernel
from canela.targets.cpu.render.statements import BEGIN, END, statements
from canela.targets.cpu.render.writer import Module, Value, Writer, comment


def render(kernels: Sequence[Kernel], module: Module) -> str:
    functions = [(serial_kernel if x.serial else _kernel)(x, module) for x in kernels]
    return "\n\n".join([*functions, *module.definitions, "\n".join(module.declarations.values())])


def _kernel(kernel: Kernel, module: Module) -> str:
    """It is `void f(int64_t *arguments, int64_t begin, int64_t end, char *scratch)`."""
    out = Writer(module)
    at = Evaluator(out)

    def argument(position: int, stem: str, element: str) -> Value:
        place = out.advance(Value("%arguments", "ptr"), "i64", position)
        return out.emit(stem, f"load {element}, {place}", element)

    at.pointers |= {b: argument(k, b.name, "ptr") for k, b in enumerate(kernel.buffers)}
    at.symbols |= {
        s: argument(k, s.text, "i64") for k, s in enumerate(kernel.sizes, len(kernel.buffers))
    }
    at.symbols |= {kernel.begin: BEGIN, kernel.end: END}
    for buffer, offset in kernel.scratch:
        at.pointers[buffer] = out.advance(Value("%scratch", "ptr"), "i8", at.first(offset))
    statements(at, kernel.body)
    if any(isinstance(s, Store) and s.streaming for s in loops.walk(kernel.body)):
        out.line("fence seq_cst")
    out.line("ret void")
    header = (
        f"define void @{kernel.name}(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) nounwind"
    )
    return "\n".join([*map(comment, kernel.notes), out.finish(header)])
