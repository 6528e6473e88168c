"""Computes, while compiling, whatever depends only on constants.

Views stay views, so a transposed weight is still the file's own bytes and a broadcast is never
written out. Nothing is folded into a constant much larger than those it came from.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from canela.frontends.onnx.known import is_closed
from canela.graph import interpreter, ops
from canela.graph import nodes as op
from canela.graph.builder import Builder
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import replay
from canela.types import sizes
from canela.types.dtypes import Array

_FREE_ELEMENTS = 1 << 16
_UNFOLDED = op.Input | op.Extern | op.Cond | op.Loop | op.Result | op.Check | op.Bind | op.Write


def fold_constants(graph: Graph, after_each: Callable[[], None]) -> Graph:
    """`after_each` lets the caller give back the memory of the weights that were just read."""
    stored = _stored_elements(graph)
    wanted = {x for node in graph.nodes if node not in stored for x in node.operands}
    wanted = {_viewed(x) for x in (*wanted, *graph.outputs) if x in stored}
    wanted = {x for x in wanted if not isinstance(x.op, op.Constant | op.Iota)}

    def fold(node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node.op, op.Check) and ops.uniform_value(operands[0]):
            return operands[0]
        if node not in wanted:
            return None
        value = value_of(node)
        if value.size > _FREE_ELEMENTS:
            after_each()
        return ops.constant(value)

    with Builder() as builder:
        done = replay(graph, {}, fold)
        result = builder.finish([done[x] for x in graph.outputs], [done[x] for x in graph.inputs])
    return replace(result, guards=graph.guards)


def value_of(node: Node) -> Array:
    """The value of a node that depends only on constants."""
    values: dict[Node, Array] = {}
    pending = [node]
    while pending:
        top = pending[-1]
        if missing := [x for x in top.operands if x not in values]:
            pending += missing
        elif pending.pop() not in values:
            values[top] = _evaluate(top, [values[x] for x in top.operands])
    return values[node]


def _viewed(node: Node) -> Node:
    return node.operands[0] if isinstance(node.op, op.View) else node


def _stored_elements(graph: Graph) -> dict[Node, int]:
    """The nodes to fold, each with the number of elements that its value takes in memory."""
    stored: dict[Node, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, _UNFOLDED) or any(x not in stored for x in node.operands):
            continue
        count, sources = node.size, sum(stored[x] for x in node.operands)
        if not is_closed(node) or not isinstance(count, int):
            continue
        if isinstance(node.op, op.View):
            stored[node] = min(count, sources)
        elif isinstance(node.op, op.Constant) or count <= max(sources, _FREE_ELEMENTS):
            stored[node] = count
    return stored


def _evaluate(node: Node, operands: list[Array]) -> Array:
    if isinstance(node.op, op.View) and (view := _strided(node, node.op, operands[0])) is not None:
        return view
    with np.errstate(all="ignore"):
        return interpreter.evaluate(node, operands, {})


def _strided(node: Node, view: op.View, x: Array) -> Array | None:
    """The view without a copy, if its index is affine."""
    if x.size == 0 or node.size == 0:
        return None
    x = np.ascontiguousarray(x).reshape(x.shape)
    offset = sizes.dot(view.index, sizes.contiguous_strides(x.shape))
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
