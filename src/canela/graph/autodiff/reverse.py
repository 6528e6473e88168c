"""The backward pass: visits a graph from its outputs, and applies each primitive's rule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.autodiff import elementwise, linear, movement, reductions
from canela.graph.autodiff.sweep import Sweep, no_derivative
from canela.graph.builder import Builder, current
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import replay
from canela.types import dtypes

Pullback: TypeAlias = Callable[[Sequence[Node | None]], list[Node]]
"""A cotangent for each output, or None for zero, to one for each chosen input."""

_RULES: dict[type, Callable[[Sweep, Node, Node], None]] = {
    op.Map: elementwise.intrinsic,
    op.Cast: elementwise.cast,
    op.View: movement.view,
    op.Update: movement.update,
    op.Concat: movement.concat,
    op.Gather: movement.gather,
    op.Scatter: movement.scatter,
    op.Sort: movement.sort,
    op.Reduce: reductions.reduce,
    op.Scan: reductions.scan,
    op.Contract: linear.contract,
    op.Convolve: linear.convolve,
    op.Cholesky: linear.cholesky,
    op.Substitute: linear.substitute,
}


def linearise(
    graph: Graph, arguments: Sequence[Node], chosen: Sequence[int], again: bool = False
) -> tuple[list[Node], Pullback]:
    """Apply `graph` in the current builder: its outputs, and the pullback to the chosen inputs.

    `again` says that it has run on these arguments before, so that its checks need not repeat.
    """
    skipped = {node: node for node in graph.nodes if again and isinstance(node.op, op.Check)}
    with _location_kept():
        values = replay(graph, skipped | dict(zip(graph.inputs, arguments, strict=True)))
    return [values[node] for node in graph.outputs], partial(_pull_back, graph, values, chosen)


def gradients(function: Callable[..., Node], arguments: Sequence[Node], given: Node) -> list[Node]:
    """The cotangent of each argument, given that of the result. Other nodes count as constant."""
    with Builder(parent=current()) as inner:
        result = function(*(ops.parameter("x", x.shape, x.dtype) for x in arguments))
        graph = inner.finish([result])
    chosen = range(len(arguments))
    _, pullback = linearise(graph, [*arguments, *inner.captures], chosen, again=True)
    return pullback([ops.reshape(ops.cast(given, result.dtype), result.shape)])


@contextmanager
def _location_kept() -> Iterator[None]:
    location = current().location
    try:
        yield
    finally:
        current().location = location


def _active(graph: Graph, chosen: Sequence[int]) -> set[Node]:
    active = {graph.inputs[k] for k in chosen if 0 not in graph.inputs[k].shape}
    for node in graph.nodes:
        several = isinstance(node.op, op.Cond | op.While | op.Extern)
        varies = several or (dtypes.is_float(node.dtype) and 0 not in node.shape)
        if varies and not active.isdisjoint(node.operands):
            active.add(node)
    return active


def _pull_back(
    graph: Graph,
    values: Mapping[Node, Node],
    chosen: Sequence[int],
    cotangents: Sequence[Node | None],
) -> list[Node]:
    sweep = Sweep(values, _active(graph, chosen))
    for output, given in zip(graph.outputs, cotangents, strict=True):
        if given is not None:
            sweep.add(output, given)
    results: dict[Node, dict[int, Node]] = {}
    with _location_kept():
        for node in reversed(graph.nodes):
            current().location = node.location
            if node in results:
                _several_results(sweep, node, results[node])
            elif node not in sweep.cotangents or isinstance(node.op, op.Input):
                continue
            elif isinstance(node.op, op.Result):
                results.setdefault(node.operands[0], {})[node.op.position] = sweep.total(node)
            else:
                _RULES[type(node.op)](sweep, node, sweep.total(node))
    return [sweep.total(graph.inputs[k]) for k in chosen]


def _several_results(sweep: Sweep, node: Node, cotangents: Mapping[int, Node]) -> None:
    match node.op:
        case op.Cond(then, otherwise):
            _cond(sweep, node, (then, otherwise), cotangents)
        case op.Extern(name):
            cure = "Register it as a scalar function with a derivative, or write it in NumPy."
            raise no_derivative(f"the external function {name}", cure, node)
        case _:
            cure = "Write a Python loop with a fixed count, and np.where to stop early."
            raise no_derivative("canela.while_loop", cure, node)


def _cond(
    sweep: Sweep, node: Node, branches: Sequence[Graph], cotangents: Mapping[int, Node]
) -> None:
    """The taken branch runs again, so that the other can leak no NaN and nothing is stored."""
    predicate, *arguments = sweep.operands(node)
    chosen = [k for k, operand in enumerate(node.operands[1:]) if operand in sweep.active]

    def backward(branch: Graph) -> list[Node]:
        _, pullback = linearise(branch, arguments, chosen, again=True)
        return pullback([cotangents.get(k) for k in range(len(branch.outputs))])

    gradients = ops.cond(predicate, *(partial(backward, branch) for branch in branches))
    for k, gradient in zip(chosen, gradients, strict=True):
        sweep.add(node.operands[1 + k], gradient)
