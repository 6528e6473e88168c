"""Rewrites bytecode so that every operation that could reach outside state goes through a hook."""

import operator
from functools import lru_cache
from types import CodeType
from typing import Any

from bytecode.instr import Compare, FreeVar, Instr

from canela.capture.bytecode.assembly import (
    POP,
    SUBSCRIPT,
    VERSION,
    Item,
    assemble,
    constant,
    copy,
    disassemble,
    hook,
    jump_if,
    load_cell,
    located,
    swap,
)
from canela.capture.hooks import attributes, identity, items, operators, scopes, stack, texts
from canela.capture.kinds import ABSENT
from canela.capture.recorder import Recorder
from canela.capture.staging import calling, raising, resuming

_NULL = constant(ABSENT)
"""Stands for the NULL beside a callable, which could not be put in a tuple."""
_CONVERSIONS = (None, str, repr, ascii)
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_POSITIVE": operator.pos}
_UNARY |= {"UNARY_INVERT": operator.invert, "INTRINSIC_UNARY_POSITIVE": operator.pos}
_SIGNS = ("+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^")
_BINARY = (*_SIGNS, *(f"{sign}=" for sign in _SIGNS))
"""In the order of `BinaryOp`."""
_COMPARISONS = {"LT": "<", "LE": "<=", "EQ": "==", "NE": "!=", "GT": ">", "GE": ">="}
_SPECIAL_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def rewritten(code: CodeType) -> CodeType:
    # Code objects from different files can be equal.
    return _rewritten(code, id(code))


@lru_cache(maxsize=4096)
def _rewritten(code: CodeType, identity: int) -> CodeType:
    listing = disassemble(code)
    rewriter = _Rewriter([item for item in listing if isinstance(item, Instr)])
    if resuming.is_resumable(code):
        return resuming.resumable(code, listing, rewriter.steps)
    body: list[Item] = []
    for item in listing:
        body += located(rewriter.steps(item), item) if isinstance(item, Instr) else [item]
    return assemble(code, listing, body, marks=(code,))


