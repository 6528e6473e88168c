"""Packs blocks with known lifetimes into one stretch of memory, in a single sweep over time."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from itertools import islice
from typing import TypeAlias

from canela.plan.steps import Block
from canela.types.abi import ALIGNMENT
from canela.types.sizes import Size, ceil_divide, maximum, nonnegative

Lifetime: TypeAlias = tuple[int, int]
"""The first and last time of use, both included."""

_CANDIDATES = 8
"""How many free slots a symbolic size is compared with, which keeps the sweep linear."""
_WIDENINGS = 8
"""How often a slot may grow to a maximum that does not simplify, which keeps sizes short."""


def pack(lifetimes: Mapping[Block, Lifetime]) -> tuple[dict[Block, Size], Size]:
    """The aligned offset of each block, and the size of the whole."""
    blocks = list(lifetimes)
    events = sorted(
        (time, is_end, number)
        for number, lifetime in enumerate(lifetimes.values())
        for is_end, time in enumerate(lifetime)
    )
    heap, slots = _Heap(), _Slots()
    places: dict[Block, int] = {}
    for _, is_end, number in events:
        block = blocks[number]
        size = block.bytes
        if isinstance(size, int):
            size = max(size + -size % ALIGNMENT, ALIGNMENT)
            if is_end:
                heap.give(places[block], size)
            else:
                places[block] = heap.take(size)
        elif is_end:
            slots.give(places[block])
        else:
            places[block] = slots.take(size)
    starts: list[Size] = [heap.end]
    for size in slots.sizes:
        starts.append(starts[-1] + ceil_divide(maximum(size, 0), ALIGNMENT) * ALIGNMENT)
    offsets = {
        b: place if isinstance(b.bytes, int) else starts[place] for b, place in places.items()
    }
    return offsets, starts[-1]


class _Heap:
    """Best fit among holes that merge with their neighbours."""

    def __init__(self) -> None:
        self.end = 0
        self.by_size: list[tuple[int, int]] = []
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        index = bisect_left(self.by_size, (size, 0))
        if index < len(self.by_size):
            start = self.by_size[index][1]
            end = self._remove(start)
            if start + size < end:
                self._add(start + size, end)
            return start
        start = self.start_of.get(self.end, self.end)
        if start < self.end:
            self._remove(start)
        self.end = start + size
        return start

    def give(self, start: int, size: int) -> None:
        end = start + size
        if end in self.end_of:
            end = self._remove(end)
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self.end_of[start], self.start_of[end] = end, start
        insort(self.by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self.end_of.pop(start)
        del self.start_of[end], self.by_size[bisect_left(self.by_size, (end - start, start))]
        return end


class _Slots:
    """Room for symbolic sizes. A slot holds one block at a time, and is as large as the largest."""

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self.widenings: list[int] = []
        self.free: dict[Size, list[int]] = {}

    def take(self, size: Size) -> int:
        if size in self.free:
            return self._claim(size, size)
        recent = list(islice(reversed(self.free), _CANDIDATES))
        for held in recent:
            if nonnegative(held - size):
                return self._claim(held, held)
        for held in recent:
            if nonnegative(size - held):
                return self._claim(held, size)
        for held in recent:
            if self.widenings[self.free[held][-1]] < _WIDENINGS:
                self.widenings[self.free[held][-1]] += 1
                return self._claim(held, maximum(held, size))
        self.sizes.append(size)
        self.widenings.append(0)
        return len(self.sizes) - 1

    def give(self, slot: int) -> None:
        self.free.setdefault(self.sizes[slot], []).append(slot)

    def _claim(self, held: Size, size: Size) -> int:
        slot = self.free[held].pop()
        if not self.free[held]:
            del self.free[held]
        self.sizes[slot] = size
        return slot
