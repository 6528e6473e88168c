"""Python's int, float and complex, when their values vary between calls.

They are weak in NumPy's promotion. One that follows from the call's Python numbers and sizes has
a formula, and arithmetic on it is Python's own. One that was read from an array has only nodes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from canela.arrays.registry import METHODS
from canela.arrays.values import context
from canela.arrays.values.ledger import INT_LIMIT, is_modest
from canela.arrays.values.script import Formula
from canela.arrays.values.storage import Parts, require_visible
from canela.arrays.values.traced import COMPARISONS, Traced, forwarded
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64
from canela.types.sizes import Size, Symbol

PYTHON_NUMBERS = (bool, int, float, complex)


class TracedNumber(Traced):
    __slots__ = ("owner",)
    kind: ClassVar[type]

    def __init__(self) -> None:
        self.owner = context.tracing().builder

    def __repr__(self) -> str:
        """Its value's, which is what the text of a shape shows."""
        trace = context.active()
        if trace is not None and self.owner is trace.builder and self.formula is not None:
            return repr(METHODS["concrete"](self))
        return f"<traced {self.kind.__name__}>"

    @property
    def parts(self) -> Parts:
        """As 0-d nodes of int64 or float64."""
        raise NotImplementedError

    @property
    def node(self) -> Node:
        (node,) = self.parts
        return node

    @property
    def formula(self) -> Formula | None:
        """None if the value depends on an array's contents."""
        raise NotImplementedError

    @property
    def real(self) -> Any:
        return self

    @property
    def imag(self) -> Any:
        return self.kind(0)

    def conjugate(self) -> Any:
        return self

    def operate(self, name: str, *operands: Any) -> Any:
        if all(type(x) in PYTHON_NUMBERS or isinstance(x, TracedNumber) for x in operands):
            return _operate(name, operands)
        if any(isinstance(x, Traced | np.ndarray | np.generic) for x in operands if x is not self):
            return METHODS["operator"](name, *operands)
        return NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return getattr(METHODS["concrete"](self), name)

    def __copy__(self) -> TracedNumber:
        return self

    def __deepcopy__(self, _: object) -> TracedNumber:
        return self

    __round__, __trunc__ = forwarded("__round__"), forwarded("__trunc__")
    __floor__, __ceil__ = forwarded("__floor__"), forwarded("__ceil__")


class TracedInt(TracedNumber):
    """A symbolic size."""

    __slots__ = ("_size",)
    kind = int

    def __init__(self, size: sizes.Symbolic) -> None:
        super().__init__()
        self._size = size

    @property
    def size(self) -> Size:
        return self._size

    @property
    def parts(self) -> Parts:
        return (ops.size_value(size_of(self)),)

    @property
    def formula(self) -> Formula | None:
        trace = context.tracing()
        symbols = sorted(sizes.symbols_of(size_of(self)), key=str)
        if not all(symbol in trace.symbols for symbol in symbols):
            return None
        operands = [trace.symbols[symbol]() for symbol in symbols]
        if isinstance(self.size, Symbol):
            return operands[0]
        return trace.script.apply(_evaluator(self.size, tuple(symbols)), *operands)


class ReadInt(TracedInt):
    """An int that was read from an array. It gets a symbol only when it is used as a size."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self.owner, self._node = builder.current(), node

    @property
    def size(self) -> Size:
        return context.tracing().size_from(self.node)

    @property
    def parts(self) -> Parts:
        require_visible(self.owner)
        return (self._node,)

    @property
    def formula(self) -> None:
        return None


class _Computed(TracedNumber):
    __slots__ = ("_formula", "_parts")

    def __init__(self, source: Formula | Parts) -> None:
        super().__init__()
        self._formula = source if isinstance(source, Formula) else None
        self._parts = () if isinstance(source, Formula) else source
        if self._parts:
            self.owner = builder.current()

    @property
    def formula(self) -> Formula | None:
        require_visible(self.owner)
        return self._formula

    @property
    def parts(self) -> Parts:
        if (formula := self.formula) is None:
            return self._parts
        if self.kind is complex:
            return (*self.real.parts, *self.imag.parts)
        return (context.tracing().float_input(formula),)


class TracedFloat(_Computed):
    __slots__ = ()
    kind = float


class ReadBool(_Computed):
    """A bool that depends on an array's contents. Any other is decided under a guard."""

    __slots__ = ()
    kind = bool


class TracedComplex(_Computed):
    __slots__ = ()
    kind = complex

    @property
    def real(self) -> Any:
        return derive(_REAL, self) if self.formula else TracedFloat(self.parts[:1])

    @property
    def imag(self) -> Any:
        return derive(_IMAGINARY, self) if self.formula else TracedFloat(self.parts[1:])

    def conjugate(self) -> Any:
        if self.formula:
            return derive(complex.conjugate, self)
        return TracedComplex((self.parts[0], -self.parts[1]))


_REAL, _IMAGINARY = operator.attrgetter("real"), operator.attrgetter("imag")


@lru_cache(1024)
def _evaluator(size: Size, symbols: tuple[Symbol, ...]) -> Callable[..., int]:
    return eval(f"lambda {', '.join(map(str, symbols))}: {_source(size)}")


def _source(size: Size) -> str:
    """A Python expression in the size's symbols, whose names are our own."""
    if isinstance(size, int | Symbol):
        return str(size)
    if isinstance(size, sizes.Operation):
        a, b = _source(size.left), _source(size.right)
        return f"({a} // ({b} or 1))" if size.kind == "//" else f"{size.kind}({a}, {b})"
    terms = ("*".join(map(_source, (factor, *atoms))) for atoms, factor in size.terms)
    return f"({' + '.join(terms)} + {size.constant})"


