"""What is known about the integers at one place in a kernel.

The size algebra reasons about true integers, and the machine wraps at 64 bits. So only a *tame*
size, which is too small to have wrapped, takes part in a proof.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from canela.types import sizes
from canela.types.sizes import Operation, Size, Symbol

_TAME = 2**62
_DIMENSION = 2**48
_PASSES = 2**56
"""More than any loop lives to count."""
_MOST_TERMS = 6
_LARGEST_FACTOR = 2**40


@dataclass(frozen=True)
class Symbols:
    """What holds throughout a kernel."""

    dimensions: frozenset[Symbol]
    """The sizes of arguments."""
    counters: set[Symbol] = field(default_factory=set)
    serials: Iterator[int] = field(default_factory=count)

    def fresh(self, low: Size | None = None, high: Size | None = None) -> Symbol:
        return sizes.symbol(f"v{next(self.serials)}", low, high)

    def counter(self, high: Size | None) -> Symbol:
        self.counters.add(counter := sizes.symbol(f"c{next(self.serials)}", 0, high))
        return counter


def is_modest(size: Size) -> bool:
    """Whether it is worth keeping as a polynomial."""
    if isinstance(size, int):
        return abs(size) < 2**63
    factors = [size.constant, *(factor for _, factor in size.terms)]
    is_short = len(size.terms) <= _MOST_TERMS and all(len(x) <= 2 for x, _ in size.terms)
    return is_short and max(map(abs, factors)) <= _LARGEST_FACTOR


def operations_in(size: Size) -> Iterator[Operation]:
    for atom in sizes.atoms_of(size):
        if isinstance(atom, Operation):
            yield from operations_in(atom.left)
            yield from operations_in(atom.right)
            yield atom


@dataclass
class Facts:
    symbols: Symbols
    gaps: tuple[Size, ...] = ()
    """Each is zero or more."""
    limits: dict[Symbol, int] = field(default_factory=dict)
    """Bounds on magnitudes."""
    exact: dict[Symbol, Size] = field(default_factory=dict)
    wrapping: dict[Symbol, Size] = field(default_factory=dict)
    """Each equals its value modulo 2**64, so it is replaced only in sums and products."""

    def copy(self) -> Facts:
        return replace(
            self, limits=dict(self.limits), exact=dict(self.exact), wrapping=dict(self.wrapping)
        )

    def magnitude(self, size: Size | None) -> float:
        if size is None or isinstance(size, int):
            return math.inf if size is None else abs(size)
        if isinstance(size, Symbol):
            own = _DIMENSION if size in self.symbols.dimensions else math.inf
            own = _PASSES if size in self.symbols.counters else own
            bounds = max(self.magnitude(size.low), self.magnitude(size.high))
            return max(min(own, bounds, self.limits.get(size, math.inf)), 1)
        if isinstance(size, Operation):
            left = self.magnitude(size.left)
            return max(left if size.kind == "//" else self.magnitude(size.right), left, 1)
        terms = (abs(k) * math.prod(map(self.magnitude, atoms)) for atoms, k in size.terms)
        return abs(size.constant) + sum(terms)

    def are_tame(self, *values: Size) -> bool:
        return all(self.magnitude(value) < _TAME for value in values)

    def are_exact(self, *values: Size) -> bool:
        """Whether the machine has their true values. A symbol alone is whatever it holds."""
        return all(isinstance(value, Symbol) or self.are_tame(value) for value in values)

    def assume(self, gaps: Iterable[Size]) -> None:
        self.gaps += tuple(gap for gap in gaps if not isinstance(gap, int))

    def proves(self, gap: Size) -> bool:
        """Whether `gap >= 0`. The caller sees to it that what it compares is exact."""
        if isinstance(gap, int):
            return gap >= 0
        related = (x for x in self.gaps if not gap.symbols.isdisjoint(sizes.symbols_of(x)))
        return sizes.nonnegative(gap) or any(sizes.nonnegative(gap - x) for x in related)

    def equate(self, symbol: Symbol, value: Size, is_exact: bool = False) -> None:
        (self.exact if is_exact or self.are_tame(value) else self.wrapping)[symbol] = value

    def rewritten(self, size: Size) -> Size:
        size = self._resolved(sizes.substitute(size, self.exact))
        if isinstance(size, int) or size.symbols.isdisjoint(self.wrapping):
            return size
        total: Size = size.constant
        for atoms, factor in size.terms:
            values = (self.wrapping.get(x, x) if isinstance(x, Symbol) else x for x in atoms)
            total += factor * sizes.product(values)
        return total if is_modest(total) else size

    def _resolved(self, size: Size) -> Size:
        """Without the quotients, minima and maxima that the facts settle."""
        if isinstance(size, int) or not self.gaps or next(operations_in(size), None) is None:
            return size
        total: Size = size.constant
        for atoms, factor in size.terms:
            values = (self._settled(x) if isinstance(x, Operation) else x for x in atoms)
            total += factor * sizes.product(values)
        return total

    def _settled(self, atom: Operation) -> Size:
        left, right = self._resolved(atom.left), self._resolved(atom.right)
        if not self.are_tame(left, right):
            return atom
        if atom.kind == "//":
            for quotient in (0, 1):
                rest = left - quotient * right
                if self.proves(rest) and self.proves(right - 1 - rest):
                    return quotient
        else:
            for low, high in ((left, right), (right, left)):
                if self.proves(high - low):
                    return low if atom.kind == "min" else high
        return sizes.OPERATIONS[atom.kind](left, right)
