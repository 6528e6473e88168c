"""Finds the nodes whose value or derivative can be infinite though all inputs are finite.

A rectifier or a max-pool passes NaN on. So what it leaves out can do harm only if something before
it is singular. Where nothing is, as in most networks, its mask need not follow the cotangent
through matrix products, which would cost a pass over their operands.
"""

from collections.abc import Mapping, Set
from enum import IntEnum

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Graph, Node
from canela.types import dtypes

_ENTIRE = frozenset({
    "add", "subtract", "multiply", "fma", "negative", "positive", "absolute", "sign", "square",
    "maximum", "minimum", "fmax", "fmin", "where", "floor", "ceil", "trunc", "rint",
    "exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "sigmoid", "erf", "erfc",
    "arctan", "arcsinh", "logaddexp", "logaddexp2",
})  # fmt: skip
_POLE_AT_ZERO = {"divide": 1} | dict.fromkeys(
    ["reciprocal", "sqrt", "rsqrt", "cbrt", "log", "log2", "log10", "log1p", "power"], 0
)
"""Each is regular while the operand at this position is positive."""


class _Sign(IntEnum):
    ANY = 0
    NONNEGATIVE = 1
    POSITIVE = 2


def _sign(node: Node, signs: Mapping[Node, _Sign]) -> _Sign:
    found = [signs[x] for x in node.operands]
    match node.op:
        case op.Constant() if node.size == 1 and dtypes.is_float(node.dtype):
            value = ops.uniform_value(node)
            return _Sign(int(value >= 0) + int(value > 0))
        case op.View() | op.Cast() | op.Reduce(kind="add" | "maximum" | "minimum"):
            return found[0]
        case op.Map(intrinsic):
            return _sign_of_call(intrinsic.name, node, found)
    return _Sign.ANY


def _sign_of_call(name: str, node: Node, found: list[_Sign]) -> _Sign:
    match name:
        case "exp" | "sigmoid" | "cosh":
            return _Sign.POSITIVE
        case "square" | "absolute" | "multiply" if len(set(node.operands)) == 1:
            return max(found[0], _Sign.NONNEGATIVE)
        case "divide" if _is_count(node.operands[1]):
            return found[0]
        case "multiply" | "divide" | "reciprocal" | "sqrt" | "rsqrt":
            return min(found)
        case "add" if min(found):
            return max(found)
        case "maximum":
            return max(found)
    return _Sign.ANY


def _is_count(node: Node) -> bool:
    """A number that comes from sizes and constants alone."""
    while isinstance(node.op, op.View | op.Cast):
        node = node.operands[0]
    return node.size == 1 and not node.operands and not isinstance(node.op, op.Input)


def _is_regular(node: Node, signs: Mapping[Node, _Sign]) -> bool:
    if not isinstance(node.op, op.Map):
        return not isinstance(node.op, op.Derived | op.Cholesky | op.Substitute | op.Result)
    name = node.op.intrinsic.name
    if name not in _POLE_AT_ZERO:
        return name in _ENTIRE
    if name == "power" and (ops.uniform_value(node.operands[1]) or 0) >= 2:
        return True
    operand = node.operands[_POLE_AT_ZERO[name]]
    return signs[operand] == _Sign.POSITIVE or _is_count(operand)


def singular_nodes(graph: Graph, inputs: Set[Node]) -> set[Node]:
    """Those at or after a pole, or after one of these inputs."""
    signs: dict[Node, _Sign] = {}
    singular = set(inputs)
    for node in graph.nodes:
        signs[node] = _sign(node, signs)
        if dtypes.is_float(node.dtype) and not (
            singular.isdisjoint(node.operands) and _is_regular(node, signs)
        ):
            singular.add(node)
    return singular
