"""Merges products of one left operand with several constant matrices, such as Q, K and V."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.builder import Builder
from canela.graph.evaluation import Evaluator, free_symbols
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import replay
from canela.types import sizes
from canela.types.dtypes import Array

# Merged weights are a copy, and larger products gain nothing from being one.
_MERGED_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class _Sibling:
    result: Node
    """The product or, if its only use is to have a constant row added, the sum."""
    weights: Node
    bias: Node | None


def merge_sibling_products(graph: Graph, after_each: Callable[[], None]) -> Graph:
    groups = {sibling.result: (left, group) for left, group in _groups(graph) for sibling in group}
    if not groups:
        return graph
    rebuilt: dict[Node, Node] = {}
    merged: dict[Node, Node] = {}

    def merge(node: Node, operands: list[Node]) -> Node | None:
        rebuilt.update(zip(node.operands, operands, strict=True))
        if node in groups and node not in merged:
            left, group = groups[node]
            merged.update(_merged(rebuilt[left], group))
            after_each()
        return merged.get(node)

    with Builder() as builder:
        done = replay(graph, {}, merge)
        result = builder.finish([done[x] for x in graph.outputs], [done[x] for x in graph.inputs])
    return replace(result, guards=graph.guards)


def _groups(graph: Graph) -> list[tuple[Node, list[_Sibling]]]:
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for operand in node.operands:
            users[operand].append(node)
    found: dict[Node, list[_Sibling]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, op.Contract) and (weights := _repeated(node.operands[1], 2)):
            sibling = _Sibling(node, weights, None)
            match users[node]:
                case [Node(op=op.Map(intrinsic)) as total] if intrinsic.name == "add":
                    other = total.operands[total.operands[0] is node]
                    if node not in graph.outputs and (bias := _repeated(other, 1)):
                        sibling = _Sibling(total, weights, bias)
            found[node.operands[0]].append(sibling)
    return [
        (left, group)
        for left, group in found.items()
        if len(group) > 1
        and sizes.nonnegative(
            _MERGED_BYTES - sum((s.weights.size for s in group), 0) * left.dtype.itemsize
        )
    ]


def _repeated(x: Node, rank: int) -> Node | None:
    """The last axes of a constant that is the same all along the others."""
    if isinstance(x.op, op.Constant):
        return x if x.ndim == rank else None
    if not isinstance(x.op, op.View) or not isinstance(x.operands[0].op, op.Constant):
        return None
    if sizes.symbols_of(*x.op.index) & sizes.symbols_of(*sizes.axes(x.shape)[:-rank]):
        return None
    shape = x.shape[-rank:]
    index = sizes.index_at(x.op.index, x.shape, (*(0,) * (x.ndim - rank), *sizes.axes(shape)))
    part = Node(op.View(index), x.operands, shape, x.dtype, None, None)
    return part if not free_symbols(part) else None


def _merged(left: Node, group: Sequence[_Sibling]) -> dict[Node, Node]:
    matrices = [Evaluator().value(sibling.weights) for sibling in group]
    whole = ops.matmul(left, ops.constant(np.concatenate(matrices, 1)))
    if any(sibling.bias for sibling in group):
        rows: list[Array] = [
            Evaluator().value(sibling.bias)
            if sibling.bias
            else np.zeros(matrix.shape[1], matrix.dtype)
            for sibling, matrix in zip(group, matrices, strict=True)
        ]
        whole = whole + ops.constant(np.concatenate(rows))
    parts, start = {}, 0
    for sibling, matrix in zip(group, matrices, strict=True):
        parts[sibling.result] = ops.slice_axis(whole, whole.ndim - 1, start, matrix.shape[1])
        start += matrix.shape[1]
    return parts
