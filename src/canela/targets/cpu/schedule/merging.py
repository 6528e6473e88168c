"""A merge sort in scratch memory, whose steps are sorting networks on blocks of vectors.

Every second run is stored backwards, so that two neighbours rise and then fall. A merge takes from
both ends of that, and needs no test for the end of either run (Sedgewick's bitonic merge).
"""

from collections.abc import Sequence
from dataclasses import dataclass

from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, If, Store
from canela.ir.scalar import Buffer, Expr, convert, read
from canela.targets.cpu.schedule import networks
from canela.targets.cpu.schedule.frame import Frame, Loop
from canela.targets.cpu.schedule.networks import Item
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size


@dataclass(frozen=True)
class MergeSort:
    frame: Frame
    buffers: Sequence[Buffer]
    """One for each part of an item, with room for two copies of the padded row."""
    width: int
    block: int
    """How many items a network takes."""
    padded: Size
    """A multiple of `block`."""

    @property
    def result(self) -> Size:
        """Where the sorted items start, since each level of merges moves them to the other copy."""
        if isinstance(self.padded, int):
            return (self.padded // self.block - 1).bit_length() % 2 * self.padded
        return self._size(self._levels) % 2 * self.padded

    @property
    def _levels(self) -> Expr:
        return _bit_length(scalar.index(self.padded // self.block - 1))

    def body(self) -> Body:
        """Sorts the first copy. Runs merge as soon as they are whole, while a cache holds them."""
        frame, count = self.frame, self.padded // self.block
        if count == 1:
            return self._sort_block(0)
        blocks = Loop.over(frame.counter("block", count), count)
        number, level = scalar.index(blocks.counter), frame.counter("level", 64)
        is_last = scalar.equal(number, scalar.index(count - 1))
        levels = scalar.select(is_last, self._levels, _bit_length(number ^ (number + 1)) - 1)
        merges = For(level, 0, self._size(levels), self._merge(blocks.counter, level))
        return blocks.serial((*self._sort_block(blocks.counter), merges))

    def _size(self, value: Expr) -> Size:
        return sizes.symbol(self.frame.name("at"), definition=value)

    def _load(self, start: Size) -> list[Item]:
        offsets = (start + k for k in range(0, self.block, self.width))
        return [tuple(scalar.load(buffer, at) for buffer in self.buffers) for at in offsets]

    def _store(self, vectors: Sequence[Item], start: Size, lane: Size, step: int) -> Body:
        return tuple(
            Store(buffer, start + step * (k * self.width + lane), (part,))
            for k, item in enumerate(vectors)
            for buffer, part in zip(self.buffers, item, strict=True)
        )

    def _sort_block(self, number: Size) -> Body:
        lanes = Loop.over(self.frame.counter("lane", self.width), self.width)
        lane, start = lanes.counter, number * self.block
        body, vectors = networks.sort(self.frame, self._load(start + lane), self.width)
        stores = self._store(vectors, start, lane, 1)
        if number != 0:
            backwards = self._store(vectors, start + self.block - 1, lane, -1)
            stores = (If(_is_odd(scalar.index(number)), backwards, stores),)
        return lanes.vector(self.width, body + stores)

    def _merge(self, last: Size, level: Size) -> Body:
        """Makes the run of up to `2 << level` blocks that ends with the block `last`."""
        frame, block, shift = self.frame, self.block, scalar.index(level + 1)
        run = scalar.index(last) >> shift
        start, stop = self._size(run << shift) * block, (last + 1) * block
        source, target = level % 2 * self.padded, (level + 1) % 2 * self.padded
        lanes = Loop.over(frame.counter("lane", self.width), self.width)
        lane, done = lanes.counter, sizes.symbol(frame.name("done"))
        low = frame.variable("low", INT64)
        front = source + self._size(read(low)) + lane
        back = front + stop - start - done - block
        pairs = [*zip(self._load(front), self._load(back), strict=True)]
        least = [networks.ordered(left, right)[0] for left, right in pairs]
        taken = frame.variable("taken", INT64)
        body, vectors = networks.sort_bitonic(frame, least, self.width)
        backwards = self._store(vectors, target + stop - 1 - done, lane, -1)
        step = (
            Assign(taken, self._leading(pairs, lane)),
            *body,
            If(_is_odd(run), backwards, self._store(vectors, target + start + done, lane, 1)),
            Assign(low, read(low) + read(taken)),
        )
        steps = For(done, 0, stop - start, lanes.vector(self.width, step), block)
        return Assign(low, scalar.index(start)), steps

    def _leading(self, pairs: Sequence[tuple[Item, Item]], lane: Size) -> Expr:
        """How many pairs come before the first whose right item is the lesser."""
        dtype = dtypes.signed(self.buffers[0].dtype)
        count = scalar.constant(self.block, dtype)
        for k, (left, right) in reversed([*enumerate(pairs)]):
            count = scalar.select(networks.precedes(right, left), k * self.width, count)
        count += convert(scalar.index(lane), dtype)
        for _ in range(self.width.bit_length() - 1):
            count = scalar.apply("min", scalar.half(count, False), scalar.half(count, True))
        return convert(count, INT64)


def _bit_length(number: Expr) -> Expr:
    return 64 - scalar.apply("clz", number)


def _is_odd(number: Expr) -> Expr:
    return scalar.unequal(number & 1, 0)
