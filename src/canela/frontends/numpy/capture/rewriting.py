"""Rewrites bytecode so that every operation that could reach outside state goes through a hook.

A hook is a constant of the new code. It is invoked by subscripting it with a tuple of operands,
because that takes the same four instructions on every Python release, as a call does not. This is
the only module that knows what the instructions of each release mean.
"""

import dis
import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any

from canela.errors import CanelaError, UnsupportedError
from canela.frontends.numpy.capture import attributes, calls, items, operators, scopes
from canela.frontends.numpy.capture.assembly import Replacement, Step, assemble, unchanged
from canela.frontends.numpy.capture.kinds import ABSENT, REWRITTEN
from canela.frontends.numpy.capture.recorder import current
from canela.frontends.numpy.trace import Retrace

_VERSION = sys.version_info[:2]
_NEWEST = (3, 14)
_EXTRA_STACK = 4
_LOAD_CELL = "LOAD_CLOSURE" if _VERSION < (3, 13) else "LOAD_FAST"
_NB_SUBSCR = 26
_SUBSCRIPT = Step("BINARY_SUBSCR") if _VERSION < (3, 14) else Step("BINARY_OP", _NB_SUBSCR)
_POP, _COPY = Step("POP_TOP"), Step("COPY", 1)
_CONVERSIONS = (None, str, repr, ascii)
_DROPPED = {"EXTENDED_ARG", "PRECALL", "KW_NAMES"}
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_POSITIVE": operator.pos}
_UNARY |= {"UNARY_INVERT": operator.invert, "INTRINSIC_UNARY_POSITIVE": operator.pos}


class _Hook:
    __slots__ = ("fixed", "handler")

    def __init__(self, handler: Callable[..., Any], fixed: tuple[Any, ...]) -> None:
        self.handler, self.fixed = handler, fixed

    def __getitem__(self, operands: tuple[Any, ...]) -> Any:
        recorder = current()
        try:
            return self.handler(recorder, *operands, *self.fixed)
        except (CanelaError, Retrace) as refusal:
            recorder.refuse(refusal)
            raise


def rewritten(code: CodeType) -> CodeType:
    # Code objects from different files can be equal.
    return _rewritten(code, id(code))


@lru_cache(maxsize=4096)
def _rewritten(code: CodeType, identity: int) -> CodeType:
    if _VERSION > _NEWEST:
        raise UnsupportedError(
            "canela.jit does not know the bytecode of Python {}.{}.".format(*_VERSION),
            "Use Python 3.11 to {}.{}.".format(*_NEWEST),
        )
    rewriter = _Rewriter(code)
    replacements = [Replacement(each, rewriter.steps(each)) for each in dis.get_instructions(code)]
    return assemble(code, replacements, [*rewriter.constants, REWRITTEN], _EXTRA_STACK)


