"""The Python that surrounds a compiled program, recorded as straight-line code.

Arithmetic on Python numbers, the guards on them, and the views that adapt arguments and results
are all formulas over the call's values. They run again on each call, with Python's own semantics.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Formula:
    name: str
    """Its variable in the generated code."""
    value: Any = None
    """In the call being traced, if that is known before the program runs."""
    roots: frozenset[str] = frozenset()
    """The names of the parameters that it follows from."""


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
    """The statements before and after the program. Only names of its own making enter its text."""

    def __init__(self) -> None:
        self._parameters: list[str] = []
        self._before: list[str] = []
        self._cleanup: list[str] = []
        self._after: list[str] = []
        self._objects: dict[str, Any] = {}
        self._shared: dict[Hashable, Formula] = {}
        self._type_checks = 0
        self.pins: list[Formula] = []
        """What the trace is tied to."""

    @property
    def is_empty(self) -> bool:
        return len(self._before) == self._type_checks and not (self._cleanup or self._after)

    def parameter(self, value: Any) -> Formula:
        """The call's next value, which must have the same type each time."""
        name = f"value{len(self._parameters)}"
        formula = Formula(name, value, frozenset([name]))
        self._parameters.append(formula.name)
        self._before.append(f"if type({formula.name}) is not {self._text(type(value))}: return")
        self._type_checks += 1
        return formula

    def _text(self, operand: Any) -> str:
        if isinstance(operand, Formula):
            return operand.name
        name = f"fixed{len(self._objects)}"
        self._objects[name] = operand
        return name

    def _call(self, function: Callable[..., Any], operands: Sequence[Any]) -> str:
        return f"{self._text(function)}({', '.join(map(self._text, operands))})"

    def apply(self, function: Callable[..., Any], *operands: Any) -> Formula:
        """Call a pure function, now and before each run. Operands are formulas or hashable."""
        key = (function, *((type(x), fingerprint(x)) for x in operands))
        if key not in self._shared:
            try:
                value = function(*(x.value if isinstance(x, Formula) else x for x in operands))
            except Exception as error:
                # The traced function may catch it, and must then catch the same in each call.
                failure = self._call(_failure, (function, *operands))
                self._before.append(f"if {failure} != {self._text(_described(error))}: return")
                raise
            roots = frozenset().union(*(x.roots for x in operands if isinstance(x, Formula)))
            self._shared[key] = Formula(f"step{len(self._before)}", value, roots)
            self._before.append(f"{self._shared[key].name} = {self._call(function, operands)}")
        return self._shared[key]

    def pin(self, formula: Formula) -> Any:
        """The formula's value, to which the trace is then tied."""
        exact = formula
        if isinstance(formula.value, np.generic | float | complex):
            exact = self.apply(fingerprint, formula)
        if exact not in self._shared:
            self._shared[exact] = exact
            self.pins.append(exact)
            self._before.append(f"if {exact.name} != {self._text(exact.value)}: return")
        return formula.value

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.pin(self.apply(function, *operands))

    def always(self, function: Callable[..., Any], *operands: Any) -> None:
        """Call a function once the program has run, even if it raised."""
        self._cleanup.append(self._call(function, operands))

    def output(self, position: int) -> Formula:
        return Formula(f"outputs[{position}]")

    def afterwards(self, function: Callable[..., Any], *operands: Any) -> Formula:
        """Call a function once the program has returned."""
        formula = Formula(f"result{len(self._after)}")
        self._after.append(f"{formula.name} = {self._call(function, operands)}")
        return formula

    def preview(self, wanted: Mapping[int, Formula]) -> Callable[..., dict[int, Any]]:
        """A function from the call's values to those of formulas that need no program."""
        entries = ", ".join(f"{key}: {formula.name}" for key, formula in wanted.items())
        source = [
            "def preview(*values):",
            f" [{', '.join(self._parameters)}] = values",
            *(f" {line}" for line in self._before),
            f" return {{{entries}}}",
        ]
        return self._defined(source)["preview"]

    def _defined(self, source: list[str]) -> dict[str, Any]:
        namespace = dict(self._objects)
        exec(compile("\n".join(source), "<canela call>", "exec"), namespace)
        return namespace

    def close(
        self, arguments: Sequence[Formula], results: Sequence[Formula]
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """A function from a program's entry to the whole call. It keeps no traced call's values.

        A formula that raises means that the values do not fit: tracing anew raises it in place.
        """
        source = [
            "def bind(entry):",
            " def call(*values):",
            "  try:",
            f"   [{', '.join(self._parameters)}] = values",
            *(f"   {line}" for line in self._before),
            "  except Exception: return",
            "  outputs = ()",
            f"  try: outputs = entry({', '.join(x.name for x in arguments)})",
            "  finally:",
            "   if outputs is not None:",
            *(f"    {line}" for line in self._cleanup or ["pass"]),
            "  if outputs is None: return",
            *(f"  {line}" for line in self._after),
            f"  return ({''.join(f'{x.name}, ' for x in results)})",
            " return call",
        ]
        return self._defined(source)["bind"]
