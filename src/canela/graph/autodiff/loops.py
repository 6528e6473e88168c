"""The derivative of a loop: a loop that visits its passes from the last to the first.

Each pass takes from the tapes what it cannot compute again. The cotangent of an array that is
changed in place is changed in place too, so the backward pass costs what the forward pass does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.autodiff import tapes
from canela.graph.autodiff.activity import active_nodes, guarded_nodes
from canela.graph.autodiff.selection import EVERYTHING, Selection, where
from canela.graph.autodiff.singularities import singular_nodes
from canela.graph.autodiff.sweep import Sweep, no_derivative, zeros_like
from canela.graph.builder import Builder, current, emit
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, copy
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size

ControlRule: TypeAlias = Callable[[Sweep, Node, Mapping[int, Node]], None]
"""(sweep, a branch or loop, its results that have cotangents)."""
Backward: TypeAlias = Callable[[Graph, Sweep, Sequence[None], ControlRule], None]
_Tops: TypeAlias = dict[Node, Node]


def loop(sweep: Sweep, node: Node, results: Mapping[int, Node], backward: Backward) -> None:
    """The rule for a loop that is inside no other. A trial first finds what has to be taped."""
    for inner in (node, *all_nodes(op.bodies(node)[0])):
        is_repeatable = isinstance(inner.op, op.Check | op.Bind) or op.bodies(inner)
        if op.places_written(inner) or (op.has_effect(inner) and not is_repeatable):
            cure = "Do that before the loop, and pass in what it gives."
            raise no_derivative("a loop with an effect outside of it", cure, inner)
    with Builder(parent=current()) as aside:
        trial, copied = _Reversal(backward, {}), _Boundary(sweep)
        passes = ops.parameter("passes", (), INT64)
        trial.control(copied, node, results, set(), {}, passes)
        live = set(all_nodes(aside.finish([copied.total(x) for x in op.passed(node)])))
    taped = {original for stand_in, original in trial.stand_ins.items() if stand_in in live}
    entries, passes = tapes.record(node, sweep.operands(node), taped)
    tops = {key: top for key, (top, _) in entries.items()}
    reversal = _Reversal(backward, {key: stack for key, (_, stack) in entries.items()})
    reversal.control(outer := _Boundary(sweep), node, results, set(), tops, passes)
    for x in dict.fromkeys(op.passed(node)):
        if x in outer.cotangents:
            sweep.cotangents[x] = outer.cotangents[x]
            sweep.select(x, partial(_reached, sweep, x))


def _reached(sweep: Sweep, node: Node) -> Selection:
    """No masks pass from pass to pass, so there an element counts as selected if it is not zero.

    That would hide the slope of a zero from a higher derivative, which therefore selects all.
    """
    if node not in sweep.singular or current().is_differentiated:
        return EVERYTHING
    return where(ops.apply("not_equal", sweep.total(node), 0.0))


class _Boundary(Sweep):
    """A copy of the sweep around a loop, which follows no selections."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep.values, sweep.active, set(), sweep.singular, dict(sweep.cotangents))


@dataclass(frozen=True, slots=True)
class _Pass(Sweep):
    """The sweep over a body."""

    leaving: Set[Node] = frozenset()
    """What goes into the state, or into a nested branch or loop."""

    def selection(self, node: Node) -> Selection:
        if node in self.leaving:
            return _reached(self, node)
        return self.selections.get(node, EVERYTHING)


def _leaving(body: Graph, carried: Set[Node]) -> set[Node]:
    nodes = {*body.outputs}
    for node in body.nodes:
        if node in carried or op.bodies(node):
            nodes.update(node.operands)
    return {node for node in nodes - carried if not isinstance(node.op, op.Input)}


def _differentiated(node: Node, active: Set[Node], seeded: Collection[int]) -> list[int]:
    """The inputs of a branch or loop whose cotangents have to be found."""
    chosen = {k for k, x in enumerate(op.passed(node)) if x in active}
    if not isinstance(node.op, op.Loop):
        return sorted(chosen)
    body = node.op.body
    while not chosen >= (
        more := {k for k, x in enumerate(body.outputs) if x in active_nodes(body, chosen)}
    ):
        chosen |= more
    reached, wanted = set(seeded), set[int]()
    while not wanted >= reached:
        wanted |= reached
        needed = {x for k, x in enumerate(body.outputs) if k in wanted}
        for x in reversed(body.nodes):
            needed.update(x.operands if x in needed and x.dtype.kind not in "iu" else ())
        reached = {k for k, x in enumerate(body.inputs) if x in needed}
    return sorted(chosen & wanted)


