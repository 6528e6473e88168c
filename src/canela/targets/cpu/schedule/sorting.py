"""Sorts each row as keys in scratch memory.

The merge sort itself is not stable. So a position is made part of its key, and where equal values
can be told apart, as zeros and NaNs can, they are put back in their first order afterwards.
"""

import math
from collections.abc import Callable

from canela.catalogue import casts
from canela.catalogue.formats import bits, is_nan
from canela.fusion.stages import Stage
from canela.graph import nodes as op
from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Store
from canela.ir.scalar import Expr, bitcast, convert, load, read
from canela.lowering.ordering import sort_key
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, within
from canela.targets.cpu.schedule.merging import MergeSort
from canela.targets.cpu.schedule.networks import Item
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT32, INT64
from canela.types.sizes import Size

_POSITION_BITS = 29
"""With 32 of a key and a leading 1, they make a normal float64, which compares fastest."""
_SHORT = 16
"""A row of unknown length has a smaller network for when it turns out to be this short."""


def _value_key(value: Expr) -> tuple[Item, Callable[[Expr], Expr]]:
    """The item, and what gives the answer from its last part. NaN becomes infinity."""
    if dtypes.is_float(value.dtype):
        key = scalar.apply("min", casts.widened(value), math.inf)
    else:
        key = convert(value, INT32) if value.dtype.itemsize < 4 else value
    return (key,), lambda part: casts.cast(part, value.dtype)


def _position_key(value: Expr, position: Expr, extent: Size) -> tuple[Item, Callable[[Expr], Expr]]:
    key = convert(sort_key(value), INT64)
    if value.dtype.itemsize == 8 or not sizes.nonnegative(2**_POSITION_BITS - extent):
        return (key ^ 2**63, position), lambda part: part
    packed = bitcast((key | 2**32) << _POSITION_BITS | position, FLOAT64)
    return (packed,), lambda part: bitcast(part, INT64) & 2**_POSITION_BITS - 1


def _greatest(part: Expr) -> Expr:
    return scalar.constant(dtypes.limits(part.dtype)[1], part.dtype)


def _restoring(
    frame: Frame, items: Loop, width: int, value: Expr, store: Callable[[Size, Expr], Store]
) -> tuple[Body, Body, Body]:
    """What runs before a row of floats is read, as it is read, and once the result is stored."""
    given = frame.allocate("given", value.dtype, items.stop)
    seen = frame.variable("seen", BOOL, width)
    sign = 1 << dtypes.bits(value.dtype) - 1
    is_special = is_nan(casts.widened(value)) | scalar.equal(bits(value), sign)
    noting = Store(given, items.counter, (value,)), Assign(seen, read(seen) | is_special)
    needed = read(seen)
    for _ in range(width.bit_length() - 1):
        needed = scalar.half(needed, False) | scalar.half(needed, True)
    zeros, nans = frame.variable("zeros", INT64), frame.variable("nans", INT64)
    wide = casts.widened(original := load(given, items.counter))
    counting = (
        Assign(zeros, read(zeros) + convert(wide < 0, INT64)),
        Assign(nans, read(nans) - convert(is_nan(wide), INT64)),
    )
    placing: Body = ()
    for free, belongs in ((zeros, scalar.equal(wide, 0)), (nans, is_nan(wide))):
        place = frame.values.position(read(free), items.stop)
        placing += (If(belongs, (store(place, original), Assign(free, read(free) + 1))),)
    start = Assign(zeros, scalar.index(0)), Assign(nans, scalar.index(items.stop))
    repair = If(needed, start + items.serial(counting) + items.serial(placing))
    return (Assign(seen, scalar.constant(False, BOOL)),), noting, (repair,)


def nest(frame: Frame, stage: Stage) -> Body:
    node, machine = stage.value, frame.machine
    assert isinstance(node.op, op.Sort)
    (operand,), extent = node.operands, node.shape[-1]
    loops, position = frame.space([stage])
    point, written = locate(stage, position)
    items = Loop.over(frame.counter("item", extent), extent)
    value = frame.values.of(stage, operand, (*point[:-1], items.counter))
    if node.op.positions:
        item, answer = _position_key(value, scalar.index(items.counter), extent)
    else:
        item, answer = _value_key(value)

    def store(place: Size, result: Expr) -> Store:
        return frame.store(stage.storage, (*written[:-1], place), result)

    lanes = machine.vector_bytes // item[0].dtype.itemsize
    block = max(items.fitted(lanes * min(machine.registers // 2 // len(item), 8)), 4)
    padded = sizes.ceil_divide(extent, block) * block
    room = 2 * sizes.maximum(padded, _SHORT)
    buffers = [frame.allocate("keys", part.dtype, room) for part in item]
    width = max(items.fitted(lanes), 2)
    before, noting, after = (
        _restoring(frame, items, width, value, store) if dtypes.is_float(node.dtype) else ((),) * 3
    )
    keys = (Store(b, items.counter, (part,)) for b, part in zip(buffers, item, strict=True))
    fill = items.vector(width, (*noting, *keys))

    def by_merging(block: int, padded: Size) -> Body:
        method = MergeSort(frame, buffers, min(lanes, block // 2), block, padded)
        ends = Loop.over(frame.counter("end", block), block)
        padding = tuple(
            Store(buffer, padded - block + ends.counter, (_greatest(part),))
            for buffer, part in zip(buffers, item, strict=True)
        )
        result = store(items.counter, answer(load(buffers[-1], method.result + items.counter)))
        padded_row = ends.vector(method.width, padding) + fill
        return padded_row + method.body() + items.vector(width, (result,))

    body = by_merging(block, padded)
    if not isinstance(extent, int):
        body = (If(scalar.index(extent) <= _SHORT, by_merging(_SHORT, _SHORT), body),)
    return within(loops, before + body + after)
