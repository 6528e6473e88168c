"""The straight-line Python function that stands for one specialisation.

It fetches what the function read and guards it, calls the program, and makes the effects and the
result. Arithmetic on Python numbers, and the views that adapt arguments and results, are *formulas*
in it, which run again on each call with Python's own semantics.

Only names made here and ASCII identifiers reach its text. Everything else of the user's, strings
included, is a constant in its namespace.
"""

import builtins
import keyword
import re
import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from textwrap import indent
from types import FunctionType
from typing import Any

import numpy as np

_VARIABLE = re.compile(r"\bv\d+\b")


@dataclass(frozen=True, eq=False, slots=True)
class Formula:
    name: str
    """Its variable in the generated code."""
    value: Any = None
    """In the call being traced, if that is known before the program runs."""
    roots: frozenset[str] = frozenset()
    """The names of the lifted values that it follows from."""


def fingerprint(value: Any) -> Hashable:
    """Equal only for values with the same bits, so -0.0 is not 0.0 and NaN is itself."""
    if isinstance(value, np.generic):
        return value.tobytes()
    if isinstance(value, float | complex):
        return struct.pack("dd", value.real, value.imag)
    return value


def _described(error: Exception) -> tuple[type, str]:
    return type(error), str(error)


def _failure(function: Callable[..., Any], *operands: Any) -> tuple[type, str] | None:
    try:
        function(*operands)
    except Exception as error:
        return _described(error)
    return None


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
        self._formulas: dict[Hashable, Formula] = {}
        self.pins: dict[Formula, None] = {}
        """The formulas that the trace is tied to."""
        self.generators: dict[Formula, None] = {}
        """The random generators that the program draws from."""
        self.cleanup: list[str] = []
        """Runs once the program has, even if that raised."""
        self.after: list[str] = []
        """Makes the results of the program's `outputs`."""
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

    def forget(self, expression: str) -> None:
        """Lets the next `fetch` evaluate it again."""
        del self._fetched[expression]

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

    def require_failure(self, error: Exception, function: Any, *operands: str) -> None:
        """Guards that a call raises this error again, since the function may have caught it."""
        call = f"{self.constant(_failure)}({', '.join((self.constant(function), *operands))})"
        self.require(f"{call} == {self.constant(_described(error))}")

    def _texts(self, operands: Sequence[Any]) -> list[str]:
        return [x.name if isinstance(x, Formula) else self.constant(x) for x in operands]

    def _call(self, function: Callable[..., Any], operands: Sequence[Any]) -> str:
        return f"{self.constant(function)}({', '.join(self._texts(operands))})"

    def apply(self, function: Callable[..., Any], *operands: Any) -> Formula:
        """Calls a pure function, now and before each run. Operands are formulas or hashable."""
        key = (function, *((type(x), fingerprint(x)) for x in operands))
        if key not in self._formulas:
            try:
                value = function(*(x.value if isinstance(x, Formula) else x for x in operands))
            except Exception as error:
                self.require_failure(error, function, *self._texts(operands))
                raise
            roots = frozenset().union(*(x.roots for x in operands if isinstance(x, Formula)))
            variable = self.evaluate(self._call(function, operands))
            self._formulas[key] = Formula(variable, value, roots)
        return self._formulas[key]

    def pin(self, formula: Formula) -> Any:
        """The formula's value, to which the trace is then tied."""
        is_inexact = isinstance(formula.value, np.generic | float | complex)
        exact = self.apply(fingerprint, formula) if is_inexact else formula
        if exact not in self.pins:
            self.pins[exact] = None
            self.require(f"{exact.name} == {self.constant(exact.value)}")
        return formula.value

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.pin(self.apply(function, *operands))

    def always(self, function: Callable[..., Any], *operands: Any) -> None:
        self.cleanup.append(self._call(function, operands))

    def output(self, position: int) -> Formula:
        return Formula(f"outputs[{position}]")

    def afterwards(self, function: Callable[..., Any], *operands: Any) -> Formula:
        """Calls a function once the program has returned."""
        formula = Formula(self.variable())
        self.after.append(f"{formula.name} = {self._call(function, operands)}")
        return formula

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