@dataclass
class _Reversal:
    backward: Backward
    stacks: Mapping[Node, Node]
    stand_ins: dict[Node, Node] = field(default_factory=dict)
    """The inputs that were made in place of values with no tape, each with its original."""

    def recalled(self, node: Node, tops: _Tops) -> Node:
        if node not in self.stacks:
            self.stand_ins[stand_in := ops.parameter("untaped", *tapes.kind(node))] = node
            return stand_in
        value, tops[node] = tapes.pop(node, self.stacks[node], tops[node])
        return value

    def control(
        self,
        sweep: Sweep,
        node: Node,
        results: Mapping[int, Node],
        carried: Set[Node],
        tops: _Tops,
        passes: Node | None = None,
    ) -> None:
        """What an operand has gathered so far is passed in, so that it is added to in place."""
        operands, own = op.passed(node), tapes.within(node, self.stacks)
        state = len(node.op.body.outputs) if isinstance(node.op, op.Loop) else 0
        chosen = _differentiated(node, sweep.active, results)
        changing = tapes.changing_inputs(node, carried)
        given = {k: sweep.total(result) for k, result in results.items()}
        start: dict[int, Node] = {}
        for k in chosen:
            if k < state:
                start[k] = given[k] if k in given else self.unreached(sweep, node, k)
            elif operands[k] in sweep.cotangents:
                start[k] = sweep.cotangents.pop(operands[k])

        def step(body: Graph, seeds: Mapping[int, Node], *parts: Node) -> list[Node]:
            inner = dict(zip(own, parts[len(start) :], strict=True))
            values = {
                x: sweep.values[outer]
                for k, (x, outer) in enumerate(zip(body.inputs, operands, strict=True))
                if k not in changing
            }
            so_far = dict(zip(start, parts, strict=False))
            seeds = seeds or {k: so_far[k] for k in chosen if k < state}
            totals = {body.inputs[k]: x for k, x in so_far.items() if k >= state}
            singular = {
                body.inputs[k] for k in chosen if k < state or operands[k] in sweep.singular
            }
            done = self.body(body, values, changing, chosen, singular, seeds, totals, inner)
            return [*(done.total(body.inputs[k]) for k in chosen), *(inner[key] for key in own)]

        if isinstance(node.op, op.Loop):
            start = {k: start[k] if k in start else zeros_like(operands[k]) for k in chosen}
            count = ops.bind(self.recalled(node, tops) if passes is None else passes)
            body, counter = node.op.body, node.op.counter

            def earlier(done: Size, *parts: Node) -> list[Node]:
                emit(op.Bind(counter), [ops.size_value(count - 1 - done)], (), BOOL)
                return step(body, {}, *parts)

            varying = [
                (position, axis)
                for position, k in enumerate(chosen)
                for axis, size in enumerate(body.inputs[k].shape)
                if size != operands[k].shape[axis]
            ]
            parts = [*start.values(), *(tops[key] for key in own)]
            found = ops.loop(count, earlier, parts, varying=varying)
        else:
            parts = [*start.values(), *(tops[key] for key in own)]
            arms = (partial(step, body, given, *parts) for body in op.bodies(node))
            found = ops.cond(sweep.values[node.operands[0]], *arms)
        tops |= zip(own, found[len(chosen) :], strict=True)
        for k, gradient in zip(chosen, found, strict=False):
            sweep.add(operands[k], gradient, EVERYTHING)

    @staticmethod
    def unreached(sweep: Sweep, node: Node, position: int) -> Node:
        """The cotangent of a loop's result that nothing uses."""
        assert isinstance(node.op, op.Loop)
        inner, outer = node.op.body.inputs[position], node.operands[position]
        measures = {
            x.op.symbol: x.operands[0] for x in node.op.body.nodes if isinstance(x.op, op.Bind)
        }
        shape = list(outer.shape)
        for axis, size in enumerate(inner.shape):
            if size != shape[axis]:
                assert isinstance(size, sizes.Symbol)
                slot = op.Result(node.op.body.inputs.index(measures[size]))
                shape[axis] = ops.bind(sweep.values[_result(sweep, node, slot)])
        return ops.full(tuple(shape), 0, outer.dtype)

    def body(
        self,
        body: Graph,
        values: dict[Node, Node],
        changing: Collection[int],
        chosen: Collection[int],
        singular: Set[Node],
        seeds: Mapping[int, Node],
        totals: dict[Node, Node],
        tops: _Tops,
    ) -> Sweep:
        """The backward pass of one pass or branch."""
        changes = tapes.changes(body, changing)
        for node in body.nodes:
            current().location = node.location
            if node in changes.carried or node in changes.reads:
                values[node] = self.recalled(node, tops)
            elif not (node in values or isinstance(node.op, op.Check) or op.bodies(node)):
                operands = [values[x] for x in node.operands]
                is_spent = isinstance(node.op, op.Derived) and not current().is_differentiated
                values[node] = operands[0] if is_spent else copy(node, operands)
        active = active_nodes(body, chosen)
        guarded = guarded_nodes(body, active) - changes.carried
        leaving = _leaving(body, changes.carried)
        sweep = _Pass(values, active, guarded, singular_nodes(body, singular), totals, {}, leaving)
        for k, seed in seeds.items():
            sweep.add(body.outputs[k], seed, EVERYTHING)
        nested = partial(self.control, carried=changes.carried, tops=tops)
        self.backward(body, sweep, [None] * len(body.outputs), nested)
        return sweep


def _result(sweep: Sweep, node: Node, slot: op.Result) -> Node:
    return next(x for x in sweep.values if x.op == slot and x.operands[0] is node)
