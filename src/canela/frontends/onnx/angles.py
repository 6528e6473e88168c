"""Reads `Atan(y / x)` as part of `atan2(y, x)`, if the model also asks whether `x` is negative.

ONNX has no `atan2`, so exporters spell it that way. The quotient is NaN at the origin, and has the
wrong sign where `x` is -0. Rounding noise hides both from a runtime whose transforms are inexact.
"""

import math

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, copy, rewrite

_TESTED = {"less": 0, "greater_equal": 0, "greater": 1, "less_equal": 1}
"""Which operand is `x`, in each comparison that puts both zeros with the positive numbers."""


def _name(node: Node) -> str:
    return node.op.intrinsic.name if isinstance(node.op, op.Map) else ""


def _is_or_spreads(node: Node, x: Node) -> bool:
    sources = {n.operands[0] if isinstance(n.op, op.View) else n for n in (node, x)}
    return node is x or (node.shape != x.shape and len(sources) == 1)


def complete_angles(graph: Graph) -> Graph:
    nodes = list(all_nodes(graph))
    tested = [
        node.operands[side]
        for node in nodes
        if (side := _TESTED.get(_name(node))) is not None
        and ops.uniform_value(node.operands[1 - side]) == 0
    ]
    angles = {
        node
        for node in nodes
        if _name(node) == "arctan"
        and _name(node.operands[0]) == "divide"
        and any(_is_or_spreads(node.operands[0].operands[1], x) for x in tested)
    }

    def rule(node: Node, operands: list[Node]) -> Node | None:
        if node not in angles:
            return None
        y, x = operands[0].operands
        upright = ops.apply("sign", y) * (math.pi / 2)
        return ops.where(ops.apply("equal", x, 0), upright, copy(node, operands))

    return rewrite(graph, rule) if angles else graph
