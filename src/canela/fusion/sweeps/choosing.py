"""Finds the runs of kernels, and the loops, that are better off as one sweep."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from canela.fusion.controls import Control
from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.fusion.sweeps.halos import with_halos
from canela.fusion.sweeps.reach import lay_out
from canela.fusion.sweeps.skewing import skewed
from canela.fusion.sweeps.strands import can_sweep, lies_as_its_root, relocated, strands_of
from canela.fusion.sweeps.unwinding import Flags, follow, unwind
from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Shape, Size, estimate

_MOST_STAGES = 64
_MOST_COST = 4000
_CACHES = 2
"""An array is large if it fills the cache so many times."""
_LOOP_CACHES = 6
"""Likewise in a loop, whose arrays would at least stay in the last cache."""
_UNKNOWN_IS_LARGER = 8
"""Than its estimate. A sweep loses little on a small array, and gains much on a large one."""

_Item: TypeAlias = Group | Control


def _guess(size: Size) -> int:
    return size if isinstance(size, int) else estimate(size) * _UNKNOWN_IS_LARGER


def _is_large(shape: Shape, storage: Storage, cache_bytes: int) -> bool:
    return _guess(sizes.product(shape) * storage.dtype.itemsize) >= _CACHES * cache_bytes


def _is_affordable(stages: Sequence[Stage]) -> bool:
    return len(stages) <= _MOST_STAGES and sum(stage.cost for stage in stages) <= _MOST_COST


def _touched(item: _Item) -> set[Storage]:
    if isinstance(item, Control):
        return {storage.root for storage in (*item.operands, *item.results)}
    return {s.root for stage in item.stages for s in (stage.storage, *stage.sources.values())}


def _stages(run: Sequence[Group]) -> list[Stage]:
    return [relocated(stage, lambda s: s.root) for group in run for stage in group.stages]


def _spills(run: Sequence[Group], cache_bytes: int) -> set[Storage]:
    """The large arrays that the groups write, and read again after they have left the cache."""
    users = Counter(storage for group in run for storage in _touched(group))
    return {
        stage.storage.root
        for group in run
        for stage in group.stages
        if _is_large(stage.domain, stage.storage, cache_bytes)
        if users[stage.storage.root] > 1
        or (
            stage.storage in group.private
            and _is_large(stage.domain[group.shared :], stage.storage, cache_bytes)
        )
    }


def _runs(items: Sequence[_Item], start: int) -> Iterator[list[Group]]:
    """Those from `start` on that might be swept, the longest first."""
    run: list[Group] = []
    for item in items[start : start + _MOST_STAGES]:
        if not isinstance(item, Group) or item.sweep or item.riders:
            break
        if not all(can_sweep(stage) and lies_as_its_root(stage) for stage in item.stages):
            break
        if not _is_affordable([stage for group in (*run, item) for stage in group.stages]):
            break
        run.append(item)
    return (run[:length] for length in range(len(run), 0, -1))


def _merged(
    items: Sequence[_Item], merge: Callable[[int, Sequence[Group]], Group | None]
) -> list[_Item]:
    result: list[_Item] = []
    start = 0
    while start < len(items):
        item, length = items[start], 1
        for run in _runs(items, start):
            if merged := merge(start, run):
                item, length = replace(merged, cut=run[0].cut), len(run)
                break
        result.append(item)
        start += length
    return result


def _in_rings(items: Sequence[_Item], outputs: Sequence[Storage], cache_bytes: int) -> list[_Item]:
    last = {storage: k for k, item in enumerate(items) for storage in _touched(item)}
    first = {s: k for k, item in reversed(list(enumerate(items))) for s in _touched(item)}
    last |= {storage.root: len(items) for storage in outputs}

    def merge(start: int, run: Sequence[Group]) -> Group | None:
        written = [stage.storage for group in run for stage in group.stages]
        born = {s.root for s in written if s.role == "temporary" and first[s.root] >= start}
        if born.isdisjoint(_spills(run, cache_bytes)):
            return None
        kept = {storage for storage in born if last[storage] >= start + len(run)}
        return with_halos(_stages(run), born, kept, cache_bytes)

    return _merged(items, merge)


def _in_place(items: Sequence[_Item], cache_bytes: int) -> list[_Item]:
    def merge(_: int, run: Sequence[Group]) -> Group | None:
        # What stays within a group's tiles today would go through memory.
        if any(group.private for group in run) or not _spills(run, cache_bytes):
            return None
        layout = lay_out(strands := strands_of(_stages(run)), cache_bytes)
        return skewed(strands, layout, cache_bytes) if layout and layout.is_stencil else None

    return _merged(items, merge)


def _with_count(loop: Control, count: Size) -> Control:
    node = loop.node
    assert isinstance(node.op, op.Loop)
    primitive = replace(node.op, count=count)
    return replace(
        loop, node=Node(primitive, node.operands, (), node.dtype, node.location, node.scope)
    )


def _across_passes(loop: Control, flags: Flags, cache_bytes: int) -> list[_Item] | None:
    """Where sizes are symbolic the loop stays as well, and takes the passes if they are small."""
    if (unwound := unwind(loop, flags)) is None:
        return None
    primitive = loop.node.op
    assert isinstance(primitive, op.Loop)
    assert primitive.count is not None
    stages = [stage for each in unwound.passes for stage in each]
    swept = (sizes.product(stage.domain) * stage.storage.dtype.itemsize for stage in stages)
    largest, least = max(swept, key=estimate), _LOOP_CACHES * cache_bytes
    if _guess(largest) < least or not _is_affordable(stages):
        return None
    strands = [x for turn, each in enumerate(unwound.passes) for x in strands_of(each, turn)]
    is_large = sizes.minimum(sizes.maximum(largest - least + 1, 0), 1)
    count = sizes.maximum(primitive.count, 0) * is_large
    if count == 0 or (layout := lay_out(strands, cache_bytes)) is None:
        return None
    if (group := skewed(strands, layout, cache_bytes, count, primitive.counter)) is None:
        return None
    plain = [] if is_large == 1 else [_with_count(loop, primitive.count * (1 - is_large))]
    rest = [_with_count(unwound.rest, count)] if unwound.rest else []
    return [*plain, *rest, replace(group, loop=loop, trades=unwound.trades)]


def _over_loops(items: Sequence[_Item], cache_bytes: int) -> list[_Item]:
    result: list[_Item] = []
    flags: Flags = {}
    for item in items:
        if isinstance(item, Group):
            result.append(item)
            for stage in item.stages:
                follow(stage, flags)
        else:
            result += _across_passes(item, flags, cache_bytes) or [item]
            flags = {storage: x for storage, x in flags.items() if storage not in _touched(item)}
    return result


def with_sweeps(
    items: Sequence[_Item], outputs: Sequence[Storage], cache_bytes: int
) -> list[_Item]:
    """`cache_bytes` is how much one thread can count on keeping near."""
    return _over_loops(_in_place(_in_rings(items, outputs, cache_bytes), cache_bytes), cache_bytes)
