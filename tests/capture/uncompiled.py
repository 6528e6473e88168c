"""A program that the graph's interpreter runs, for long tests of the tracer alone."""

from dataclasses import dataclass

import numpy as np

from canela.graph import verifier
from canela.graph.interpreter import interpret
from canela.plan.steps import Plan
from canela.types import sizes


@dataclass
class Interpreted:
    graph: object
    plan: Plan

    def entry(self, *arguments):
        return tuple(interpret(self.graph, arguments)) if fits(self.graph, arguments) else None


def interpreted_program(graph, *_):
    verifier.verify(graph)
    return Interpreted(graph, Plan((), (), (), (), ()))


def fits(graph, arguments):
    """What a compiled program's entry checks."""
    wanted = []
    for node, array in zip(graph.inputs, map(np.asarray, arguments), strict=True):
        if (array.dtype, array.ndim) != (node.dtype, node.ndim):
            return False
        strides = node.op.strides or sizes.contiguous_strides(node.shape)
        wanted += zip(node.shape, array.shape, strict=True)
        triples = zip(strides, array.strides, array.shape, strict=True)
        wanted += [(want, have // array.itemsize) for want, have, size in triples if size > 1]
        wanted += [(node.op.symbol, int(array))] if node.op.symbol is not None else []
    symbols = {size: value for size, value in wanted if isinstance(size, sizes.Symbol)}
    return (
        all(sizes.substitute(size, symbols) == value for size, value in wanted)
        and all(x.low is None or x.low <= value for x, value in symbols.items())
        and all(x.high is None or value <= x.high for x, value in symbols.items())
        and all(sizes.substitute(guard, symbols) >= 0 for guard in graph.guards)
    )
