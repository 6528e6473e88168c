"""What a function's instructions do to control, to the stack and to variables."""

from collections.abc import Iterable, Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType
from typing import Any

from bytecode.instr import CellVar, FreeVar, Instr, Label, TryBegin, TryEnd

from canela.capture.bytecode.assembly import VERSION, Item, located
from canela.capture.staging.flow import Flow

CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_LOADS = ("LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE")
_CLEARS = ("DELETE_FAST", "LOAD_FAST_AND_CLEAR")
_SETS = ("STORE_FAST", *_CLEARS)
_PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_SMALL_INT", "PUSH_NULL")
_PUSHES_OR_CALLS = (*_PUSHES, "LOAD_COMMON_CONSTANT", "PRECALL", "KW_NAMES", *CALLS)
_OPENS_COMPREHENSION = ("SWAP", "LOAD_FAST_AND_CLEAR", "MAKE_CELL", "BUILD_LIST", "BUILD_SET")


def _plain(item: Any) -> list[Item]:
    """With one way to load a variable, and one to store it."""
    if isinstance(item, Instr):
        instruction: Any = item
        if item.name in _PAIRS:
            return located(list(map(Instr, _PAIRS[item.name], instruction.arg)), item)
        if item.name in _LOADS and not isinstance(item.arg, FreeVar):
            return located([Instr("LOAD_FAST", getattr(item.arg, "name", item.arg))], item)
    return [item]


def variable_of(instruction: Instr) -> str | None:
    """The function's own variable that an instruction uses or sets."""
    if isinstance(instruction.arg, CellVar):
        return instruction.arg.name
    is_local = "_FAST" in instruction.name and isinstance(instruction.arg, str)
    return str(instruction.arg) if is_local else None


class Listing:
    """Instructions are known by their positions, which are the nodes of `flow`."""

    def __init__(self, code: CodeType, items: Iterable[Any]) -> None:
        self.items = [each for item in items for each in _plain(item)]
        self.instructions: list[Instr] = []
        self.labels: dict[Label, int] = {}
        handlers: list[Any] = []
        handler = None
        for item in self.items:
            if isinstance(item, Label):
                self.labels[item] = len(self.instructions)
            elif isinstance(item, TryBegin | TryEnd):
                handler = item.target if isinstance(item, TryBegin) else None
            elif isinstance(item, Instr):
                self.instructions.append(item)
                handlers.append(handler)
        self.depths = self._depths()
        """Of the stack before each instruction that can be reached without an exception."""
        successors = [
            [*self.following(node), *([] if handler is None else [self.labels[handler]])]
            for node, handler in enumerate(handlers)
        ]
        self.flow = Flow(successors, self.named("FOR_ITER"))
        flags = code.co_flags
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(flags & CO_VARARGS) + bool(flags & CO_VARKEYWORDS)
        self.parameters = code.co_varnames[:count]
        self._named = list(map(variable_of, self.instructions))
        self.variables = tuple(dict.fromkeys([*self.parameters, *filter(None, self._named)]))
        self._live = self._liveness(handlers, keeps_first="__class__" in code.co_freevars)
        cleared = {self._named[node] for node in self.named(*_CLEARS)}
        self.unsure = (set(self.live(0)) - set(self.parameters)) | cleared
        """The variables that may be read while they have no value."""

    def named(self, *names: str) -> set[int]:
        return {node for node, each in enumerate(self.instructions) if each.name in names}

    def following(self, node: int) -> list[int]:
        """The next instruction if that may run, and then the target of a jump."""
        instruction: Any = self.instructions[node]
        onward = [] if instruction.is_final() or node + 1 == len(self.instructions) else [node + 1]
        return onward + ([self.labels[instruction.arg]] if instruction.has_jump() else [])

    def _depths(self) -> dict[int, int]:
        depths, pending = {0: 0}, [0]
        while pending:
            instruction = self.instructions[node := pending.pop()]
            for k, successor in enumerate(self.following(node)):
                if successor not in depths:
                    jumps = bool(k) or instruction.is_uncond_jump()
                    depths[successor] = depths[node] + instruction.stack_effect(jumps)
                    pending.append(successor)
        return depths

    def _liveness(self, handlers: list[Any], keeps_first: bool) -> list[int]:
        bits = {name: 1 << k for k, name in enumerate(self.variables)}
        uses, definitions = [], []
        for instruction, name in zip(self.instructions, self._named, strict=True):
            bit = bits[name] if name else 0
            # `super()` finds the first argument in the frame.
            uses.append((0 if instruction.name == "STORE_FAST" else bit) | keeps_first)
            definitions.append(bit if instruction.name in _SETS else 0)
        return self.flow.live(uses, definitions)

    def live(self, node: int) -> tuple[str, ...]:
        return tuple(name for k, name in enumerate(self.variables) if self._live[node] >> k & 1)

    def assigned(self, nodes: Iterable[int]) -> frozenset[str]:
        stores = (node for node in nodes if self.instructions[node].name == "STORE_FAST")
        return frozenset(str(self._named[node]) for node in stores)

    def is_in_call_of(self, node: int, names: Iterable[str]) -> bool:
        """Whether a global or attribute of such a name lies on the stack, waiting for arguments."""
        lowest = self.depths.get(node, 0) - 1
        while lowest > 0 and self._is_straight(node):
            loaded: Any = self.instructions[node - 1].arg
            name = loaded[-1] if type(loaded) is tuple and loaded else loaded
            is_named = self.instructions[node - 1].name in (
                "LOAD_GLOBAL",
                "LOAD_METHOD",
                "LOAD_ATTR",
            )
            if is_named and name in names and self.depths[node] <= lowest:
                return True
            lowest, node = min(lowest, self.depths[node]), node - 1
        return False

    def patient_calls(self) -> set[int]:
        """The calls whose results go straight to a loop, or straight to another call."""
        calls = [node for node in self.named("CALL", "CALL_KW") if node in self.depths]
        arguments = {node for call in calls for node in self._arguments_from_calls(call)}
        return arguments | set(filter(self._is_plain_call, self._iterated()))

    def _is_plain_call(self, node: int) -> bool:
        is_call = self.instructions[node].name in ("CALL", "CALL_KW")
        return is_call and node in self.depths and self._is_straight(node + 1)

    def _is_straight(self, node: int) -> bool:
        return self.flow.predecessors[node] == [node - 1]

    def _iterated(self) -> Iterator[int]:
        for node in self.named("GET_ITER"):
            start = node
            if self.instructions[node - 1].name == "SWAP":
                while self.instructions[start - 1].name in (*_OPENS_COMPREHENSION, "BUILD_MAP"):
                    start -= 1
            yield start - 1
        if VERSION >= (3, 14):
            # A generator expression is given its iterable itself, in the place of `self`.
            yield from (node - 1 for node in self.named("CALL") if self.instructions[node].arg == 0)

    def _arguments_from_calls(self, call: int) -> Iterator[int]:
        first = self.depths[call + 1] + 2
        lowest, node = float("inf"), call - 1
        while self.instructions[node].name in ("PRECALL", "KW_NAMES"):
            node -= 1
        while self._is_straight(node + 1) and (depth := self.depths[node + 1]) >= first:
            is_left_alone = depth < lowest and self.instructions[node + 1].name in _PUSHES_OR_CALLS
            if is_left_alone and self._is_plain_call(node):
                yield node
            lowest, node = min(lowest, depth), node - 1
