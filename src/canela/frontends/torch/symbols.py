"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes and as 0-d nodes.

Each result of arithmetic on sizes carries its whole expression, so those steps are never replayed.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import sympy
import torch

from canela.errors import UnsupportedError
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64
from canela.types.sizes import Size

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Expression: TypeAlias = Any


def _fold(combine: Callable[[Size, Size], Size], *values: Size) -> Size:
    return reduce(combine, values)


_ON_SIZES: dict[str, Callable[..., Size]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: sizes.product(factors),
    "Max": partial(_fold, sizes.maximum),
    "Min": partial(_fold, sizes.minimum),
    "Abs": lambda value: sizes.maximum(value, -value),
    "Identity": lambda value: value,
}
_DIVISIONS: dict[str, Callable[[Size, Size], Size]] = {
    "FloorDiv": lambda a, b: a // b,
    "CleanDiv": lambda a, b: a // b,
    "Mod": lambda a, b: a % b,
    "PythonMod": lambda a, b: a % b,
}
_INTRINSICS = {
    "Add": "add",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "Abs": "absolute",
    "Identity": "positive",
    "ToFloat": "positive",
    "FloorDiv": "floor_divide",
    "CleanDiv": "floor_divide",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "IntTrueDiv": "divide",
    "FloatTrueDiv": "divide",
    "Pow": "power",
    "FloatPow": "power",
    "PowByNatural": "power",
    "TruncToInt": "trunc",
    "TruncToFloat": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "RoundToInt": "rint",
    "Equality": "equal",
    "Unequality": "not_equal",
    "StrictLessThan": "less",
    "LessThan": "less_equal",
    "StrictGreaterThan": "greater",
    "GreaterThan": "greater_equal",
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Not": "invert",
    **{
        f"OpaqueUnaryFn_{f}": f for f in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")
    },
}
_ON_FLOATS = frozenset(
    ["divide", "rint", "sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh"]
)


class Symbols:
    def __init__(self) -> None:
        self.values: dict[Expression, Size | Node] = {}

    def knows(self, expression: Expression) -> bool:
        return expression in self.values or self.values.keys() >= expression.free_symbols

    def learn(self, traced: Any, value: Size | Node) -> None:
        """Ties PyTorch's symbol for a number that depends on data to what computes it."""
        if isinstance(traced, SYMBOLIC) and not self.knows(traced.node.expr):
            self.values[traced.node.expr] = value

    def value(self, traced: Any) -> Size | Node:
        """An integer becomes a size, and a float or bool a 0-d node."""
        if not isinstance(traced, SYMBOLIC):
            return traced
        convert = self.size if isinstance(traced, torch.SymInt) else self.node
        return convert(traced.node.expr)

    def size(self, expression: Expression) -> Size:
        if (found := self.polynomial(expression)) is None:
            found = self.values[expression] = ops.bind(ops.cast(self.node(expression), INT64), None)
        return found

    def polynomial(self, expression: Expression) -> Size | None:
        """None for what sizes cannot spell."""
        if expression in self.values:
            known = self.values[expression]
            return None if isinstance(known, Node) else known
        if expression.is_Integer:
            return int(expression)
        fixed = {x: self.values.get(x) for x in expression.free_symbols}
        if expression.is_integer and all(isinstance(value, int) for value in fixed.values()):
            return int(expression.subs(fixed))
        name = type(expression).__name__
        if name in ("TruncToInt", "FloorToInt"):
            return self._scaled(expression.args[0])
        parts = [part for x in expression.args if (part := self.polynomial(x)) is not None]
        if not parts or len(parts) < len(expression.args):
            return None
        if name in _DIVISIONS and sizes.nonnegative(parts[1] - 1):
            return _DIVISIONS[name](*parts)
        if name in ("Pow", "PowByNatural") and isinstance(parts[1], int) and parts[1] >= 0:
            return sizes.product([parts[0]] * parts[1])
        return _ON_SIZES[name](*parts) if name in _ON_SIZES else None

    def _scaled(self, expression: Expression) -> Size | None:
        """A size times a float with few bits, such as 2.0 or 0.5, rounded down."""
        scale, rest = expression.as_coeff_Mul()
        numerator, denominator = float(scale).as_integer_ratio()
        size = self.polynomial(rest.args[0]) if type(rest).__name__ == "ToFloat" else None
        if size is None or denominator > 64 or not sizes.nonnegative(size * numerator):
            return None
        return size * numerator // denominator

    def node(self, expression: Expression) -> Node:
        if isinstance(known := self.values.get(expression), Node):
            return known
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return ops.constant(bool(expression), BOOL)
        if (size := self.polynomial(expression)) is not None:
            return ops.size_value(size)
        if expression.is_Number:
            return ops.constant(float(expression), FLOAT64)
        name = type(expression).__name__
        if name == "Piecewise":
            *choices, (result, _) = [tuple(map(self.node, pair)) for pair in expression.args]
            for value, condition in reversed(choices):
                result = ops.where(condition, value, result)
            return result
        if name not in _INTRINSICS:
            raise UnsupportedError(f"the symbolic number {expression} is not supported.")
        intrinsic, operands = _INTRINSICS[name], [self.node(x) for x in expression.args]
        floats = intrinsic in _ON_FLOATS or name in ("ToFloat", "FloatPow", "Pow")
        if floats or any(x.dtype == FLOAT64 for x in operands):
            operands = [ops.cast(x, FLOAT64) for x in operands]
        apply = partial(ops.apply, intrinsic)
        return reduce(apply, operands) if len(operands) > 1 else apply(*operands)
