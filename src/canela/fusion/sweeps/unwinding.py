"""Spells out the passes of a loop over arrays until they repeat.

A loop that swaps buffers does so by trading their memory, or by flags that choose among branches.
Neither depends on data, so both are followed here, and what is left are plain stages.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from canela.fusion.controls import Control, Item, Moves, Placed, as_swaps
from canela.fusion.explanation import in_order
from canela.fusion.stages import Stage, Storage
from canela.fusion.sweeps.strands import can_sweep, lies_as_its_root, relocated
from canela.graph import nodes as op
from canela.graph.interpreter import evaluate
from canela.types import sizes
from canela.types.dtypes import BOOL

_LONGEST_PERIOD = 4

Flags = dict[Storage, bool]
"""The 0-d bools whose values are known, by their memory."""


@dataclass(frozen=True)
class Unwound:
    passes: list[list[Stage]]
    """The work on arrays in each pass of a period, on the memory as it is named before the loop."""
    trades: Moves
    """The arrays that trade their memory after each pass."""
    rest: Control | None
    """The loop with nothing but its work on scalars, if it has any."""


def follow(stage: Stage, flags: Flags) -> None:
    """Notes what a stage does to the flags."""
    values = {node: flags.get(storage.root) for node, storage in stage.sources.items()}
    flags.pop(stage.storage.root, None)
    is_plain = all(isinstance(x.op, op.Map | op.Constant) for x in stage.computed)
    if stage.storage.shape or stage.storage.dtype != BOOL or not is_plain:
        return
    if None not in values.values() and all(x.dtype == BOOL for x in stage.computed):
        known = {node: np.asarray(value) for node, value in values.items()}
        for node in in_order(stage):
            known[node] = evaluate(node, [known[x] for x in node.operands], {})
        flags[stage.storage.root] = bool(known[stage.value])


def _inside(placed: Placed) -> Iterator[Item]:
    for item in placed.items:
        yield item
        for part in item.parts if isinstance(item, Control) else ():
            yield from _inside(part)


def _is_plain(loop: Control) -> bool:
    """Whether arrays and scalars change apart from each other, and nothing else happens."""
    assert isinstance(loop.node.op, op.Loop)
    items = list(_inside(loop.parts[0]))
    branches = [item for item in items if isinstance(item, Control)]
    stages = [item for item in items if isinstance(item, Stage)]
    if any(not isinstance(x.node.op, op.Cond) or any(map(_of_arrays, x.moves)) for x in branches):
        return False
    moved = [move for x in (loop, *branches) for moves in x.moves for move in moves]
    if any((to.shape, to.strides) != (at.shape, at.strides) for to, at in moved):
        return False
    changing = {stage.storage.root for stage in stages} | {x for move in moved for x in move}
    for stage in stages:
        read = [storage.root for storage in stage.sources.values()]
        if not stage.storage.shape:
            if any(storage.shape for storage in read):
                return False
        elif (
            not (can_sweep(stage) and lies_as_its_root(stage))
            or any(not storage.shape and storage in changing for storage in read)
            or loop.node.op.counter in sizes.symbols_of(*stage.domain, *stage.storage.shape)
        ):
            return False
    return True


def _of_arrays(moves: Moves) -> Moves:
    return tuple(move for move in moves if move[0].shape)


def _run(placed: Placed, moves: Moves, flags: Flags, done: list[Stage]) -> bool:
    """Whether the flags decide every branch."""
    for item in placed.items:
        if isinstance(item, Stage):
            follow(item, flags)
            done += [item] if item.storage.shape else []
            continue
        flag = flags.get(item.operands[0].root)
        if flag is None or not _run(item.parts[not flag], item.moves[not flag], flags, done):
            return False
    arriving = {to: flags[at] for to, at in moves if at in flags}
    for storage in (storage for move in moves for storage in move):
        flags.pop(storage, None)
    flags |= arriving
    return True


def _scalars_of(control: Control) -> Control:
    def scalars(storages: Sequence[Storage]) -> tuple[Storage, ...]:
        return tuple(storage for storage in storages if not storage.shape)

    def part(placed: Placed) -> Placed:
        items = (
            _scalars_of(item) if isinstance(item, Control) else item
            for item in placed.items
            if isinstance(item, Control) or not item.storage.shape
        )
        return Placed(tuple(items), scalars(placed.outputs))

    return replace(
        control,
        operands=scalars(control.operands),
        results=scalars(control.results),
        parts=tuple(map(part, control.parts)),
        inputs=scalars(control.inputs),
        overwritten=scalars(control.overwritten),
        moves=tuple(tuple(x for x in moves if not x[0].shape) for moves in control.moves),
    )


def unwind(loop: Control, given: Mapping[Storage, bool]) -> Unwound | None:
    """`given` are the flags before the loop."""
    primitive = loop.node.op
    if not isinstance(primitive, op.Loop) or primitive.count is None:
        return None
    if primitive.going is not None or not _is_plain(loop):
        return None
    (body,), (moves,), flags = loop.parts, loop.moves, dict(given)
    trades = _of_arrays(moves)
    memory = {storage: storage for move in trades for storage in move}
    passes: list[list[Stage]] = []
    work: list[Hashable] = []
    states: list[object] = []
    while (state := (dict(flags), dict(memory))) not in states:
        done: list[Stage] = []
        if len(states) > 2 * _LONGEST_PERIOD or not _run(body, moves, flags, done) or not done:
            return None
        states.append(state)
        passes.append([relocated(x, lambda s: memory.get(s.root, s.root)) for x in done])
        work.append((*done, *memory.values()))
        for to, at in as_swaps(trades):
            memory[to], memory[at] = memory[at], memory[to]
    # The flags may take some passes to settle, but the work has to repeat from the first.
    period = len(states) - states.index(state)
    if period > _LONGEST_PERIOD or work[period:] != work[: len(work) - period]:
        return None
    rest = _scalars_of(loop)
    is_idle = not rest.parts[0].items and not rest.moves[0]
    return Unwound(passes[:period], trades, None if is_idle else rest)
