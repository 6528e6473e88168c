"""Reads a padded or rolled array where its elements lie, rather than from a copy.

A concatenation of one large part and thin borders becomes a view whose index bends at the borders.
Away from them the index is plain again, which a schedule can prove and use.
"""

from collections import defaultdict
from collections.abc import Sequence

from canela.fusion.bends import THICKEST
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, rewrite
from canela.types import dtypes, sizes
from canela.types.sizes import Shape, Size, axes, estimate

_MOST_NESTED = 3
"""Each border within another multiplies the terms of an index."""
_INLINE = (op.Map, op.Cast, op.View, op.Concat)


def _fills(part: Node) -> bool:
    return isinstance(part.op, op.View) and part.operands[0].size == 1


def _source(part: Node) -> tuple[Node, Shape]:
    if isinstance(part.op, op.View):
        return part.operands[0], part.op.index
    return part, axes(part.shape)


def _is_bordered(parts: Sequence[Node], axis: int) -> bool:
    *borders, main = sorted((part.shape[axis] for part in parts), key=estimate)
    real = [_source(part)[0] for part in parts if not _fills(part)]
    return (
        len(parts) <= 3
        and all(isinstance(width, int) for width in borders)
        and max(map(estimate, borders)) <= min(THICKEST, estimate(main) // 8)
        and len(set(real)) == 1
        and len(real) in (1, len(parts))
    )


def _as_view(parts: Sequence[Node], axis: int, shape: Shape) -> Node:
    own = axes(shape)
    start: Size = 0
    index: Shape = ()
    previous: Shape = ()
    fills: list[tuple[Size, Node]] = []
    for part in parts:
        stop = start + part.shape[axis]
        reached = sizes.minimum(sizes.maximum(own[axis] - start + 1, 0), 1)
        if _fills(part):
            passed = sizes.minimum(sizes.maximum(own[axis] - stop + 1, 0), 1)
            fills.append((reached - passed, part.operands[0]))
        else:
            position = own[axis] - start
            if any(map(_fills, parts)):
                position = sizes.minimum(sizes.maximum(position, 0), part.shape[axis] - 1)
            source, inner = _source(part)
            here = sizes.index_at(inner, part.shape, (*own[:axis], position, *own[axis + 1 :]))
            steps = zip(index, here, previous, strict=False)
            index, previous = tuple(i + reached * (a - b) for i, a, b in steps) or here, here
        start = stop
    result = ops.view(source, shape, index)
    for inside, value in fills:
        fill = ops.view(value, shape, (0,) * value.ndim)
        result = ops.where(ops.cast(ops.formula(shape, inside), dtypes.BOOL), fill, result)
    return result


def read_through(graph: Graph) -> Graph:
    """Leaves alone what a reduction or product reads, as their loops cannot be cut at a border."""
    swept: set[Node] = set()
    for node in reversed(nodes := list(all_nodes(graph))):
        if not isinstance(node.op, (*_INLINE, op.Update, op.Write)) or (
            node in swept and isinstance(node.op, _INLINE)
        ):
            swept.update(node.operands)
    nesting: defaultdict[Node, int] = defaultdict(int)

    def rule(node: Node, operands: list[Node]) -> Node | None:
        below = max((nesting[x] for x in node.operands), default=0)
        if not isinstance(node.op, op.Concat):
            nesting[node] = below if isinstance(node.op, _INLINE) else 0
        elif node in chosen and below < _MOST_NESTED and _is_bordered(operands, node.op.axis):
            nesting[node] = below + 1
            return _as_view(operands, node.op.axis, node.shape)
        return None

    chosen = {
        node
        for node in nodes
        if isinstance(node.op, op.Concat) and node not in swept and 0 not in node.shape
    }
    return rewrite(graph, rule) if chosen else graph
