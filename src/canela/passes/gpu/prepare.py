"""The graph as the GPU's schedules want it."""

from functools import partial

from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import rewrite
from canela.hardware.architecture import Architecture
from canela.passes.convolution import convolve
from canela.passes.gpu import scans, sorting
from canela.passes.gpu.products import contract, product
from canela.passes.gpu.reductions import Reducer
from canela.passes.steadiness import unsteady_places
from canela.passes.triangular import cholesky, substitute


def prepare(graph: Graph, architecture: Architecture) -> Graph:
    unsteady = unsteady_places(graph)
    by_blocks = partial(contract, Reducer(architecture, steady=False))

    def rule(node: Node, operands: list[Node]) -> Node | None:
        reducer = Reducer(architecture, node.location not in unsteady)
        match node.op:
            case op.Reduce(kind, axes):
                return reducer.reduce(kind, operands[0], axes)
            case op.Scan(combine, axis):
                return scans.scan(architecture, combine, operands[0], axis)
            case op.Nonzero():
                return scans.nonzero(architecture, operands[0], node.size)
            case op.Sort(positions):
                return sorting.sort(operands[0], positions)
            case op.Scatter():
                return sorting.scatter(architecture, node, operands)
            case op.Contract():
                return contract(reducer, *operands)
            case op.Convolve():
                x, w = operands
                multiply = partial(product, reducer)
                return convolve(node.op, x, w, node.shape, reducer.reduce, multiply)
            case op.Cholesky():
                return cholesky(by_blocks, *operands)
            case op.Substitute():
                return substitute(by_blocks, *operands)
        return None

    return rewrite(graph, rule)
