"""`canela.cond` and `canela.while_loop`: control flow that depends on the values of arrays.

They follow JAX's conventions. Operands, state and results are arrays and numbers, or nested
containers of them, and are passed by value: writing to one inside changes no array outside.
Outside a compiled function they are Python's own `if` and `while`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar, from_memory, scalar
from canela.arrays.values.evaluation import known
from canela.arrays.values.layout import Order
from canela.arrays.values.numbers import weakened
from canela.arrays.values.operands import (
    as_traced,
    cast_parts,
    is_weak,
    parts_as,
    result_type,
    weak_type,
)
from canela.arrays.values.traced import Traced
from canela.capture.hooks.calls import recorded
from canela.frontends.numpy.containers import Structure, flatten
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.dtypes import BOOL, DType


@dataclass(frozen=True, slots=True)
class _Slot:
    """What one leaf is, on every path through a branch or loop."""

    dtype: DType
    order: Order
    weak: bool
    is_scalar: bool


class _Widened(BaseException):
    """A Python number met a stronger type, so the tracing starts again with these slots."""

    def __init__(self, slots: list[_Slot]) -> None:
        self.slots = slots


def _slot(leaf: Any) -> _Slot:
    if is_weak(leaf):
        return _Slot(np.dtype(weak_type(leaf)), (), True, True)
    x = as_traced(leaf)
    return _Slot(x.dtype, x.order, False, isinstance(x, TracedScalar))


def _joined(slot: _Slot, leaf: Any, what: str) -> _Slot:
    found = _slot(leaf)
    if len(found.order) == len(slot.order):
        if slot.weak and found.weak:
            return _Slot(np.result_type(slot.dtype, found.dtype), (), True, True)
        weak, strong = (slot, found) if slot.weak else (found, slot)
        if weak.weak:
            dtype = result_type(np.zeros((), weak.dtype).item(), strong.dtype)
            if dtype == strong.dtype:
                return strong
        elif slot.dtype == found.dtype:
            return slot
    raise TypeError(
        f"{what} must agree in type and rank, but one is {len(slot.order)}-d {slot.dtype} and the "
        f"other {len(found.order)}-d {found.dtype}. Convert with .astype, or np.broadcast_to."
    )


def _nodes(leaves: Sequence[Any], slots: Sequence[_Slot]) -> list[Node]:
    nodes: list[Node] = []
    for leaf, slot in zip(leaves, slots, strict=True):
        if is_weak(leaf):
            nodes += parts_as(leaf, slot.dtype)
        else:
            nodes += cast_parts(as_traced(leaf).ordered(slot.order), slot.dtype)
    return nodes


def _leaves(nodes: Iterable[Node], slots: Sequence[_Slot]) -> list[Any]:
    remaining, leaves = iter(nodes), []
    for slot in slots:
        parts = tuple(next(remaining) for _ in range(2 if slot.dtype.kind == "c" else 1))
        if slot.weak:
            leaves.append(weakened(parts))
        else:
            leaves.append(scalar(parts) if slot.is_scalar else from_memory(parts, slot.order))
    return leaves


def _fitted(tree: Any, structure: Structure, slots: list[_Slot], what: str) -> list[Node]:
    leaves, found = flatten(tree)
    if found != structure:
        raise TypeError(f"{what} must be the same containers, with the same keys and lengths.")
    joined = [_joined(slot, leaf, what) for slot, leaf in zip(slots, leaves, strict=True)]
    if joined != slots:
        raise _Widened(joined)
    return _nodes(leaves, slots)


def _truth(value: Any, what: str) -> Node:
    x = as_traced(value)
    if x.ndim:
        raise TypeError(f"{what} must be a scalar, not {x.ndim}-d. Use .any() or .all().")
    return cast_parts(x.parts, BOOL)[0]


def _by_value(tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure(x.copy("K") if isinstance(x, np.ndarray | TracedArray) else x for x in leaves)


def cond(
    predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fn(*operands) if predicate else false_fn(*operands)`; only that branch runs.

    The branches must return the same containers, shapes and types.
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
    structure = Structure()
    slots: list[_Slot] = []

    def then() -> list[Node]:
        nonlocal structure, slots
        leaves, structure = flatten(true_fn(*_by_value(operands)))
        slots = slots or [_slot(leaf) for leaf in leaves]
        return _nodes(leaves, slots)

    def otherwise() -> list[Node]:
        results = false_fn(*_by_value(operands))
        return _fitted(results, structure, slots, "the results of both branches of canela.cond")

    while True:
        try:
            nodes = ops.cond(predicate, then, otherwise)
        except _Widened as widened:
            slots = widened.slots
        else:
            return structure(_leaves(nodes, slots))


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(state): state = body_fn(state)`, from `init`; returns the last state.

    The state keeps its containers, shapes and types, except that a Python number in `init` takes
    the type that the body gives it. The body is compiled once, however often it runs.
    """
    if context.active() is None:
        state = _by_value(init)
        while cond_fn(_by_value(state)):
            state = _by_value(body_fn(state))
        return state
    context.locate()
    cond_fn, body_fn = recorded(cond_fn), recorded(body_fn)
    leaves, structure = flatten(init)
    slots = [_slot(leaf) for leaf in leaves]

    def condition(*nodes: Node) -> Node:
        verdict = cond_fn(structure(_leaves(nodes, slots)))
        return _truth(verdict, "the condition of canela.while_loop")

    def body(*nodes: Node) -> list[Node]:
        state = body_fn(structure(_leaves(nodes, slots)))
        return _fitted(state, structure, slots, "the state of canela.while_loop and its next value")

    while True:
        try:
            return structure(_leaves(ops.while_loop(condition, body, _nodes(leaves, slots)), slots))
        except _Widened as widened:
            slots = widened.slots
