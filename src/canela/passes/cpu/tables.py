"""Replaces costly work on bytes, such as an image's gamma curve, by a table of its 256 results."""

from canela.fusion.materialise import own_cost
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import rewrite
from canela.types import dtypes
from canela.types.sizes import estimate

_LEAST_COST = 32
"""About what looking up a vector's elements one by one costs."""
_LEAST_ELEMENTS = 1 << 13


def _is_uniform(node: Node) -> bool:
    return isinstance(node.op, op.View) and node.operands[0].size == 1


def _worthwhile(graph: Graph) -> dict[Node, Node]:
    """The nodes that are worth a table, each with the bytes of which it is a function."""
    origins: dict[Node, Node] = {}
    costs: dict[Node, int] = {}
    wanted = set(graph.outputs)
    for node in graph.nodes:
        moving = [x for x in node.operands if not _is_uniform(x)]
        sources = {origins.get(x, x) for x in moving}
        if isinstance(node.op, op.Map | op.Cast) and len(sources) == 1:
            (source,) = sources
            if (
                source.dtype in (dtypes.UINT8, dtypes.INT8)
                and estimate(node.size) >= _LEAST_ELEMENTS
            ):
                origins[node] = source
                costs[node] = own_cost(node) + max(costs.get(x, 0) for x in moving)
                continue
        wanted.update(node.operands)
    return {
        node: origins[node] for node in origins if node in wanted and costs[node] >= _LEAST_COST
    }


def tabulate(graph: Graph) -> Graph:
    sources = _worthwhile(graph)
    rebuilt: dict[Node, Node] = {}

    def rule(node: Node, operands: list[Node]) -> Node | None:
        rebuilt.update(zip(node.operands, operands, strict=True))
        return _look_up(node, sources[node], rebuilt) if node in sources else None

    return rewrite(graph, rule) if sources else graph


def _look_up(node: Node, source: Node, rebuilt: dict[Node, Node]) -> Node:
    done = {source: ops.cast(ops.iota((256,), 0), source.dtype)}
    pending = [node]
    while pending:
        last = pending[-1]
        if last in done:
            pending.pop()
        elif _is_uniform(last):
            done[last] = ops.broadcast_to(ops.reshape(rebuilt[last.operands[0]], ()), (256,))
        elif missing := [x for x in last.operands if x not in done]:
            pending += missing
        else:
            done[last] = emit(last.op, [done[x] for x in last.operands], (256,), last.dtype)
    position = ops.cast(ops.bitcast(rebuilt[source], dtypes.UINT8), dtypes.INT64)
    return ops.gather(done[node], [position])