class _Rewriter:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.constants = [rewritten(c) if isinstance(c, CodeType) else c for c in code.co_consts]
        self.keywords: tuple[str, ...] = ()
        # Stands for the NULL beside a callable, which could not be put in a tuple.
        self.absent = self.constant(ABSENT)

    def constant(self, value: Any) -> Step:
        self.constants.append(value)
        return Step("LOAD_CONST", len(self.constants) - 1)

    def hook(self, count: int, handler: Callable[..., Any], *fixed: Any) -> list[Step]:
        """Replaces the top `count` values by `handler(recorder, *values, *fixed)`."""
        load = self.constant(_Hook(handler, fixed))
        return [Step("BUILD_TUPLE", count), load, Step("SWAP", 2), _SUBSCRIPT]

    def steps(self, instruction: dis.Instruction) -> list[Step]:
        if instruction.opname == "KW_NAMES":
            self.keywords = self.code.co_consts[instruction.arg or 0]
        if instruction.opname in _DROPPED:
            return []
        for family in (self.variable, self.access, self.call, self.operation, self.protocol):
            if steps := family(instruction.opname, instruction.arg or 0, instruction):
                return steps
        return [unchanged(instruction)]

    def variable(self, name: str, argument: int, instruction: dis.Instruction) -> list[Step]:
        variable, cell = instruction.argval, Step(_LOAD_CELL, argument)
        match name:
            case "LOAD_GLOBAL":
                load, null = self.hook(0, scopes.load_global, variable), [self.absent]
                if not argument & 1:
                    return load
                return null + load if _VERSION < (3, 13) else load + null
            case "STORE_GLOBAL":
                return [*self.hook(1, scopes.store_global, variable), _POP]
            case "DELETE_GLOBAL":
                return [*self.hook(0, scopes.store_global, ABSENT, variable), _POP]
            case "LOAD_NAME":
                return self.hook(0, scopes.load_name, variable)
            case "LOAD_FROM_DICT_OR_GLOBALS":
                return [_POP, *self.hook(0, scopes.load_name, variable)]
            case "LOAD_DEREF" | "LOAD_CLASSDEREF" if variable in self.code.co_freevars:
                return [cell, *self.hook(1, scopes.load_cell, variable)]
            case "LOAD_FROM_DICT_OR_DEREF":
                return [_POP, cell, *self.hook(1, scopes.load_cell, variable)]
            case "STORE_DEREF" if variable in self.code.co_freevars:
                return [cell, *self.hook(2, scopes.store_cell), _POP]
            case "DELETE_DEREF" if variable in self.code.co_freevars:
                return [self.absent, cell, *self.hook(2, scopes.store_cell), _POP]
            case "IMPORT_NAME":
                return self.hook(2, scopes.import_module, variable)
            case "IMPORT_FROM":
                return [_COPY, *self.hook(1, scopes.import_from, variable)]
        return []

    def access(self, name: str, argument: int, instruction: dis.Instruction) -> list[Step]:
        attribute = instruction.argval
        match name:
            case "LOAD_ATTR" | "LOAD_METHOD":
                method = argument & 1 if _VERSION >= (3, 12) else name == "LOAD_METHOD"
                return self.hook(1, attributes.load, attribute) + [self.absent] * method
            case "LOAD_SUPER_ATTR":
                load = self.hook(3, attributes.load_super, attribute)
                return load + [self.absent] * (argument & 1)
            case "STORE_ATTR":
                swap, key = Step("SWAP", 2), self.constant(attribute)
                return [swap, key, swap, *self.hook(3, attributes.store), _POP]
            case "DELETE_ATTR":
                return [*self.hook(1, attributes.store, attribute, ABSENT), _POP]
            case _ if Step(name, argument) == _SUBSCRIPT:
                return self.hook(2, items.load)
            case "BINARY_SLICE":
                return [Step("BUILD_SLICE", 2), *self.hook(2, items.load)]
            case "STORE_SUBSCR":
                return [*self.hook(3, items.store), _POP]
            case "STORE_SLICE":
                return [Step("BUILD_SLICE", 2), *self.hook(3, items.store), _POP]
            case "DELETE_SUBSCR":
                return [*self.hook(2, items.delete), _POP]
        return []

    def call(self, name: str, argument: int, instruction: dis.Instruction) -> list[Step]:
        match name:
            case "PUSH_NULL":
                return [self.absent]
            case "CALL":
                keywords, self.keywords = self.keywords, ()
                return self.hook(argument + 2, calls.call_from_stack, keywords)
            case "CALL_KW":
                return self.hook(argument + 3, calls.call_from_stack)
            case "CALL_FUNCTION_EX":
                has_keywords = argument & 1 or _VERSION >= (3, 14)
                return self.hook(3 + has_keywords, calls.call_unpacking)
        return []

    def operation(self, name: str, argument: int, instruction: dis.Instruction) -> list[Step]:
        if unary := _UNARY.get(instruction.argrepr if name == "CALL_INTRINSIC_1" else name):
            return self.hook(1, operators.unary, unary)
        match name:
            case "BINARY_OP":
                return self.hook(2, operators.binary, operators.BINARY[instruction.argrepr])
            case "COMPARE_OP":
                steps = self.hook(2, operators.binary, operators.BINARY[instruction.argval])
                wants_bool = instruction.argrepr.startswith("bool")
                return steps + self.hook(1, operators.truth) if wants_bool else steps
            case "IS_OP":
                return self.hook(2, operators.identical, bool(argument))
            case "CONTAINS_OP":
                return self.hook(2, items.contains, bool(argument))
            case "FORMAT_VALUE":
                specification = [] if argument & 4 else [self.constant("")]
                return specification + self.hook(2, operators.formatted, _CONVERSIONS[argument & 3])
            case "CONVERT_VALUE":
                return self.hook(1, operators.formatted, "", _CONVERSIONS[argument])
            case "FORMAT_SIMPLE":
                return self.hook(1, operators.formatted, "", None)
            case "FORMAT_WITH_SPEC":
                return self.hook(2, operators.formatted, None)
        return []

    def protocol(self, name: str, argument: int, instruction: dis.Instruction) -> list[Step]:
        same = unchanged(instruction)
        match name:
            case "TO_BOOL":
                return self.hook(1, operators.truth)
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                jump = Step(f"POP_JUMP_FORWARD_IF_{name.split('_')[2]}", instruction.argval)
                return [_COPY, *self.hook(1, operators.truth), jump, _POP]
            case _ if name.endswith(("IF_TRUE", "IF_FALSE", "UNARY_NOT")) and _VERSION < (3, 13):
                return [*self.hook(1, operators.truth), same]
            case "GET_ITER" | "GET_YIELD_FROM_ITER" | "UNPACK_SEQUENCE" | "UNPACK_EX":
                return [*self.hook(1, items.iterable), same]
            case "LIST_EXTEND" | "SET_UPDATE":
                return [*self.hook(1, items.iterable), same]
            case "DICT_UPDATE" | "DICT_MERGE":
                return [*self.hook(1, items.mapping), same]
            case "BEFORE_WITH":
                return [*self.hook(1, operators.Manager), same]
            case "LOAD_SPECIAL":
                # The interpreter itself may call the pair, so neither place can be left absent.
                load = self.hook(1, operators.manager_method, instruction.argrepr)
                return [*load, self.constant(operator.call), Step("SWAP", 2)]
            case "GET_LEN":
                return [_COPY, *self.hook(1, items.length)]
            case "MATCH_KEYS":
                return [Step("COPY", 2), Step("COPY", 2), *self.hook(2, operators.match_keys)]
            case "MATCH_CLASS":
                return self.hook(3, operators.match_class, argument)
        return []
