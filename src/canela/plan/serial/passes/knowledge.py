"""What is known about a kernel's variables at one place in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from canela.ir import scalar
from canela.ir.scalar import Expr, Variable
from canela.plan.serial.passes.facts import Facts
from canela.plan.serial.passes.folding import FALSE, TRUE, as_size, is_formula
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Size, Symbol


@dataclass
class Knowledge:
    facts: Facts
    values: dict[Expr, Expr] = field(default_factory=dict)
    """For the reading of a variable, a formula or another variable; for a test, its truth."""
    positions: dict[tuple[Expr, Expr], Size] = field(default_factory=dict)
    """Where each (index, size) that has been checked points."""
    provided: dict[Variable, dict[Symbol, Size]] = field(default_factory=dict)
    """What symbols equal if a flag is true, since it tells which arms were taken."""

    def copy(self) -> Knowledge:
        tables = dict(self.values), dict(self.positions), dict(self.provided)
        return Knowledge(self.facts.copy(), *tables)

    def forget(self, variables: Iterable[Variable]) -> None:
        reads = set(map(scalar.read, variables))
        self.values = {k: v for k, v in self.values.items() if k not in reads and v not in reads}
        for read in reads:
            self.provided.pop(read.attribute, None)

    def size_of(self, variable: Variable) -> Size | None:
        value = self.values.get(scalar.read(variable))
        return None if value is None else as_size(value)

    def size_if(self, flag: Variable | None, variable: Variable) -> Size | None:
        size = self.size_of(variable)
        equal = self.provided.get(flag, {}) if flag else {}
        return None if size is None else sizes.substitute(size, equal)

    def learn(self, condition: Expr, holds: bool) -> None:
        if condition.op == "not":
            self.learn(condition.args[0], not holds)
        elif is_formula(condition) or condition.op == "read":
            self.values[condition] = TRUE if holds else FALSE

    def assign(self, variable: Variable, value: Expr) -> None:
        equal = self.implied_by(value)
        self.forget([variable])
        if is_formula(value) or (value.op == "read" and value.attribute != variable):
            self.values[scalar.read(variable)] = value
        if equal:
            self.provided[variable] = equal

    def implied_by(self, flag: Expr) -> dict[Symbol, Size]:
        if flag.op == "and" and flag.dtype == BOOL:
            return self.implied_by(flag.args[0]) | self.implied_by(flag.args[1])
        return self.provided.get(flag.attribute, {}) if flag.op == "read" else {}

    def join(self, arms: Sequence[Knowledge], changed: Iterable[Variable]) -> None:
        """Keeps what both arms of a branch end with."""
        self.forget(changed)
        for read in map(scalar.read, changed):
            first, second = (arm.values.get(read) for arm in arms)
            if first is not None and first is second:
                self.values[read] = first

    def trace_flags(self, arms: Sequence[Knowledge], changed: Iterable[Variable]) -> None:
        """A flag that one arm makes false, as `break` does, tells that the other was taken."""
        for flag in changed:
            left = [arm for arm in arms if arm.values.get(scalar.read(flag)) is not FALSE]
            if flag.dtype == BOOL and len(left) == 1:
                pairs = ((self.size_of(x), left[0].size_if(flag, x)) for x in changed)
                self.provided[flag] = {
                    new: old for new, old in pairs if isinstance(new, Symbol) and old is not None
                }
