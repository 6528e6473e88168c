"""Finds the nodes that a backward pass has to visit, and those whose selection it must follow."""

from collections.abc import Iterable, Set

from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.types import dtypes

_MOVES = (op.Input, op.Cast, op.View, op.Update, op.Concat, op.Gather, op.Sort)
_SUMS = ("add", "subtract", "negative")


def active_nodes(graph: Graph, chosen: Iterable[int]) -> set[Node]:
    """Those whose float values depend on the chosen inputs."""
    active = {graph.inputs[k] for k in chosen if 0 not in graph.inputs[k].shape}
    for node in graph.nodes:
        several = isinstance(node.op, op.Cond | op.Loop | op.Extern)
        varies = several or (dtypes.is_float(node.dtype) and 0 not in node.shape)
        sources = node.operands[1:] if isinstance(node.op, op.Derived) else node.operands
        if varies and not active.isdisjoint(sources):
            active.add(node)
    return active


def guarded_nodes(graph: Graph, active: Set[Node], inputs: Set[Node] = frozenset()) -> set[Node]:
    """The active nodes at or after one that does more than move and add, or one of `inputs`."""
    guarded = set(inputs)
    for node in graph.nodes:
        is_sum = isinstance(node.op, op.Map) and node.op.intrinsic.name in _SUMS
        is_plain = is_sum or isinstance(node.op, _MOVES)
        if node in active and not (is_plain and guarded.isdisjoint(node.operands)):
            guarded.add(node)
    return guarded
