"""The values, while compiling, of nodes that depend on no input.

A symbol that a node mentions stands in the way, unless the question is *specialising*: then it gets
its value in the call at hand, to which the graph is tied.
"""

from typing import Any

import numpy as np

from canela.graph import builder, interpreter
from canela.graph import nodes as op
from canela.graph.builder import Builder
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import Array
from canela.types.sizes import Shape, Symbol

OPAQUE = (op.Input, op.Result, op.Cond, op.Loop, op.Extern)


def uncaptured(node: Node) -> Node:
    """For an input of a branch or loop body, the outer node that it carries; else the node."""
    scope: Builder | None = builder.current() if isinstance(node.op, op.Input) else None
    while scope is not None and isinstance(node.op, op.Input):
        node = next((outer for outer, inner in scope.captures.items() if inner is node), node)
        scope = scope.parent
    return node


def free_symbols(node: Node) -> frozenset[Symbol]:
    """Those that the interpreter needs values for."""
    mentioned: Shape = ()
    own = node.shape
    match node.op:
        case op.Iota(formula):
            mentioned = (formula,)
        case op.View(index):
            mentioned = index
        case op.Update(index):
            mentioned, own = index, node.operands[1].shape
        case op.Convolve(padding=padding):
            mentioned = tuple(size for pair in padding for size in pair)
    in_formulas = sizes.symbols_of(*mentioned) - sizes.symbols_of(*sizes.axes(own))
    return in_formulas | sizes.symbols_of(*node.shape)


class Evaluator:
    """Remembers each answer, so that all the questions about a graph take linear time."""

    def __init__(self) -> None:
        self.values: dict[Node, Any] = {}
        self.bound: dict[Symbol, Node] = {}
        """The node from which each size that depends on data was read."""
        self._symbols: dict[Symbol, int] = {}
        self._unknown: dict[bool, set[Node]] = {False: set(), True: set()}

    def needs(self, node: Node, specialising: bool) -> list[Node] | None:
        """The nodes to evaluate first, or None if the value is not to be had."""
        if (outer := uncaptured(node)) is not node:
            return [outer]
        if isinstance(node.op, OPAQUE):
            return None
        needs = list(node.operands)
        for symbol in free_symbols(node):
            if symbol in self.bound:
                needs.append(self.bound[symbol])
            elif not specialising or builder.hint(symbol) is None:
                return None
        return needs

    def compute(self, node: Node, operands: list[Any]) -> Any:
        for symbol in free_symbols(node) - self._symbols.keys():
            source = self.bound.get(symbol)
            found = builder.specialise(symbol) if source is None else int(self.values[source])
            self._symbols[symbol] = found
        if isinstance(node.op, op.View) and (view := _strided(node, operands[0])) is not None:
            return view
        with np.errstate(all="ignore"):
            return interpreter.evaluate(node, operands, self._symbols)

    def schedule(self, root: Node, specialising: bool) -> list[Node] | None:
        """The nodes that are still to be computed for `root`, or None if some cannot be."""
        unknown, ready = self._unknown[specialising], dict[Node, None]()
        path, pending = [root], dict[Node, list[Node]]()
        while path and root not in self.values:
            node = path[-1]
            if node not in pending:
                if node in unknown or (needs := self.needs(node, specialising)) is None:
                    unknown.update(path)
                    return None
                pending[node] = needs
            if not pending[node]:
                ready[path.pop()] = None
            elif (need := pending[node].pop()) not in ready and need not in self.values:
                path.append(need)
        return list(ready)

    def value(self, root: Node, specialising: bool = False) -> Any:
        """The array, or None. Nothing is specialised unless the value can be had."""
        if (nodes := self.schedule(root, specialising)) is None:
            return None
        for node in nodes:
            if (outer := uncaptured(node)) is not node:
                self.values[node] = self.values[outer]
            else:
                operands = [self.values.get(operand) for operand in node.operands]
                self.values[node] = self.compute(node, operands)
        return self.values[root]


def _strided(node: Node, x: Array) -> Array | None:
    """A view without a copy, if its index is affine: a transposed weight stays in its file."""
    assert isinstance(node.op, op.View)
    if x.size <= 1 or node.size == 0 or x.dtype == object or free_symbols(node):
        return None
    x = np.ascontiguousarray(x).reshape(x.shape)
    offset = sizes.dot(node.op.index, sizes.contiguous_strides(x.shape))
    steps = [
        sizes.coefficient(offset, axis) if isinstance(axis, sizes.Symbol) else 0
        for axis in sizes.axes(node.shape)
    ]
    (start,) = sizes.index_at((offset,), node.shape, (0,) * node.ndim)
    strides = [step * x.itemsize for step in steps if isinstance(step, int)]
    if len(strides) < node.ndim or not isinstance(start, int):
        return None
    shape = [size for size in node.shape if isinstance(size, int)]
    return np.ndarray(shape, x.dtype, x.reshape(-1).view(np.uint8), start * x.itemsize, strides)
