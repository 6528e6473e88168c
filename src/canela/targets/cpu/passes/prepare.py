"""The graph as the CPU's schedules want it."""

from collections import defaultdict
from functools import partial

from canela.errors import Location
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, rewrite
from canela.lowering.convolution import convolve
from canela.targets.cpu.machine import Machine
from canela.targets.cpu.passes import winograd
from canela.targets.cpu.passes.products import contract, product
from canela.targets.cpu.passes.reductions import Reducer
from canela.targets.cpu.passes.tables import tabulate
from canela.targets.cpu.passes.triangular import cholesky, substitute
from canela.types.sizes import Shape

_MOST_STEADY_SHAPES = 6


def prepare(graph: Graph, machine: Machine) -> Graph:
    graph = tabulate(graph)
    shapes: defaultdict[Location | None, set[Shape]] = defaultdict(set)
    for node in all_nodes(graph):
        if isinstance(node.op, op.Reduce | op.Contract | op.Convolve | op.Cholesky | op.Substitute):
            shapes[node.location].add(node.operands[0].shape)

    def rule(node: Node, operands: list[Node]) -> Node | None:
        looped = node.location is not None and node.location.line > 0
        reducer = Reducer(machine, not looped or len(shapes[node.location]) <= _MOST_STEADY_SHAPES)
        match node.op:
            case op.Reduce(kind, axes):
                return reducer.reduce(kind, operands[0], axes)
            case op.Contract():
                return contract(reducer, *operands)
            case op.Cholesky():
                return cholesky(machine, *operands)
            case op.Substitute():
                return substitute(machine, *operands)
            case op.Convolve():
                x, w = operands
                if fast := winograd.convolve(machine, node.op, x, w, node.shape):
                    return fast
                multiply = partial(product, reducer)
                return convolve(node.op, x, w, node.shape, reducer.reduce, multiply)
        return None

    return rewrite(graph, rule) if shapes else graph
