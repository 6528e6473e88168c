"""The instructions from which rewritten code is made, in the dialect of the running Python.

A hook is a constant of the new code. It is invoked by subscripting it with a tuple of operands,
because that takes the same four instructions on every Python release, as a call does not.
"""

import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeAlias

from bytecode import Bytecode
from bytecode.instr import BinaryOp, CellVar, FreeVar, Instr, Label, SetLineno, TryBegin, TryEnd

from canela.capture.kinds import REWRITTEN
from canela.capture.recorder import current
from canela.capture.staging import choices
from canela.errors import UnsupportedError

Item: TypeAlias = Instr | Label | SetLineno | TryBegin | TryEnd

VERSION = sys.version_info[:2]
_NEWEST = (3, 15)
_EXTRA_STACK = 6

POP = Instr("POP_TOP")
SUBSCRIPT = Instr("BINARY_SUBSCR") if VERSION < (3, 14) else Instr("BINARY_OP", BinaryOp["SUBSCR"])


class _Hook:
    __slots__ = ("fixed", "handler", "takes_choice")

    def __init__(
        self, handler: Callable[..., Any], fixed: tuple[Any, ...], takes_choice: bool
    ) -> None:
        self.handler, self.fixed, self.takes_choice = handler, fixed, takes_choice

    def __getitem__(self, operands: tuple[Any, ...]) -> Any:
        recorder = current()
        try:
            if recorder.session.choice is not None and not self.takes_choice:
                raise choices.misplaced()
            return self.handler(recorder, *operands, *self.fixed)
        except BaseException as error:
            recorder.observe(error)
            raise


def hook(
    count: int, handler: Callable[..., Any], *fixed: Any, takes_choice: bool = False
) -> list[Item]:
    """Replaces the top `count` values by `handler(recorder, *values, *fixed)`."""
    return [
        Instr("BUILD_TUPLE", count),
        constant(_Hook(handler, fixed, takes_choice)),
        swap(2),
        SUBSCRIPT,
    ]


def constant(value: Any) -> Instr:
    return Instr("LOAD_CONST", value)


def copy(depth: int) -> Instr:
    return Instr("COPY", depth)


def swap(depth: int) -> Instr:
    return Instr("SWAP", depth)


def load_cell(variable: CellVar | FreeVar) -> Instr:
    """Loads the cell itself."""
    return Instr("LOAD_CLOSURE" if VERSION < (3, 13) else "LOAD_FAST", variable)


def jump_if(verdict: bool, ahead: Label) -> Instr:
    """Pops a bool."""
    direction = "_FORWARD" if VERSION < (3, 12) else ""
    return Instr(f"POP_JUMP{direction}_IF_{str(verdict).upper()}", ahead)


def located(steps: Sequence[Item], original: Instr) -> list[Item]:
    """The steps, at the place in the source of the instruction that they stand for."""
    placed = [step.copy() if isinstance(step, Instr) else step for step in steps]
    for step in placed:
        if isinstance(step, Instr):
            step.location = original.location
    return placed


def disassemble(code: CodeType) -> Bytecode:
    if VERSION > _NEWEST:
        raise UnsupportedError(
            "canela.jit does not know the bytecode of Python {}.{}.".format(*VERSION),
            "Use Python 3.11 to {}.{}.".format(*_NEWEST),
        )
    listing = Bytecode.from_code(
        _with_distinct_names(code), conserve_exception_block_stackdepth=True
    )
    for item in listing:
        # From 3.14, a parameter that is a cell is listed as a plain variable.
        if isinstance(item, Instr) and item.name.endswith("DEREF") and isinstance(item.arg, str):
            item.arg = CellVar(item.arg)
    return listing


def _with_distinct_names(code: CodeType) -> CodeType:
    """A listing knows variables by name, and a comprehension's may be that of a free variable."""

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{name}.inner" if name in code.co_freevars else name for name in names)

    if set(code.co_freevars).isdisjoint(code.co_varnames):
        return code
    return code.replace(
        co_varnames=renamed(code.co_varnames), co_cellvars=renamed(code.co_cellvars)
    )


def assemble(
    original: CodeType, listing: Bytecode, body: Sequence[Item], marks: Sequence[Any] = ()
) -> CodeType:
    """The code of a listing with new instructions, which leave the stack as the old ones did."""
    listing[:] = body
    code = listing.to_code(
        stacksize=original.co_stacksize + len(original.co_freevars) + _EXTRA_STACK,
        compute_exception_stack_depths=False,
    )
    return code.replace(co_consts=(*code.co_consts, *marks, REWRITTEN))


def original_of(code: CodeType) -> CodeType:
    """That of a generator's rewritten code, which holds it as a mark."""
    return code.co_consts[-2]
