"""Sorts each row in scratch memory: by counting ranks if it is short, else by radix."""

from dataclasses import dataclass

from canela.fusion.stages import Stage
from canela.graph import nodes as op
from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Statement, Store
from canela.ir.scalar import Buffer, Expr, convert, load, read
from canela.lowering.ordering import sort_key
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, within
from canela.types import dtypes, sizes
from canela.types.dtypes import INT32, INT64
from canela.types.sizes import Size

_COUNTED = 160
"""The longest row for which comparing all pairs, in vectors, beats the passes of a radix sort."""


@dataclass(frozen=True)
class _Row:
    """Two copies of a row's keys, and of what travels with them."""

    frame: Frame
    extent: Size
    keys: Buffer
    cargo: Buffer

    def loop(self) -> Loop:
        return Loop.over(self.frame.counter("item", self.extent), self.extent)

    def move(self, item: Size, source: Size, rank: Expr, target: Size) -> list[Statement]:
        place = self.frame.values.position(rank, self.extent) + target
        return [Store(b, place, (load(b, source + item),)) for b in (self.keys, self.cargo)]

    def by_counting(self) -> Body:
        """From the second copy to the first."""
        frame, extent = self.frame, self.extent
        items, others = self.loop(), self.loop()
        wide = INT64 if self.keys.dtype.itemsize == 8 else INT32
        width = items.fitted(2 * frame.machine.vector_bytes // wide.itemsize)
        ranks, rank = frame.allocate("ranks", wide, _COUNTED), frame.variable("rank", wide, width)
        mine, other = (load(self.keys, extent + loop.counter) for loop in (items, others))
        earlier, later = (convert(scalar.index(loop.counter), wide) for loop in (others, items))
        before = (other < mine) | (scalar.equal(other, mine) & (earlier < later))
        count = (
            Assign(rank, scalar.constant(0, wide)),
            *others.serial((Assign(rank, read(rank) + convert(before, wide)),)),
            Store(ranks, items.counter, (read(rank),)),
        )
        moves = self.move(items.counter, extent, convert(load(ranks, items.counter), INT64), 0)
        return items.vector(width, count) + items.serial(tuple(moves))

    def by_radix(self) -> Body:
        """Least significant byte first, back and forth between the copies, ending in the first."""
        frame, extent, digits = self.frame, self.extent, self.keys.dtype.itemsize
        counts = frame.allocate("counts", INT64, 256)
        items, bins = self.loop(), Loop.over(frame.counter("bin", 256), 256)
        passes = Loop.over(frame.counter("pass", digits), digits)
        target = (digits - 1 - passes.counter) % 2 * extent
        key = load(self.keys, extent - target + items.counter)
        digit = key >> convert(scalar.index(8 * passes.counter), key.dtype) & 255
        slot = frame.values.position(convert(digit, INT64), 256)
        total, place = frame.variable("total", INT64), frame.variable("place", INT64)
        zero = scalar.constant(0, INT64)
        running = (
            Assign(place, load(counts, bins.counter)),
            Store(counts, bins.counter, (read(total),)),
            Assign(total, read(total) + read(place)),
        )
        scatter = (
            Assign(place, load(counts, slot)),
            Store(counts, slot, (read(place) + 1,)),
            *self.move(items.counter, extent - target, read(place), target),
        )
        return passes.serial((
            *bins.vector(8, (Store(counts, bins.counter, (zero,)),)),
            *items.serial((Store(counts, slot, (load(counts, slot) + 1,)),)),
            Assign(total, zero),
            *bins.serial(running),
            *items.serial(scatter),
        ))  # fmt: skip


def nest(frame: Frame, stage: Stage) -> Body:
    node = stage.value
    assert isinstance(node.op, op.Sort)
    (operand,), extent = node.operands, node.shape[-1]
    loops, position = frame.space([stage])
    point, written = locate(stage, position)
    items = Loop.over(frame.counter("item", extent), extent)
    value = frame.values.of(stage, operand, (*point[:-1], items.counter))
    # What travels with each key is the answer itself: the position, or the value with its own bits.
    cargo = scalar.index(items.counter) if node.op.positions else value
    keys = frame.allocate("keys", dtypes.unsigned(operand.dtype), 2 * extent)
    row = _Row(frame, extent, keys, frame.allocate("cargo", cargo.dtype, 2 * extent))
    width = items.fitted(frame.machine.vector_bytes // 4)

    def sorted_from(start: Size, method: Body) -> Body:
        fill = (
            Store(keys, start + items.counter, (sort_key(value),)),
            Store(row.cargo, start + items.counter, (cargo,)),
        )
        return items.vector(width, fill) + method

    short = scalar.index(extent) <= _COUNTED
    radix_start = extent * (keys.dtype.itemsize % 2)
    if sizes.nonnegative(_COUNTED - extent):
        body = sorted_from(extent, row.by_counting())
    elif sizes.nonnegative(extent - _COUNTED):
        body = sorted_from(radix_start, row.by_radix())
    else:
        body = (
            If(
                short,
                sorted_from(extent, row.by_counting()),
                sorted_from(radix_start, row.by_radix()),
            ),
        )
    result = frame.store(
        stage.storage, (*written[:-1], items.counter), load(row.cargo, items.counter)
    )
    return within(loops, body + items.vector(width, (result,)))
