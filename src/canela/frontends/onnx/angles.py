"""Reads `Atan(y / x)` as part of `atan2(y, x)`, if the model also asks whether `x` is negative.

ONNX has no `atan2`, so exporters spell it that way. The quotient is NaN at the origin, and has the
wrong sign where `x` is -0. Rounding noise hides both from a runtime whose transforms are inexact.
"""

import math
from dataclasses import replace

from canela.frontends.onnx.description import Description
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, copy, rewrite

_TESTED = {"less": 0, "greater_equal": 0, "greater": 1, "less_equal": 1}
"""Which operand is `x`, in each comparison that puts both zeros with the positive numbers."""
_SELECTING = ("Gather", "Slice", "Split", "Squeeze", "Reshape", "Transpose", "Identity")


def turn_real_bins_up(model: Description) -> Description:
    """Gives a transform's real bins the angle pi where they are negative, as `atan2` does.

    PyTorch's spelling asks `y > 0`, and so gives -pi for an imaginary part that is exactly 0. A
    model that was trained on such angles sounds right elsewhere only thanks to rounding noise.
    """
    spectra: set[str] = set()
    numerators: dict[str, str] = {}
    imaginary: set[str] = set()
    for step in model.body.steps:
        first, name = (*step.inputs, "")[0], step.qualified
        if name in ("DFT", "STFT") or (name in _SELECTING and first in spectra):
            spectra.update(step.outputs)
        elif name == "Div" and first in spectra:
            numerators |= dict.fromkeys(step.outputs, first)
        elif name == "Atan" and first in numerators:
            imaginary.add(numerators[first])
    steps = tuple(
        replace(step, operator="GreaterOrEqual")
        if step.qualified == "Greater" and not imaginary.isdisjoint(step.inputs[:1])
        else step
        for step in model.body.steps
    )
    return replace(model, body=replace(model.body, steps=steps))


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
