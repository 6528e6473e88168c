"""Applies the rule that a composite function was given in `graph/library/derivatives.py`."""

from functools import partial

from canela.graph import ops
from canela.graph.autodiff.elementwise import add_slopes
from canela.graph.autodiff.selection import Selection
from canela.graph.autodiff.sweep import Sweep
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Derived, Node


def derived(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Derived)
    rule, shared = node.op.rule, node.op.shared
    sources, arguments = node.operands[1:], sweep.operands(node)[1:]
    if shared is None:
        slopes = rule(*map(widen, [sweep.values[node], *arguments]))
        add_slopes(sweep, node, cotangent, sources, slopes)
        return
    selections = [
        sweep.selection(node)
        .any_along([k for k in range(node.ndim) if k not in axes])
        .moved(partial(_with_rank, source.ndim))
        for source, axes in zip(sources, shared, strict=True)
    ]
    gradients = rule(cotangent, *map(Selection.kept, selections, arguments))
    for source, gradient, selection in zip(sources, gradients, selections, strict=True):
        if source in sweep.active:
            sweep.add(source, selection.kept(ops.cast(gradient, source.dtype)), selection)


def _with_rank(rank: int, mask: Node) -> Node:
    return ops.reshape(mask, (*mask.shape, *(1,) * rank)[:rank])
