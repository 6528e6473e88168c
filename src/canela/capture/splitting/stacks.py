"""How deep each instruction reaches into the stack, and which places in it hold no plain value.

Such a place is *pinned*: the NULL beside a callable, a loop's iterator, the exit of a `with`. It
cannot be handed to another frame, so all the instructions that touch it must run in the same one.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeAlias

from canela.capture.bytecode.assembly import VERSION
from canela.capture.staging.listing import CALLS, Listing

Stack: TypeAlias = tuple[int | None, ...]
"""For each place, from the bottom: the instruction that pinned it, if one did."""

_PUSHES = (
    *("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE"),
    *("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT", "LOAD_FAST_AND_CLEAR", "PUSH_NULL"),
    *("NOP", "NOT_TAKEN", "KW_NAMES", "JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_CONST", "RESUME"),
    *("DELETE_FAST", "DELETE_DEREF", "DELETE_GLOBAL", "MAKE_CELL", "COPY_FREE_VARS"),
    "JUMP_BACKWARD_NO_INTERRUPT",
)
_POPS = ("STORE_", "POP_", "DELETE_", "END_FOR", "RAISE_VARARGS", "PRECALL", "RETURN_VALUE")
_REACHING = (
    *("COPY", "SWAP", "LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD"),
    *("DICT_UPDATE", "DICT_MERGE"),
)
"""Their argument is a depth."""
_METHOD_LOADS = ("LOAD_METHOD", "LOAD_ATTR", "LOAD_SUPER_ATTR", "LOAD_SPECIAL")
_PINNING = ("PUSH_NULL", "GET_ITER", "LOAD_FAST_AND_CLEAR", "MAKE_FUNCTION", "BEFORE_WITH")
_ITERATOR_WIDTH = 2 if VERSION >= (3, 15) else 1
NULL_IS_ABOVE = VERSION >= (3, 13)
"""Whether a callable's NULL lies above it, and not below."""


@dataclass(frozen=True, slots=True)
class Stacks:
    before: dict[int, Stack]
    """For each instruction that can be reached without an exception."""
    lowest: dict[int, int]
    """The lowest place that each reads or changes."""
    touching: dict[int, set[int]]
    """For each instruction that pins a place: itself, and those that use the place."""


def analyse(listing: Listing) -> Stacks:
    stacks, pending = Stacks({0: ()}, {}, defaultdict(set)), [0]
    while pending:
        instruction: Any = listing.instructions[node := pending.pop()]
        stack = stacks.before[node]
        low = stacks.lowest[node] = _lowest(instruction, len(stack))
        for pin in stack[low:]:
            if pin is not None:
                stacks.touching[pin] |= {pin, node}
        for successor in listing.following(node):
            if successor not in stacks.before:
                stacks.before[successor] = _after(
                    node, instruction, stack, low, listing.depths[successor]
                )
                pending.append(successor)
    return stacks


def _lowest(instruction: Any, before: int) -> int:
    name, after = instruction.name, before + instruction.stack_effect(False)
    if name in _PUSHES or (name.startswith("BUILD_") and after > before):
        return before
    if name.startswith(_POPS):
        return after
    if name in _REACHING:
        return min(before, after) - instruction.arg
    if name == "FOR_ITER":
        return before - _ITERATOR_WIDTH
    return before - 1 if name.startswith("JUMP_IF") else min(before, after) - 1


def _after(node: int, instruction: Any, stack: Stack, low: int, depth: int) -> Stack:
    name, places = instruction.name, list(stack)
    if name == "SWAP":
        places[low], places[-1] = places[-1], places[low]
    if name in (*_REACHING, "FOR_ITER"):
        return (*places, None)[:depth]
    places = (places[:low] + [None] * depth)[:depth]
    if name == "BEFORE_WITH":
        places[low] = node
    elif name == "LOAD_GLOBAL" and depth - low == 2:
        places[low + NULL_IS_ABOVE] = node
    elif name in (*_PINNING, "SET_FUNCTION_ATTRIBUTE") or is_method_load(instruction):
        places[low:] = [node] * (depth - low)
    return tuple(places)


def is_method_load(instruction: Any) -> bool:
    name, argument = instruction.name, instruction.arg
    return name in _METHOD_LOADS and (
        argument[0] if isinstance(argument, tuple) else name != "LOAD_ATTR"
    )


def call_steps(listing: Listing, call: int) -> range:
    """A call, with the instructions that some releases put before it."""
    first = call
    while listing.instructions[first - 1].name in ("PRECALL", "KW_NAMES"):
        first -= 1
    return range(first, call + 1)


def calls(listing: Listing) -> list[int]:
    return sorted(listing.named(*CALLS) & listing.depths.keys())
