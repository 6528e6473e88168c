"""Takes a code object apart into instructions and puts an edited list of them together again."""

import dis
import opcode
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import CodeType
from typing import Any

_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
_LONG_LOCATION, _NO_LOCATION = 14, 15


@dataclass(frozen=True, slots=True)
class Step:
    """An instruction. A jump's argument is its target's offset in the original code."""

    name: str
    argument: int = 0


@dataclass(frozen=True, slots=True)
class Replacement:
    """The steps that stand for one instruction of the original code."""

    original: dis.Instruction
    steps: Sequence[Step]


def unchanged(instruction: dis.Instruction) -> Step:
    jumps = instruction.opcode in dis.hasjrel
    return Step(instruction.opname, instruction.argval if jumps else instruction.arg or 0)


def assemble(
    code: CodeType, replacements: Sequence[Replacement], constants: Sequence[Any], extra_stack: int
) -> CodeType:
    """`code` with new instructions, and its jumps, handlers and line numbers moved to match."""
    steps = [step for replacement in replacements for step in replacement.steps]
    offsets = [replacement.original.offset for replacement in replacements]
    first_steps = [0, *accumulate(len(replacement.steps) for replacement in replacements)]

    def step_at(offset: int) -> int:
        return first_steps[bisect_left(offsets, offset)]

    opcodes = [dis.opmap[step.name] for step in steps]
    caches = [_cache_entries(step.name) for step in steps]
    arguments = [step.argument for step in steps]
    jumps = {i: step_at(arguments[i]) for i, op in enumerate(opcodes) if op in dis.hasjrel}
    widths = [1 if i in jumps else _width(argument) for i, argument in enumerate(arguments)]
    # A jump that needs a wider argument moves the others, so repeat until none grows.
    while True:
        starts = [0, *accumulate(map(sum, zip(widths, caches, strict=True)))]
        for i, target in jumps.items():
            arguments[i] = abs(starts[target] - starts[i + 1])
        grown = [i for i in jumps if _width(arguments[i]) > widths[i]]
        if not grown:
            break
        for i in grown:
            widths[i] += 1

    body = bytearray()
    for op, argument, width, cache in zip(opcodes, arguments, widths, caches, strict=True):
        for place in reversed(range(width)):
            body += bytes((_EXTENDED_ARG if place else op, argument >> 8 * place & 255))
        body += bytes(2 * cache)

    handlers = bytearray()
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        start, end, target = (starts[step_at(o)] for o in (entry.start, entry.end, entry.target))
        handlers += _handler(start, end - start, target, entry.depth << 1 | entry.lasti)

    spans = [
        (replacement.original.positions, starts[first_steps[i + 1]] - starts[first_steps[i]])
        for i, replacement in enumerate(replacements)
    ]
    return code.replace(
        co_code=bytes(body),
        co_consts=tuple(constants),
        co_exceptiontable=bytes(handlers),
        co_linetable=bytes(_locations(code.co_firstlineno, spans)),
        co_stacksize=code.co_stacksize + extra_stack,
    )


def _cache_entries(name: str) -> int:
    table = opcode._inline_cache_entries  # type: ignore[attr-defined]
    return table.get(name, 0) if isinstance(table, dict) else table[dis.opmap[name]]


def _width(argument: int) -> int:
    return max(1, (argument.bit_length() + 7) // 8)


def _groups(number: int) -> list[int]:
    """Six bits at a time, least significant first."""
    return [number >> shift & 63 for shift in range(0, max(1, number.bit_length()), 6)]


def _continued(groups: Sequence[int]) -> list[int]:
    return [*(group | 64 for group in groups[:-1]), groups[-1]]


def _handler(*fields: int) -> bytes:
    """An entry of the exception table, whose numbers are big-endian."""
    first, *rest = (byte for field in fields for byte in _continued(_groups(field)[::-1]))
    return bytes((first | 128, *rest))


def _locations(line: int, spans: Sequence[tuple[dis.Positions | None, int]]) -> Iterator[int]:
    """The location table, whose entries each cover at most eight code units."""
    for where, units in spans:
        for done in range(0, units, 8):
            length = min(8, units - done) - 1
            if where is None or where.lineno is None:
                yield 128 | _NO_LOCATION << 3 | length
                continue
            yield 128 | _LONG_LOCATION << 3 | length
            delta, line = where.lineno - line, where.lineno
            columns = (0 if c is None else c + 1 for c in (where.col_offset, where.end_col_offset))
            signed = -delta << 1 | 1 if delta < 0 else delta << 1
            for field in (signed, max(0, (where.end_lineno or line) - line), *columns):
                yield from _continued(_groups(field))
