"""Finds the reductions and products that a Python loop repeats at many sizes.

Those should share one kernel, so a target does not tailor them to their sizes.
"""

from collections import defaultdict

from canela.errors import Location
from canela.graph import nodes as op
from canela.graph.nodes import Graph
from canela.graph.rewrite import all_nodes
from canela.types.sizes import Shape

SUMMING = (op.Reduce, op.Contract, op.Convolve, op.Cholesky, op.Substitute)
_MOST_STEADY_SHAPES = 6


def unsteady_places(graph: Graph) -> set[Location]:
    shapes: defaultdict[Location, set[Shape]] = defaultdict(set)
    for node in all_nodes(graph):
        if isinstance(node.op, SUMMING) and node.location and node.location.line > 0:
            shapes[node.location].add(node.operands[0].shape)
    return {place for place, seen in shapes.items() if len(seen) > _MOST_STEADY_SHAPES}
