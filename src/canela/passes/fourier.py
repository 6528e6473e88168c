"""Fourier transforms for which a target has no kernel."""

from canela.graph import ops
from canela.graph.builder import Builder
from canela.graph.library.fourier import spelled_out
from canela.graph.nodes import Fourier, Node
from canela.graph.rewrite import Rule, replay


def expanded(primitive: Fourier, x: Node, rule: Rule) -> Node:
    """Spelled out, with the target's `rule` applied to the matrix products in that."""
    with Builder() as builder:
        rows = ops.parameter("rows", x.shape, x.dtype)
        graph = builder.finish([spelled_out(primitive, rows)])
    return replay(graph, {rows: x}, rule)[graph.outputs[0]]
