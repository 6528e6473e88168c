"""Branches, loops and external calls: the nodes with several results.

The functions given here may use any node of the enclosing graph. To write to the caller's arrays
they must be lent those places, as `canela.graph.nodes` describes.
"""

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from canela.graph.builder import Builder, current, emit
from canela.graph.nodes import Cond, Extern, Graph, Loop, Node, Result, bodies, has_effect
from canela.graph.ops.checks import bind, require_same
from canela.graph.ops.sources import parameter, size_value
from canela.graph.ops.views import view
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Shape, Size, axes

_Part: TypeAlias = Callable[..., Sequence[Node]]
_Types: TypeAlias = Sequence[tuple[Shape, DType]]
Axis: TypeAlias = tuple[int, int]
"""Which array of several, and which axis of it."""
Arm: TypeAlias = tuple[Builder, Sequence[Node], Sequence[Node]]
"""A builder, its parameters and its outputs."""


def _types(nodes: Sequence[Node]) -> _Types:
    return [(x.shape, x.dtype) for x in nodes]


def _require_alike(values: Sequence[Node], models: Sequence[Node], what: str) -> None:
    found, wanted = ([f"{x.dtype}[{x.ndim}-d]" for x in nodes] for nodes in (values, models))
    if found != wanted:
        raise TypeError(f"{what} must agree in number, type and rank: {wanted} against {found}")


def _fit(
    values: Sequence[Node], models: Sequence[Node], varying: Sequence[Axis], what: str
) -> list[Node]:
    """The values in the models' shapes, and after them the sizes of the `varying` axes."""
    _require_alike(values, models, what)
    fitted = []
    for k, (value, model) in enumerate(zip(values, models, strict=True)):
        shape = tuple((value if (k, a) in varying else model).shape[a] for a in range(model.ndim))
        for have, want in zip(value.shape, shape, strict=True):
            require_same(want, have, f"{what} must agree in shape: a size of {{}} against {{}}")
        fitted.append(view(value, shape, axes(shape)))
    measures = [size_value(values[k].shape[axis]) for k, axis in varying]
    return [current().localise(x) for x in fitted + measures]


def _received(
    make: Callable[[int, Shape, DType], Node], types: _Types, varying: Sequence[Axis]
) -> list[Node]:
    """The other side of `_fit`. The sizes are made first, as the arrays' shapes need them."""
    measures = [make(k, (), INT64) for k in range(len(types), len(types) + len(varying))]
    bound = dict(zip(varying, map(bind, measures), strict=True))
    return [
        make(k, tuple(bound.get((k, axis), size) for axis, size in enumerate(shape)), dtype)
        for k, (shape, dtype) in enumerate(types)
    ] + measures


def _results(node: Node, types: _Types, varying: Sequence[Axis] = ()) -> list[Node]:
    made = _received(lambda k, *kind: emit(Result(k), (node,), *kind), types, varying)
    return made[: len(types)]


def _may_stop(graph: Graph) -> bool:
    """Whether the program can end inside it: at a failed check, or by Ctrl-C in a loop."""
    return any(
        has_effect(node) or isinstance(node.op, Loop) or any(map(_may_stop, bodies(node)))
        for node in graph.nodes
    )


def _close(traced: Sequence[Arm]) -> tuple[list[Graph], list[Node]]:
    """A graph for each, and what any of them captured."""
    captured = list(dict.fromkeys(node for inner, _, _ in traced for node in inner.captures))
    graphs = [
        inner.finish(outputs, [*parameters, *map(inner.localise, captured)])
        for inner, parameters, outputs in traced
    ]
    if any(map(_may_stop, graphs)):
        current().before_check()
    return graphs, captured


def cond(
    predicate: Node,
    then: _Part,
    otherwise: _Part,
    *,
    lent: Sequence[Node] = (),
    ragged: bool = False,
) -> list[Node]:
    """The results of one branch, chosen by a 0-d bool.

    The branches take the `lent` places, and give them back first among their results. With
    `ragged`, the other results' sizes may differ between the two.
    """
    arms: list[Arm] = []
    for part in (then, otherwise):
        with Builder(parent=current()) as inner:
            places = [parameter("state", x.shape, x.dtype) for x in lent]
            arms.append((inner, places, [inner.localise(x) for x in part(*places)]))
    return joined(predicate, arms, lent, ragged)


