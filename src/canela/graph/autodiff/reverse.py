"""The backward pass: visits a graph from its outputs, and applies each primitive's rule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.autodiff import composite, elementwise, linear, loops, masks, movement, reductions
from canela.graph.autodiff.activity import active_nodes, guarded_nodes
from canela.graph.autodiff.selection import EVERYTHING, Selection, where
from canela.graph.autodiff.singularities import singular_nodes
from canela.graph.autodiff.sweep import Sweep, no_derivative
from canela.graph.builder import Builder, current
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import replay
from canela.types.dtypes import BOOL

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
    op.Fourier: linear.fourier,
    op.Derived: composite.derived,
}


def linearise(
    graph: Graph, arguments: Sequence[Node], chosen: Sequence[int], again: bool = False
) -> tuple[list[Node], Pullback]:
    """Apply `graph` in the current builder: its outputs, and the pullback to the chosen inputs.

    `again` says that it has run on these arguments before, so that its checks need not repeat.
    """
    values = _forward(graph, arguments, again)

    def pull_back(cotangents: Sequence[Node | None]) -> list[Node]:
        active = active_nodes(graph, chosen)
        sweep = Sweep(values, active, guarded_nodes(graph, active), singular_nodes(graph, set()))
        _backward(graph, sweep, [None if x is None else (x, EVERYTHING) for x in cotangents])
        return [sweep.total(graph.inputs[k]) for k in chosen]

    return [values[node] for node in graph.outputs], pull_back


def gradients(function: Callable[..., Node], arguments: Sequence[Node], given: Node) -> list[Node]:
    """The cotangent of each argument, given that of the result. Other nodes count as constant.

    This is for one operator of another framework's backward pass, so no selection is followed.
    """
    with Builder(parent=current()) as inner:
        inner.is_differentiated = True
        result = function(*(ops.parameter("x", x.shape, x.dtype) for x in arguments))
        graph = inner.finish([result])
    values = _forward(graph, [*arguments, *inner.captures], again=True)
    sweep = Sweep(values, active_nodes(graph, range(len(arguments))), set(), set())
    cotangent = ops.reshape(ops.cast(given, result.dtype), result.shape)
    _backward(graph, sweep, [(cotangent, EVERYTHING)])
    return [sweep.total(x) for x in graph.inputs[: len(arguments)]]


def _forward(graph: Graph, arguments: Sequence[Node], again: bool) -> dict[Node, Node]:
    def without_rule(node: Node, operands: list[Node]) -> Node | None:
        is_spent = isinstance(node.op, op.Derived) and not current().is_differentiated
        return operands[0] if is_spent else None

    skipped = {node: node for node in graph.nodes if again and isinstance(node.op, op.Check)}
    with _location_kept():
        given = skipped | dict(zip(graph.inputs, arguments, strict=True))
        return replay(graph, given, without_rule)


@contextmanager
def _location_kept() -> Iterator[None]:
    location = current().location
    try:
        yield
    finally:
        current().location = location


def _backward(
    graph: Graph,
    sweep: Sweep,
    seeds: Sequence[tuple[Node, Selection] | None],
    control: loops.ControlRule | None = None,
) -> None:
    """Inside a loop, `control` is the rule for branches and loops."""
    for output, seed in zip(graph.outputs, seeds, strict=True):
        if seed is not None:
            sweep.add(output, *seed)
    results: dict[Node, dict[int, Node]] = {}
    with _location_kept():
        for node in reversed(graph.nodes):
            current().location = node.location
            if node in results and control and op.bodies(node):
                control(sweep, node, results[node])
            elif node in results:
                _several_results(sweep, node, results[node])
            elif node not in sweep.cotangents or isinstance(node.op, op.Input):
                continue
            elif isinstance(node.op, op.Result):
                results.setdefault(node.operands[0], {})[node.op.position] = node
            else:
                _RULES[type(node.op)](sweep, node, sweep.total(node))


def _several_results(sweep: Sweep, node: Node, results: Mapping[int, Node]) -> None:
    match node.op:
        case op.Cond(then, otherwise):
            _cond(sweep, node, (then, otherwise), results)
        case op.Extern(name, routine=routine) if routine is not None:
            raise no_derivative(name, "Write it with functions that have one.", node)
        case op.Extern(name):
            cure = "Register it as a scalar function with a derivative, or write it in NumPy."
            raise no_derivative(f"the external function {name}", cure, node)
        case _:
            loops.loop(sweep, node, results, _backward)


def _cond(sweep: Sweep, node: Node, branches: Sequence[Graph], results: Mapping[int, Node]) -> None:
    """The taken branch runs again, so that the other can leak no NaN and nothing is stored."""
    (predicate, *arguments), operands = sweep.operands(node), node.operands[1:]
    chosen = [k for k, operand in enumerate(operands) if operand in sweep.active]
    guarded = [k for k in chosen if operands[k] in sweep.guarded]
    seeds = {k: (sweep.total(result), sweep.selection(result)) for k, result in results.items()}

    def backward(branch: Graph) -> list[Node]:
        """The cotangents, and then a mask for each operand whose selection matters."""
        inputs, active = branch.inputs, active_nodes(branch, chosen)
        singular = {x for x, outer in zip(inputs, operands, strict=True) if outer in sweep.singular}
        inner = Sweep(
            _forward(branch, arguments, again=True),
            active,
            guarded_nodes(branch, active, {inputs[k] for k in guarded}),
            singular_nodes(branch, singular),
        )
        _backward(branch, inner, [seeds.get(k) for k in range(len(branch.outputs))])
        return [inner.total(inputs[k]) for k in chosen] + [_mask(inner, inputs[k]) for k in guarded]

    found = ops.cond(predicate, *(partial(backward, branch) for branch in branches))
    selections = dict(zip(guarded, map(where, found[len(chosen) :]), strict=True))
    for k, gradient in zip(chosen, found, strict=False):
        sweep.add(operands[k], gradient, selections.get(k, EVERYTHING))


def _mask(sweep: Sweep, node: Node) -> Node:
    if node not in sweep.cotangents:
        return ops.full(node.shape, False, BOOL)
    return masks.spread(sweep.selection(node).mask(node.ndim), node.shape)
