"""Builds the straight-line Python function that stands for one specialisation.

Only names made here and ASCII identifiers reach its text. Everything else of the user's, strings
included, is a constant in its namespace.
"""

import builtins
import keyword
import re
import sys
from collections.abc import Callable, Iterable
from textwrap import indent
from types import FunctionType
from typing import Any

_VARIABLE = re.compile(r"\bv\d+\b")


class Script:
    """Fetches and guards, then the native call, then effects and the result."""

    def __init__(self) -> None:
        self._checks: dict[str, None] = {}
        self._fetched: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._constants: dict[str, Any] = {}
        self._class_bodies: dict[type, str] = {}
        self._variables = 0
        self.body: list[str] = []
        """What follows the guards. It runs `call`, and then returns or, on a misfit, breaks."""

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
        self._define(variables, f"[{', '.join(variables)}] = {expression}")
        return variables

    def fetch(self, expression: str) -> str:
        """A variable that holds `expression`. If evaluating it fails, so does the guard."""
        if expression.isidentifier():
            return expression
        if expression not in self._fetched:
            self._fetched[expression] = self.evaluate(expression)
        return self._fetched[expression]

    def evaluate(self, expression: str) -> str:
        """As `fetch`, with a value of its own each time."""
        variable = self.variable()
        self._define([variable], f"{variable} = {expression}")
        return variable

    def _define(self, variables: list[str], line: str) -> None:
        self._checks[line] = None
        self._definitions.update(dict.fromkeys(variables, line))

    def require(self, condition: str) -> None:
        self._checks[_guard(condition)] = None

    def require_failure(
        self, error: Exception, function: Callable[..., Any], *operands: str
    ) -> None:
        """Guards that a call raises such an error, which the function may have caught."""
        parts = ", ".join((self.constant(type(error)), self.constant(function), *operands))
        self.require(f"{self.constant(_raises)}({parts})")

    def link(
        self, call: Callable[..., Any], *misses: Callable[..., Any], rerun: Any = None
    ) -> list[Callable[..., Any]]:
        """A dispatcher for each of `misses`, which it calls with `(args, kwargs)` on a misfit.

        `rerun(error, args, kwargs)` takes over a call whose program failed and changed nothing.
        """
        return self._dispatchers(self._checks, self.body, misses, call=call, rerun=rerun)

    def bypass(
        self, conditions: list[str], function: Callable[..., Any], *misses: Callable[..., Any]
    ) -> list[Callable[..., Any]]:
        """Dispatchers that test only `conditions`, and then call `function` itself."""
        needed: set[str] = set()
        pending = list(conditions)
        while pending:
            lines = {self._definitions[name] for name in _VARIABLE.findall(pending.pop())}
            pending += lines - needed
            needed |= lines
        checks = [*(line for line in self._checks if line in needed), *map(_guard, conditions)]
        return self._dispatchers(checks, ["return call(*args, **kwargs)"], misses, call=function)

    def _dispatchers(
        self, checks: Iterable[str], body: list[str], misses: Iterable[Any], **names: Any
    ) -> list[Callable[..., Any]]:
        lines = [
            "def dispatch(*args, **kwargs):",
            "    while True:",
            "        try:",
            *(f"            {line}" for line in checks),
            "        except Exception:",
            "            break",
            indent("\n".join(body), " " * 8),
            "    return miss(args, kwargs)",
        ]
        module = compile("\n".join(lines), "<canela dispatcher>", "exec")
        shared = {**self._constants, "__builtins__": builtins, "__name__": __name__, **names}
        namespaces = [{**shared, "miss": miss} for miss in misses]
        # Each gets its own copy of the code, whose inline caches are tied to one namespace.
        return [FunctionType(module.co_consts[0].replace(), each) for each in namespaces]


def _guard(condition: str) -> str:
    return f"if not ({condition}): break"


def _raises(kind: type[Exception], function: Callable[..., Any], *operands: Any) -> bool:
    try:
        function(*operands)
    except kind:
        return True
    return False
