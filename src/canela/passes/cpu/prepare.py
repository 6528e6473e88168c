"""The graph as the CPU's schedules want it."""

from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, rewrite
from canela.hardware.machine import Machine
from canela.passes.borders import read_through
from canela.passes.convolution import convolve
from canela.passes.cpu import sorting, winograd
from canela.passes.cpu.reductions import Reducer
from canela.passes.cpu.tables import tabulate
from canela.passes.cpu.tiles import CpuMultiplier
from canela.passes.steadiness import SUMMING, unsteady_places
from canela.passes.triangular import cholesky, substitute


def prepare(graph: Graph, machine: Machine) -> Graph:
    graph = read_through(tabulate(graph))
    unsteady = unsteady_places(graph)
    by_blocks = CpuMultiplier(Reducer(machine, steady=False)).contract

    def rule(node: Node, operands: list[Node]) -> Node | None:
        reducer = Reducer(machine, node.location not in unsteady)
        match node.op:
            case op.Reduce(kind, axes):
                return reducer.reduce(kind, operands[0], axes)
            case op.Contract():
                return CpuMultiplier(reducer).contract(*operands)
            case op.Sort(positions) if sorting.is_short(*operands):
                return sorting.unrolled(operands[0], positions)
            case op.Cholesky():
                return cholesky(by_blocks, *operands)
            case op.Substitute():
                return substitute(by_blocks, *operands)
            case op.Convolve():
                x, w = operands
                if fast := winograd.convolve(reducer, node.op, x, w, node.shape):
                    return fast
                multiply = CpuMultiplier(reducer).product
                return convolve(node.op, x, w, node.shape, reducer.reduce, multiply)
        return None

    needed = any(isinstance(node.op, (*SUMMING, op.Sort)) for node in all_nodes(graph))
    return rewrite(graph, rule) if needed else graph
