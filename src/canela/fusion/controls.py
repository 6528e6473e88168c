"""Where branches and loops keep what they carry.

An array that is dead after the operation that changes it is changed where it lies, through any
depth of branches and loops. What a body leaves elsewhere is moved by trading memory, with no copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from canela.errors import UnsupportedError
from canela.fusion.stages import Role, Stage, Storage
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node

Moves: TypeAlias = tuple[tuple[Storage, Storage], ...]
"""(destination, source), all at once. The sources differ, and are not needed afterwards."""


@dataclass(frozen=True, eq=False)
class Control:
    """A `Check`, `Bind`, `Extern`, `Cond` or `Loop`."""

    node: Node
    operands: tuple[Storage, ...]
    results: tuple[Storage, ...] = ()
    parts: tuple[Placed, ...] = ()
    inputs: tuple[Storage, ...] = ()
    """The last operands, as the parts know them."""
    overwritten: tuple[Storage, ...] = ()
    """The operands whose memory it takes over."""
    moves: tuple[Moves, ...] = ()
    """What ends each part."""


Item: TypeAlias = Stage | Control


@dataclass(frozen=True, eq=False)
class Placed:
    items: tuple[Item, ...]
    outputs: tuple[Storage, ...]
    """They differ from each other, and are the graph's own or were handed to it."""


Place: TypeAlias = Callable[[Graph, Sequence[Storage], int], Placed]
"""Places a body, given the storage of its inputs and how many of them are lent."""


def as_swaps(moves: Moves) -> Iterator[tuple[Storage, Storage]]:
    pending = list(moves)
    while pending:
        destination, source = pending.pop()
        if destination is not source:
            yield destination, source
            pending = [(to, source if at is destination else at) for to, at in pending]


def _inside(outer: Storage, node: Node, role: Role) -> Storage:
    """An operand's memory as a body knows it."""
    inner = Storage.like(node, role)
    inner.memory = outer
    if role != "state":
        inner.strides = outer.strides
    return inner


def _inputs(
    node: Node, operands: Sequence[Storage], body: Graph, owned: Sequence[Storage]
) -> list[Storage]:
    lent = len(op.places_written(node))
    return [
        _inside(outer, x, "argument" if k < lent else "state" if outer in owned else "borrowed")
        for k, (outer, x) in enumerate(zip(operands, body.inputs, strict=True))
    ]


def _result(node: Node | None, memory: Storage) -> Storage:
    """`node` is None for a result that nothing uses."""
    if node is None or memory.role == "argument":
        return memory
    result = Storage.like(node)
    result.memory = memory
    memory.root.traded |= memory.shape != node.shape
    return result


def _moves(node: Node, pairs: Sequence[tuple[Storage, Storage]]) -> Moves:
    moves = tuple((to.root, at.root) for to, at in pairs if to.root is not at.root)
    for to, at in moves:
        to.traded = at.traded = True
        if to.role == "argument" and (to.shape, to.strides) != (at.shape, at.strides):
            raise UnsupportedError(
                "this swaps an argument with an array whose memory is laid out differently.",
                "Pass arrays in C order, or swap copies of them.",
                node.location,
            )
    return moves


def loop(
    node: Node, operands: Sequence[Storage], results: Mapping[int, Node], place: Place
) -> Control:
    """The loop owns the operands that are its state."""
    assert isinstance(node.op, op.Loop)
    body, state = node.op.body, operands[: len(node.op.body.outputs)]
    inputs = _inputs(node, operands, body, state)
    placed = place(body, inputs, node.op.lent)
    moves = _moves(node, list(zip(state, placed.outputs, strict=True)))
    final = tuple(_result(results.get(k), storage) for k, storage in enumerate(state))
    return Control(node, (*operands,), final, (placed,), (*inputs,), (*state,), (moves,))


def branch(
    node: Node,
    operands: Sequence[Storage],
    owned: Sequence[Storage],
    results: Mapping[int, Node],
    place: Place,
) -> Control:
    """The branches may overwrite the `owned` operands."""
    assert isinstance(node.op, op.Cond)
    lent = operands[1 : 1 + node.op.lent]
    inputs = _inputs(node, operands[1:], node.op.then, owned)
    parts = tuple(place(body, inputs, len(lent)) for body in op.bodies(node))
    handed = {storage.root: storage for storage in owned}
    free, final = dict(handed), []
    for k, outputs in enumerate(zip(*(part.outputs for part in parts), strict=True)):
        memory = lent[k] if k < len(lent) else Storage((0,), outputs[0].dtype, (1,))
        if k >= len(lent) and k in results:
            if kept := [x.root for x in outputs if x.root in free]:
                memory = free.pop(kept[0])
            elif all(x.shape == results[k].shape for x in outputs):
                memory = Storage.like(results[k])
                for root in (x.root for x in outputs):
                    if root not in handed and not root.traded:
                        root.memory = memory
        final.append(_result(results.get(k), memory))
    wanted = [k for k in range(len(final)) if k < len(lent) or k in results]
    moves = tuple(_moves(node, [(final[k], part.outputs[k]) for k in wanted]) for part in parts)
    return Control(node, (*operands,), (*final,), parts, (*inputs,), (*lent, *owned), moves)
