"""Finds the groups that one kernel can serve: those that differ only in their storage."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph.nodes import Node


class Form(NamedTuple):
    key: Hashable
    """All that the group's kernel depends on."""
    storages: tuple[Storage, ...]
    """Groups with one key have storages that correspond in this order."""


def _evaluated(node: Node) -> tuple[Node, ...]:
    return node.operands[1:] if isinstance(node.op, op.Scatter) else node.operands


def _ordered(stage: Stage) -> Iterator[Node]:
    """The nodes of a stage, each after its operands."""
    seen: set[Node] = set()
    pending = [(stage.value, False)]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if node not in stage.sources:
                pending.extend((x, False) for x in _evaluated(node))


def form_of(group: Group) -> Form:
    parts: list[Hashable] = [group.shared, group.riders, group.sweep]
    storages: dict[Storage, int] = {}
    wholes: dict[object, int] = {}

    def name(storage: Storage) -> int:
        if storage not in storages:
            storages[storage] = len(storages)
            parts.append((storage.shape, storage.strides, storage.dtype, storage in group.private))
        return storages[storage]

    for stage in group.stages:
        local: dict[Node, int] = {}
        for node in _ordered(stage):
            local[node] = len(local)
            if node in stage.sources:
                parts.append(name(stage.sources[node]))
                continue
            what = node.op.value.tobytes() if isinstance(node.op, op.Constant) else node.op
            parts.append((what, node.shape, node.dtype, *(local[x] for x in _evaluated(node))))
        whole = wholes.setdefault(stage.whole or stage, len(wholes))
        parts.append((name(stage.storage), stage.index, whole, stage.order))
    return Form(tuple(parts), tuple(storages))