class _Rewriter:
    def __init__(self, instructions: list[Instr]) -> None:
        self.keywords: tuple[str, ...] = ()
        # From 3.15, an iterator has a NULL beside it too, which the interpreter itself reads.
        self.beside_iterators = {
            id(instructions[k - distance])
            for k, each in enumerate(instructions)
            if (distance := {"FOR_ITER": 1, "SEND": 2}.get(each.name))
        }

    def steps(
        self, instruction: Any, may_wait: bool | None = None, is_shown: bool = False
    ) -> list[Item]:
        """`may_wait` is None in code that cannot stop."""
        self.caller = stack.call_from_stack if may_wait is None else calling.call
        self.waiting = () if may_wait is None else (may_wait,)
        formatter = operators.shown if is_shown else operators.formatted
        self.formatter = raising.field if may_wait else formatter
        name, argument = instruction.name, instruction.arg
        if name == "KW_NAMES":
            self.keywords = argument
        if name in ("KW_NAMES", "PRECALL"):
            return []
        if name == "LOAD_CONST" and isinstance(argument, CodeType):
            return [constant(rewritten(argument))]
        for family in (self.variable, self.access, self.call, self.operation, self.protocol):
            if steps := family(name, argument, instruction):
                return steps
        return [instruction]

    def variable(self, name: str, variable: Any, instruction: Instr) -> list[Item]:
        is_free = isinstance(variable, FreeVar)
        match name:
            case "LOAD_GLOBAL":
                is_called, variable = variable
                load = hook(0, scopes.load_global, variable)
                if not is_called:
                    return load
                return [_NULL, *load] if VERSION < (3, 13) else [*load, _NULL]
            case "STORE_GLOBAL":
                return [*hook(1, scopes.store_global, variable), POP]
            case "DELETE_GLOBAL":
                return [*hook(0, scopes.store_global, ABSENT, variable), POP]
            case "LOAD_NAME":
                return hook(0, scopes.load_name, variable)
            case "LOAD_FROM_DICT_OR_GLOBALS":
                return [POP, *hook(0, scopes.load_name, variable)]
            case "LOAD_DEREF" | "LOAD_CLASSDEREF" if is_free:
                return [load_cell(variable), *hook(1, scopes.load_cell, variable.name)]
            case "LOAD_FROM_DICT_OR_DEREF":
                return [POP, load_cell(variable), *hook(1, scopes.load_cell, variable.name)]
            case "STORE_DEREF" if is_free:
                return [load_cell(variable), *hook(2, scopes.store_cell), POP]
            case "DELETE_DEREF" if is_free:
                return [_NULL, load_cell(variable), *hook(2, scopes.store_cell), POP]
            case "IMPORT_NAME":
                # From 3.15 it has flags for lazy imports, which are not allowed in a function.
                return hook(
                    2, scopes.import_module, variable[-1] if VERSION > (3, 14) else variable
                )
            case "IMPORT_FROM":
                return [copy(1), *hook(1, scopes.import_from, variable)]
        return []

    def access(self, name: str, argument: Any, instruction: Instr) -> list[Item]:
        match name:
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_called, attribute = (
                    argument if VERSION >= (3, 12) else (name == "LOAD_METHOD", argument)
                )
                return hook(1, attributes.load, attribute) + [_NULL] * is_called
            case "LOAD_SUPER_ATTR":
                is_called, _, attribute = argument
                return hook(3, attributes.load_super, attribute) + [_NULL] * is_called
            case "STORE_ATTR":
                return [swap(2), constant(argument), swap(2), *hook(3, attributes.store), POP]
            case "DELETE_ATTR":
                return [*hook(1, attributes.store, argument, ABSENT), POP]
            case SUBSCRIPT.name if argument == SUBSCRIPT.arg:
                return hook(2, items.load)
            case "BINARY_SLICE":
                return [Instr("BUILD_SLICE", 2), *hook(2, items.load)]
            case "STORE_SUBSCR":
                return [*hook(3, items.store), POP]
            case "STORE_SLICE":
                return [Instr("BUILD_SLICE", 2), *hook(3, items.store), POP]
            case "DELETE_SUBSCR":
                return [*hook(2, items.delete), POP]
        return []

    def call(self, name: str, argument: Any, instruction: Instr) -> list[Item]:
        match name:
            case "PUSH_NULL" if id(instruction) not in self.beside_iterators:
                return [_NULL]
            case "CALL":
                keywords, self.keywords = self.keywords, ()
                return hook(argument + 2, self.caller, keywords, *self.waiting)
            case "CALL_KW":
                return hook(argument + 3, self.caller, *self.waiting)
            case "CALL_FUNCTION_EX":
                has_keywords = VERSION >= (3, 14) or argument & 1
                return hook(3 + has_keywords, stack.call_unpacking)
        return []

    def operation(self, name: str, argument: Any, instruction: Instr) -> list[Item]:
        if unary := _UNARY.get(argument.name if name == "CALL_INTRINSIC_1" else name):
            return hook(1, operators.unary, unary)
        match name:
            case "BINARY_OP":
                return hook(2, operators.binary, operators.BINARY[_BINARY[argument]])
            case "COMPARE_OP":
                comparison, _, cast = Compare(argument).name.partition("_")
                steps = hook(2, operators.binary, operators.BINARY[_COMPARISONS[comparison]])
                return steps + hook(1, operators.truth) if cast else steps
            case "IS_OP":
                return hook(2, identity.identical, bool(argument))
            case "CONTAINS_OP":
                return hook(2, items.contains, bool(argument))
            case "FORMAT_VALUE":
                specification = [] if argument & 4 else [constant("")]
                return [*specification, *hook(2, self.formatter, _CONVERSIONS[argument & 3])]
            case "BUILD_STRING":
                return hook(argument, texts.build)
            case "CONVERT_VALUE":
                return hook(1, self.formatter, "", _CONVERSIONS[argument])
            case "FORMAT_SIMPLE":
                return hook(1, self.formatter, "", None)
            case "FORMAT_WITH_SPEC":
                return hook(2, self.formatter, None)
        return []

    def protocol(self, name: str, argument: Any, same: Instr) -> list[Item]:
        match name:
            case "TO_BOOL":
                return hook(1, operators.truth)
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                jump = jump_if("TRUE" in name, argument)
                return [copy(1), *hook(1, operators.truth), jump, POP]
            case _ if name.endswith(("IF_TRUE", "IF_FALSE", "UNARY_NOT")) and VERSION < (3, 13):
                return [*hook(1, operators.truth), same]
            case "GET_ITER" | "GET_YIELD_FROM_ITER" | "UNPACK_SEQUENCE" | "UNPACK_EX":
                return [*hook(1, items.iterable), same]
            case "LIST_EXTEND" | "SET_UPDATE":
                return [*hook(1, items.iterable), same]
            case "DICT_UPDATE" | "DICT_MERGE":
                return [*hook(1, items.mapping), same]
            case "BEFORE_WITH":
                return [*hook(1, operators.Manager), same]
            case "LOAD_SPECIAL":
                # The interpreter itself may call the pair, so neither place can be left absent.
                load = hook(1, operators.manager_method, _SPECIAL_METHODS[argument])
                return [*load, constant(operator.call), swap(2)]
            case _ if name.endswith(("_NONE", "MATCH_SEQUENCE", "MATCH_MAPPING")):
                return [*hook(1, _itself), same]
            case "GET_LEN":
                return [copy(1), *hook(1, operators.length)]
            case "MATCH_KEYS":
                return [copy(2), copy(2), *hook(2, items.match_keys)]
            case "MATCH_CLASS":
                return hook(3, operators.match_class, argument)
        return []


def _itself(recorder: Recorder, value: Any) -> Any:
    """Any hook refuses a choice of results that has not been taken apart."""
    return value