def from_size(size: Size) -> Any:
    """The int, or the object that behaves as one."""
    return size if isinstance(size, int) else TracedInt(size)


def size_of(number: int | TracedInt) -> Size:
    if not isinstance(number, TracedInt):
        return int(number)
    require_visible(number.owner)
    return number.size


def from_formula(formula: Formula) -> Any:
    """The traced number that a formula gives. A value of any other kind is specialised."""
    trace, value = context.tracing(), formula.value
    if type(value) is int:
        return from_size(trace.size_of(formula))
    if type(value) in (float, complex):
        return (TracedFloat if type(value) is float else TracedComplex)(formula)
    if type(value) is tuple:
        items = (trace.script.apply(operator.getitem, formula, k) for k in range(len(value)))
        return tuple(map(from_formula, items))
    return trace.script.pin(formula)


def is_derivable(*operands: Any) -> bool:
    """Whether all are Python numbers that depend on no array's contents."""
    return all(
        x.formula is not None if isinstance(x, TracedNumber) else type(x) in PYTHON_NUMBERS
        for x in operands
    )


def derive(function: Callable[..., Any], *operands: Any) -> Any:
    """A pure function of derivable numbers, which Python computes anew for each call."""
    script = context.tracing().script
    result = script.apply(
        function, *(x.formula if isinstance(x, TracedNumber) else x for x in operands)
    )
    if function is operator.pow:  # Its type depends on the operands' signs.
        script.decide(type, result)
    return from_formula(result)


def weakened(parts: Parts) -> Any:
    """The Python number, as `.item()` gives it, for 0-d nodes."""
    if parts[0].dtype == BOOL:
        return ReadBool(parts)
    if len(parts) == 2:
        return TracedComplex(tuple(ops.cast(part, FLOAT64) for part in parts))
    if parts[0].dtype.kind in "iu":
        trace = context.tracing()
        if trace.evaluator.schedule(parts[0], specialising=True) is None:
            return ReadInt(ops.cast(parts[0], INT64))
        return from_size(trace.size_from(parts[0]))
    return TracedFloat((ops.cast(parts[0], FLOAT64),))


def _operate(name: str, operands: tuple[Any, ...]) -> Any:
    if all(type(x) in (bool, int, TracedInt) for x in operands):
        result = _on_sizes(name, *map(size_of, operands))
        if result is not None:
            return result
    if is_derivable(*operands):
        return derive(divmod if name == "divmod" else getattr(operator, f"__{name}__"), *operands)
    return METHODS["arithmetic"](name, *operands)


_MAX_EXPONENT = 4


def _on_sizes(name: str, a: Size, b: Size = 0) -> Any:
    """The result where the algebra of sizes has it, or else None."""
    if any(isinstance(x, int) and not is_modest(x) for x in (a, b)):
        return None
    if name in COMPARISONS:
        return _compared(name, a, b)
    match name:
        case "add" | "sub" | "mul":
            return _within_int64(getattr(operator, name)(a, b))
        case "pow" if isinstance(b, int) and 0 <= b <= _MAX_EXPONENT:
            return _within_int64(sizes.product([a] * b))
        case "floordiv" | "mod" if _is_positive(b):
            return from_size(getattr(operator, name)(a, b))
        case "divmod" if _is_positive(b):
            return from_size(a // b), from_size(a % b)
        case "neg" | "pos":
            return from_size(-a if name == "neg" else a)
        case "abs":
            return from_size(sizes.maximum(a, -a))
    return None


def _compared(name: str, a: Size, b: Size) -> bool | None:
    if name in ("eq", "ne"):
        is_certain = builder.hint(a - b) is not None or a == b
        is_certain = is_certain or sizes.nonnegative(a - b - 1) or sizes.nonnegative(b - a - 1)
        return builder.same(a, b) == (name == "eq") if is_certain else None
    holds = builder.decided(a, b) if name in ("lt", "ge") else builder.decided(b, a)
    return None if holds is None else holds == (name in ("ge", "le"))


def _is_positive(size: Size) -> bool:
    return sizes.nonnegative(size - 1) or (
        builder.hint(size) is not None and builder.at_least(size, 1)
    )


def _within_int64(size: Size) -> Any:
    """The number, under a guard if it could overflow in the program; None if it does now."""
    number = from_size(size)
    if isinstance(size, int):
        return number
    if _reach(size) < 2**63:
        return number
    formula = number.formula
    return number if formula and context.tracing().script.decide(_fits_int64, formula) else None


def _reach(size: Size) -> float:
    """A bound on the magnitude. One of the call's own sizes counts as a modest int."""
    if isinstance(size, int):
        return abs(size)
    if isinstance(size, Symbol):
        if size in builder.current().hints:
            return INT_LIMIT
        if size.low is None or size.high is None:
            return 2.0**63
        return max(_reach(size.low), _reach(size.high))
    if isinstance(size, sizes.Operation):
        return max(_reach(size.left), 0 if size.kind == "//" else _reach(size.right))
    terms = (abs(factor) * math.prod(map(_reach, atoms)) for atoms, factor in size.terms)
    return sum(terms) + abs(size.constant)


def _fits_int64(value: int) -> bool:
    return abs(value) < 2**63
