"""Merges stages into kernels, greedily and in program order, in time linear in their number."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from canela.fusion import legality, profit
from canela.fusion.controls import Control, Item, Moves
from canela.fusion.stages import Stage, Storage
from canela.fusion.sweeps.geometry import Sweep
from canela.graph import nodes as op
from canela.graph.nodes import has_effect
from canela.types.sizes import estimate

_NEIGHBOURS = 4
"""How many earlier kernels are tried for each stage."""
_SLIGHT = 1 << 15
"""Work that is not worth a kernel of its own, such as filling an array's borders."""

Objection: TypeAlias = Callable[
    [Sequence[Stage], Sequence[Stage], tuple[int, int], int], str | None
]
"""A target's view of which merges do not pay, in the form of `profit.objection`."""


@dataclass(eq=False)
class Group:
    """The stages of one kernel."""

    stages: list[Stage]
    shared: int
    private: set[Storage] = field(default_factory=set)
    """What is written here and touched nowhere else."""
    cut: str = ""
    """Why it did not join an earlier kernel that it depends on."""
    riders: int = 0
    """So many of the first stages do their rows just before the next one sums them."""
    sweep: Sweep | None = None
    """If given, the stages share no axis, and run as this says."""
    loop: Control | None = None
    """The loop whose work on arrays the sweep does."""
    trades: Moves = ()
    """The arrays that trade their memory after each pass of that loop."""


@dataclass(eq=False)
class _Task:
    item: Group | Control
    time: int
    before: set[_Task] = field(default_factory=set)
    after: set[_Task] = field(default_factory=set)
    merged: _Task | None = None

    def current(self) -> _Task:
        task = self
        while task.merged:
            task = task.merged
        return task


def _touched(item: Item) -> tuple[list[Storage], Sequence[Storage]]:
    if isinstance(item, Stage):
        return [storage for storage, _ in item.reads], (item.storage,)
    return list(item.operands), (*dict.fromkeys(item.results + item.overwritten),)


def _current(tasks: Iterable[_Task | None]) -> list[_Task]:
    """Latest first."""
    return sorted({task.current() for task in tasks if task}, key=lambda task: -task.time)


def _merge(first: _Task, second: _Task, objection: Objection, depends: bool) -> str | None:
    """Make one task of two, if that is legal and pays; else say why not."""
    a, b = first.item, second.item
    if not isinstance(a, Group) or not isinstance(b, Group):
        return "the driver runs between the two"
    if all(task.time <= first.time for task in second.before):
        time = first.time
    elif all(task.time >= second.time for task in first.after):
        time = second.time
    else:
        return "another kernel has to run between the two"
    shared = legality.shared_axes(a.stages, b.stages, min(a.shared, b.shared))
    stages = a.stages + b.stages
    # With no shared axis there is one thread, which a symbolic size may prove too much for.
    bounded = shared or all(isinstance(profit.work(stage), int) for stage in stages)
    slight = bounded and _weight(first) + _weight(second) <= _SLIGHT
    if not depends and (
        legality.products(stages) or (shared < max(a.shared, b.shared) and not slight)
    ):
        return "the two are independent"
    why = legality.obstacle(stages, shared)
    if why := why or objection(a.stages, b.stages, (a.shared, b.shared), shared):
        return why
    second.item, second.time = Group(stages, shared, cut=a.cut), time
    first.merged = second
    for task in first.before:
        task.after.discard(first)
        task.after.add(second)
    for task in first.after:
        task.before.discard(first)
        task.before.add(second)
    second.before = (second.before | first.before) - {second}
    second.after = (second.after | first.after) - {second}
    return None


def _weight(task: _Task) -> int:
    item = task.item
    return sum(estimate(profit.work(s)) for s in item.stages) if isinstance(item, Group) else 0


def group(
    items: Sequence[Item], outputs: Sequence[Storage], objection: Objection
) -> list[Group | Control]:
    tasks: list[_Task] = []
    writers: defaultdict[Storage, list[_Task]] = defaultdict(list)
    readers: defaultdict[Storage, list[_Task]] = defaultdict(list)
    wholes: dict[Storage, object] = {}
    effect: _Task | None = None
    binder: _Task | None = None
    written: list[_Task] = []
    for time, item in enumerate(items):
        reads, writes = _touched(item)
        task = _Task(Group([item], len(item.domain)) if isinstance(item, Stage) else item, time)
        needs: list[_Task | None] = [binder, *(t for storage in reads for t in writers[storage])]
        siblings = [t for storage in reads for t in readers[storage][-2:]]
        for storage in writes:
            whole = item.whole if isinstance(item, Stage) else None
            if whole is None or wholes.get(storage) is not whole:
                needs += writers.pop(storage, []) + readers.pop(storage, [])
            siblings += writers[storage][-2:]
            wholes[storage] = whole
            writers[storage].append(task)
            if storage.role == "argument":
                needs.append(effect)
                written.append(task)
        for storage in reads:
            readers[storage].append(task)
        if isinstance(item, Control) and has_effect(item.node):
            needs += [effect, *written]
            effect, written = task, []
            binder = task if isinstance(item.node.op, op.Bind) else binder
        before = [t for t in _current(needs) if t is not task]
        task.before = set(before)
        for earlier in before:
            earlier.after.add(task)
        tasks.append(task)
        if isinstance(item, Stage):
            _join(task, before, _current(siblings), objection)
    result = [task.item for task in sorted(tasks, key=lambda task: task.time) if not task.merged]
    _mark_private(result, outputs)
    return result


def _join(task: _Task, before: list[_Task], siblings: list[_Task], objection: Objection) -> None:
    alone = task.item
    refusals = [
        _merge(earlier, task, objection, depends=True)
        for earlier in sorted(before[:_NEIGHBOURS], key=_weight, reverse=True)
    ]
    assert isinstance(task.item, Group)
    task.item.cut = task.item.cut or next(filter(None, refusals), "")
    for other in siblings[:_NEIGHBOURS]:
        if task.item is alone and other not in before:
            _merge(other, task, objection, depends=False)


def _mark_private(items: Sequence[Group | Control], outputs: Sequence[Storage]) -> None:
    users: dict[Storage, Group | Control | None] = dict.fromkeys(outputs)
    for item in items:
        for part in item.stages if isinstance(item, Group) else [item]:
            reads, writes = _touched(part)
            for storage in (*reads, *writes):
                users[storage] = item if users.get(storage, item) is item else None
    for storage, user in users.items():
        if isinstance(user, Group) and storage.role == "temporary":
            user.private.add(storage)