def joined(
    predicate: Node, traced: Sequence[Arm], lent: Sequence[Node], ragged: bool
) -> list[Node]:
    """`cond`, of two arms that have been made already."""
    what, arms = "the results of both branches", list(traced)
    first, second = (outputs for _, _, outputs in arms)
    _require_alike(second, first, what)
    inner_symbols = arms[0][0].bound
    varying = [
        (k, axis)
        for k, (a, b) in enumerate(zip(first, second, strict=True))
        for axis, size in enumerate(a.shape)
        if (ragged and size != b.shape[axis]) or inner_symbols & sizes.symbols_of(size)
    ]
    for k, (inner, places, outputs) in enumerate(arms):
        with inner:
            arms[k] = inner, places, _fit(outputs, first, varying, what)
    (then_graph, otherwise_graph), captured = _close(arms)
    op = Cond(then_graph, otherwise_graph, len(lent))
    return _results(emit(op, (predicate, *lent, *captured), (), BOOL), _types(first), varying)


def loop(
    count: Size | None,
    body: _Part,
    state: Sequence[Node],
    going: int | None = None,
    lent: int = 0,
    varying: Collection[Axis] = (),
) -> list[Node]:
    """`for counter in range(count): state = body(counter, *state)`, and then the state.

    The counter is a size, and a count of None has no end. If `going` is given, no pass starts once
    that item of the state, a 0-d bool, is false. The first `lent` items are places. The `varying`
    axes of the state may change their sizes from pass to pass.
    """
    opened = OpenLoop(count)
    given = [
        opened.parameter([None if (k, a) in varying else n for a, n in enumerate(x.shape)], x.dtype)
        for k, x in enumerate(state)
    ]
    with opened.inner:
        outputs = body(opened.counter, *given)
    return opened.close(state, outputs, going, lent)


class OpenLoop:
    """A loop whose body is being made in `inner`, and whose state can still be added to."""

    def __init__(self, count: Size | None) -> None:
        last = None if count is None or sizes.nonnegative(-count) else count - 1
        self.count, self.counter = count, sizes.symbol(f"i{next(current().serials)}", 0, last)
        self.inner = Builder(parent=current())
        self._parameters: list[Node] = []
        self._measures: dict[Axis, Node] = {}

    def parameter(self, shape: Sequence[Size | None], dtype: DType) -> Node:
        """The state's next item, in the body. A size of None may change from pass to pass."""
        with self.inner:
            known = [self._measure(a) if size is None else size for a, size in enumerate(shape)]
            self._parameters.append(parameter("state", tuple(known), dtype))
        return self._parameters[-1]

    def _measure(self, axis: int) -> Size:
        measure = self._measures[len(self._parameters), axis] = parameter("state", (), INT64)
        return bind(measure)

    def close(
        self, state: Sequence[Node], outputs: Sequence[Node], going: int | None, lent: int
    ) -> list[Node]:
        loose, what = list(self._measures), "a loop's state and its body's results"
        with self.inner:
            outputs = _fit(outputs, self._parameters, loose, what)
        current().before_check()  # Ctrl-C may end the loop.
        parameters = [*self._parameters, *self._measures.values()]
        (graph,), captured = _close([(self.inner, parameters, outputs)])
        measures = [size_value(state[k].shape[axis]) for k, axis in loose]
        op = Loop(graph, self.counter, self.count, going, lent)
        return _results(emit(op, (*state, *measures, *captured), (), BOOL), _types(state), loose)


def while_loop(condition: Callable[..., Node], body: _Part, state: Sequence[Node]) -> list[Node]:
    """`while condition(*state): state = body(*state)`."""

    def step(_: Size, __: Node, *values: Node) -> list[Node]:
        following = _fit(body(*values), values, (), "a loop's state and its body's results")
        return [condition(*following), *following]

    return loop(None, step, [condition(*state), *state], going=0)[1:]


def extern(op: Extern, operands: Sequence[Node]) -> list[Node]:
    return _results(emit(op, operands, (), BOOL), op.results)
