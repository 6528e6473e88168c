"""Branches, loops and external calls: the nodes with several results.

The functions given here may use any node of the enclosing graph.
"""

from collections.abc import Callable, Sequence

from canela.graph.builder import Builder, current, emit
from canela.graph.nodes import Cond, Extern, Graph, Node, Result, While, has_effect
from canela.graph.ops.checks import require_same
from canela.graph.ops.sources import parameter
from canela.graph.ops.views import view
from canela.types.dtypes import BOOL, DType
from canela.types.sizes import Shape, axes

_Part = Callable[..., Sequence[Node]]


def _subgraphs(parts: Sequence[_Part], state: Sequence[Node]) -> tuple[list[Graph], list[Node]]:
    """A graph for each part, all with the same inputs: the state, then what any part captured."""
    outer = current()
    traced = []
    for part in parts:
        with Builder(parent=outer) as inner:
            arguments = [parameter("state", x.shape, x.dtype) for x in state]
            traced.append((inner, arguments, [inner.localise(x) for x in part(*arguments)]))
    captured = list(dict.fromkeys(node for inner, _, _ in traced for node in inner.captures))
    graphs = [
        inner.finish(outputs, [*arguments, *map(inner.localise, captured)])
        for inner, arguments, outputs in traced
    ]
    if any(has_effect(node) for graph in graphs for node in graph.nodes):
        outer.before_check()
    return graphs, captured


def _fit(values: Sequence[Node], models: Sequence[Node], what: str) -> list[Node]:
    found, wanted = ([f"{x.dtype}[{x.ndim}-d]" for x in nodes] for nodes in (values, models))
    if found != wanted:
        raise TypeError(f"{what} must agree in number, type and rank: {wanted} against {found}")
    for value, model in zip(values, models, strict=True):
        for have, want in zip(value.shape, model.shape, strict=True):
            require_same(want, have, f"{what} must agree in shape: a size of {{}} against {{}}")
    return [
        view(x, model.shape, axes(model.shape)) for x, model in zip(values, models, strict=True)
    ]


def _results(node: Node, types: Sequence[tuple[Shape, DType]]) -> list[Node]:
    return [emit(Result(k), (node,), shape, dtype) for k, (shape, dtype) in enumerate(types)]


def cond(predicate: Node, then: _Part, otherwise: _Part) -> list[Node]:
    """The results of one branch, chosen by a 0-d bool. The branches take no arguments."""
    first: list[Node] = []

    def traced_first() -> list[Node]:
        first.extend(then())
        return first

    graphs, captured = _subgraphs(
        [traced_first, lambda: _fit(otherwise(), first, "the results of both branches")], ()
    )
    node = emit(Cond(*graphs), (predicate, *captured), (), BOOL)
    return _results(node, [(x.shape, x.dtype) for x in first])


def while_loop(condition: Callable[..., Node], body: _Part, state: Sequence[Node]) -> list[Node]:
    """`while condition(*state): state = body(*state)`."""
    graphs, captured = _subgraphs(
        [
            lambda *inner: [condition(*inner)],
            lambda *inner: _fit(body(*inner), state, "a loop's state and its body's results"),
        ],
        state,
    )
    node = emit(While(*graphs), (*state, *captured), (), BOOL)
    return _results(node, [(x.shape, x.dtype) for x in state])


def extern(op: Extern, operands: Sequence[Node]) -> list[Node]:
    return _results(emit(op, operands, (), BOOL), op.results)
