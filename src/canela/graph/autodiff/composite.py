"""Applies the rule that a composite function was given in `graph/library/derivatives.py`."""

from functools import partial

from canela.graph import ops
from canela.graph.autodiff.elementwise import add_slopes
from canela.graph.autodiff.sweep import Sweep
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Derived, Node


def derived(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Derived)
    rule, batch = node.op.rule, node.op.batch
    sources, arguments = node.operands[1:], sweep.operands(node)[1:]
    if batch is None:
        slopes = rule(*map(widen, [sweep.values[node], *arguments]))
        add_slopes(sweep, node, cotangent, sources, slopes)
        return
    items = sweep.selection(node).any_along(range(batch, node.ndim))
    for source, gradient in zip(sources, rule(cotangent, *arguments), strict=True):
        selection = items.moved(partial(_with_rank, batch, source.ndim))
        sweep.add(source, selection.kept(ops.cast(gradient, source.dtype)), selection)


def _with_rank(batch: int, rank: int, mask: Node) -> Node:
    return ops.reshape(mask, mask.shape[:batch] + (1,) * (rank - batch))
