"""Builds the straight-line Python function that stands for one specialisation.

Only names made here and ASCII identifiers reach its text. Everything else of the user's, strings
included, is a constant in its namespace.
"""

import builtins
import keyword
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any


class Script:
    """Fetches and guards, then the native call, then effects and the result."""

    def __init__(self) -> None:
        self._checks: dict[str, None] = {}
        self._fetched: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._constants: dict[str, Any] = {}
        self._class_bodies: dict[type, str] = {}
        self._variables = 0
        self.epilogue: list[str] = []
        self.has_effects = False
        """Whether the epilogue changes anything outside, besides returning the result."""

    def constant(self, value: Any) -> str:
        if value is None or value is True or value is False:
            return str(value)
        if type(value) is str:
            value = sys.intern(value)
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self._constants[self._names[id(value)]] = value
        return self._names[id(value)]

    def known_constant(self, value: Any) -> str | None:
        return self._names.get(id(value))

    def class_body(self, cls: type) -> str:
        """A constant that is a live view of the attributes that a class defines itself."""
        return self._class_bodies.get(cls) or self._class_bodies.setdefault(
            cls, self.constant(vars(cls))
        )

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def attribute(self, owner: str, name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{owner}.{name}"
        return f"getattr({owner}, {self.constant(name)})"

    def unpack(self, expression: str, count: int) -> list[str]:
        """Variables for the items of a sequence, which must have exactly `count` of them."""
        variables = [self.variable() for _ in range(count)]
        self._checks[f"[{', '.join(variables)}] = {expression}"] = None
        return variables

    def fetch(self, expression: str) -> str:
        """A variable that holds `expression`. If evaluating it fails, so does the guard."""
        if expression.isidentifier():
            return expression
        if expression not in self._fetched:
            self._fetched[expression] = self.variable()
            self._checks[f"{self._fetched[expression]} = {expression}"] = None
        return self._fetched[expression]

    def require(self, condition: str) -> None:
        self._checks[f"if not ({condition}): break"] = None

    def link(
        self, call: Callable[..., Any], inputs: list[str], *misses: Callable[..., Any]
    ) -> list[Callable[..., Any]]:
        """A dispatcher for each of `misses`, which it calls with `(args, kwargs)` on a misfit."""
        lines = [
            "def dispatch(*args, **kwargs):",
            "    while True:",
            "        try:",
            *(f"            {line}" for line in self._checks),
            "        except Exception:",
            "            break",
            f"        results = call({', '.join(inputs)})",
            "        if results is None: break",
            *(f"        {line}" for line in self.epilogue),
            "    return miss(args, kwargs)",
        ]
        module = compile("\n".join(lines), "<canela dispatcher>", "exec")
        shared = {**self._constants, "__builtins__": builtins, "__name__": __name__, "call": call}
        namespaces = [{**shared, "miss": miss} for miss in misses]
        # Each gets its own copy of the code, whose inline caches are tied to one namespace.
        return [FunctionType(module.co_consts[0].replace(), names) for names in namespaces]
