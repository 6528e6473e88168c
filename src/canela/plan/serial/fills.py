"""Drops the filling of an array, as by `np.zeros` or `np.empty`, that a loop then writes whole."""

from __future__ import annotations

from collections.abc import Sequence

from canela.fusion.controls import Control, Item
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.graph.ops import uniform_value
from canela.plan.serial.nests import touched
from canela.types import sizes
from canela.types.sizes import Shape, Size

_Region = tuple[Shape, dict[Size, Size]]
"""An index, and how far each counter in it runs."""


def without_dead_fills(items: Sequence[Item]) -> list[Item]:
    fills: dict[Storage, Stage] = {}
    dead: set[Item] = set()
    for item in items:
        if isinstance(item, Control) and isinstance(item.node.op, op.Loop):
            state = enumerate(item.operands[: len(item.node.op.body.outputs)])
            dead.update(fills[x] for k, x in state if x in fills and _overwrites(item.node, k))
        for storage in touched(item):
            fills.pop(storage, None)
        if isinstance(item, Stage) and item.storage.role == "temporary" and item.storage.shape:
            is_whole = item.value.shape == item.storage.shape and item.storage.memory is None
            if is_whole and uniform_value(item.value) is not None:
                fills[item.storage] = item
    return [item for item in items if item not in dead]


def _overwrites(loop: Node, position: int) -> bool:
    """Whether the loop writes every element of an array of its state, and reads none."""
    if (region := _written_by_loop(loop, position)) is None:
        return False
    (index, extents), shape = region, loop.operands[position].shape
    if list(extents.values()) == [sizes.product(shape)]:
        return sizes.dot(index, sizes.contiguous_strides(shape)) in extents
    moving = [(k, size) for k, size in zip(index, shape, strict=True) if size != 1]
    return len(moving) == len(extents) and dict(moving) == extents


def _written_by_loop(node: Node, position: int) -> _Region | None:
    loop = node.op
    if not isinstance(loop, op.Loop) or loop.count is None or loop.going is not None:
        return None
    region = _written(loop.body, position)
    return region and (region[0], region[1] | {loop.counter: loop.count})


def _written(body: Graph, position: int) -> _Region | None:
    given, result = body.inputs[position], body.outputs[position]
    uses = [x for node in body.nodes for x in node.operands] + list(body.outputs)
    if uses.count(given) != 1 or uses.count(result) != 1:
        return None
    if isinstance(result.op, op.Update) and result.operands[0] is given and not result.operands[2:]:
        shape = result.operands[1].shape
        return result.op.index, {
            a: n for a, n in zip(sizes.axes(shape), shape, strict=True) if n != 1
        }
    if isinstance(result.op, op.Result):
        inner, place = result.operands[0], result.op.position
        if isinstance(inner.op, op.Loop) and inner.operands[place] is given:
            return _written_by_loop(inner, place)
    return None
