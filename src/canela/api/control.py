"""`canela.cond` and `canela.while_loop`: control flow that depends on the values of arrays.

They follow JAX's conventions. Operands, state and results are arrays and numbers, or nested
containers of them, and are passed by value: writing to one inside changes no array outside.
Outside a compiled function they are Python's own `if` and `while`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, from_memory, scalar
from canela.arrays.values.evaluation import known
from canela.arrays.values.layout import Order
from canela.arrays.values.operands import (
    as_traced,
    cast_parts,
    is_weak,
    result_type,
)
from canela.arrays.values.tagged import Tagged, is_scalar
from canela.arrays.values.traced import Traced
from canela.capture.hooks.exposure import recorded
from canela.capture.recorder import current
from canela.capture.staging import branches, loops
from canela.capture.staging.points import Kind, Point
from canela.capture.staging.raising import Unreachable
from canela.capture.staging.states import Variant
from canela.errors import Location
from canela.frontends.numpy.containers import flatten
from canela.graph.nodes import Node
from canela.types.dtypes import BOOL


def _truth(value: Any, what: str) -> Node:
    x = as_traced(value)
    if x.ndim:
        raise TypeError(f"{what} must be a scalar, not {x.ndim}-d. Use .any() or .all().")
    return cast_parts(x.parts, BOOL)[0]


def _by_value(tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure(x.copy("K") if isinstance(x, np.ndarray | TracedArray) else x for x in leaves)


def _settled(tree: Any) -> Any:
    """A Python number takes the type that it is joined with, where that type holds it."""

    def settled(leaf: Any) -> Any:
        if not isinstance(leaf, Tagged):
            return leaf
        strong = {x.dtype for x in leaf.alternatives if not is_weak(x)}
        return leaf.promoted() if strong <= {result_type(*leaf.alternatives)} else leaf

    leaves, structure = flatten(tree)
    return structure(map(settled, leaves))


def _only(variants: Sequence[Variant], what: str) -> Any:
    if not variants:
        raise Unreachable
    if len(variants) > 1:
        raise TypeError(
            f"{what} must be the same containers, of arrays that agree in type and rank. "
            "Convert with .astype, or np.broadcast_to."
        )
    return _settled(variants[0].install(current()).values[0])


def cond(
    predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fn(*operands) if predicate else false_fn(*operands)`; only that branch runs.

    The branches must return the same containers, ranks and types.
    """
    if context.active() is not None:
        context.locate()
        true_fn, false_fn = recorded(true_fn), recorded(false_fn)
        chosen = _truth(predicate, "the predicate of canela.cond")
        predicate = known(scalar(chosen))
        if predicate is None:
            return _traced_cond(chosen, true_fn, false_fn, operands)
    elif isinstance(predicate, Traced):
        raise context.escaped()
    return _by_value((true_fn if predicate else false_fn)(*_by_value(operands)))


def _traced_cond(
    predicate: Node, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any
) -> Any:
    copied = _Copier()

    def arm(function: Callable[..., Any]) -> Callable[[], list[Variant]]:
        return lambda: [Variant(None, {0: copied(function(*_by_value(operands)))})]

    variants = branches.branch(
        current(), context.here(), predicate, arm(true_fn), arm(false_fn), (true_fn, false_fn)
    )
    return _only(variants, "the results of both branches of canela.cond")


class _Copier:
    """Copies trees, and gives the arrays in each the memory order that they had in the first."""

    def __init__(self) -> None:
        self._orders: dict[tuple[int, int], Order] = {}

    def __call__(self, tree: Any) -> Any:
        leaves, structure = flatten(tree)
        return structure(self._copy(k, leaf) for k, leaf in enumerate(leaves))

    def _copy(self, position: int, leaf: Any) -> Any:
        if is_scalar(leaf):
            return leaf
        x = as_traced(leaf)
        order = self._orders.setdefault((position, x.ndim), x.order)
        return from_memory(x.ordered(order), order)


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(state): state = body_fn(state)`, from `init`; returns the last state.

    The state keeps its containers, ranks and types, except that a Python number in `init` takes
    the type that the body gives it. The body is compiled once, however often it runs.
    """
    if context.active() is None:
        state = _by_value(init)
        while cond_fn(_by_value(state)):
            state = _by_value(body_fn(state))
        return state
    context.locate()
    return _traced_loop(recorded(cond_fn), recorded(body_fn), init)


def _traced_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    recorder, site, copied = current(), context.here(), _Copier()
    header = Point(Kind.WHILE, 0, 1, (), site or Location(__file__))
    what, roots = "the state of canela.while_loop and its next value", (cond_fn, body_fn)

    def tested(state: Any, go_on: Callable[[], Sequence[Variant]]) -> Sequence[Variant]:
        holds = _truth(cond_fn(_by_value(state)), "the condition of canela.while_loop")
        ended = [Variant(None, {0: state})]
        if (decided := known(scalar(holds))) is not None:
            return go_on() if decided else ended
        return branches.branch(recorder, site, holds, go_on, lambda: ended, (state, *roots))

    def run(_: Any, variants: Sequence[Variant]) -> Sequence[Variant]:
        state = copied(body_fn(_by_value(_only(variants, what))))
        return tested(state, lambda: [Variant(header, {0: state})])

    def start() -> Sequence[Variant]:
        entry = Variant(header, {0: copied(first)})
        return loops.repeat(recorder, site, entry, None, run, roots, (0,))

    first = copied(init)
    return _by_value(_only(tested(first, start), what))
