"""The loop nests whose order matters: scans, scatters, compaction and binary search."""

from canela.fusion.stages import Stage
from canela.graph import nodes as op
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, If, While
from canela.ir.scalar import Expr, read
from canela.lowering.ordering import sort_key
from canela.targets.cpu.schedule import lanes
from canela.targets.cpu.schedule.accumulators import Accumulator
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, piece, within
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, UINT8
from canela.types.sizes import Shape, Size, Symbol, axes

_BLOCK = 32
_UNROLLED = 8


def _at(index: Shape, counter: Size, value: Size) -> Shape:
    return tuple(value if position == counter else position for position in index)


def _across(frame: Frame, stage: Stage, loops: list[Loop], value: Expr) -> tuple[Loop | None, int]:
    """Take out the innermost loop for the lanes, if the last axis is one of the independent."""
    if not loops or stage.point[-1:] != axes(stage.domain)[-1:]:
        return None, 1
    vector = loops.pop()
    return vector, vector.fitted(lanes.lane_count(frame.machine, scalar.postorder([value])))


def scan(frame: Frame, stage: Stage) -> Body:
    node = stage.value
    assert isinstance(node.op, op.Scan)
    loops, position = frame.space([stage])
    point, written = locate(stage, position)
    step, extent = point[node.op.axis], node.shape[node.op.axis]
    value = frame.values.of(stage, node.operands[0], point)
    first = frame.values.of(stage, node.operands[0], _at(point, step, 0) if step != 0 else point)
    if not isinstance(step, Symbol):
        return within(loops, (frame.store(stage.storage, written, first),))
    vector, width = _across(frame, stage, loops, value)
    head, rest = Loop.over(step, sizes.minimum(extent, 1)), Loop(step, 1, extent, (extent - 1,))
    if vector:
        before = frame.load(stage.storage, _at(written, step, step - 1))
        opening, running = (
            vector.vector(width, (frame.store(stage.storage, written, x),))
            for x in (value, node.op.combine.expand([before, value]))
        )
    else:
        total = frame.variable("total", node.dtype)
        store = frame.store(stage.storage, written, read(total))
        opening = Assign(total, value), store
        running = Assign(total, node.op.combine.expand([read(total), value])), store
    return within(loops, head.serial(opening) + rest.serial(running))


def scatter(frame: Frame, stage: Stage) -> Body:
    node = stage.value
    assert isinstance(node.op, op.Scatter)
    _, values, *indices = node.operands
    loops, position = frame.space([stage])
    point = locate(stage, position)[0]
    target = frame.values.indexed(stage, indices, point, node.shape)
    value = frame.values.of(stage, values, point)
    vector, width = _across(frame, stage, loops, value)
    if node.op.combine:
        value = node.op.combine.expand([frame.load(stage.storage, target), value])
    own = axes(stage.domain)
    loops += [
        Loop.over(counter, size)
        for counter, size in zip(stage.point, values.shape, strict=True)
        if counter != 0 and counter not in own
    ]
    body: Body = (frame.store(stage.storage, target, value),)
    body = within(loops, vector.vector(width, body) if vector else body)
    size = sizes.product(node.shape)
    return body if sizes.nonnegative(size - 1) else (If(scalar.index(size) > 0, body),)


def nonzero(frame: Frame, stage: Stage) -> Body:
    """Every position is written at the next free place, which moves on only past a true one.

    A vector test first lets it skip each block that has none.
    """
    (mask,), (count,) = stage.value.operands, stage.value.shape
    found, step = frame.variable("found", INT64), frame.variable("step", INT64)
    blocks = sizes.ceil_divide(mask.size, _BLOCK)
    number = frame.counter("block", blocks)
    block = piece(frame.counter("lane", mask.size), mask.size, number, _BLOCK)
    seen = Accumulator.make(frame, "maximum", UINT8, _BLOCK, _BLOCK, blocks=False)
    ahead = scalar.convert(frame.values.of(stage, mask, (block.counter,)), UINT8)
    has_any = frame.variable("has_any", BOOL)
    test = (
        *seen.start(0),
        *block.vector(_BLOCK, tuple(seen.take(ahead, 0))),
        Assign(has_any, scalar.unequal(seen.result(fold=True), 0)),
    )
    truth = frame.values.of(stage, mask, (frame.values.position(read(step), mask.size),))
    place = frame.values.position(read(found), count)
    more = (read(found) < scalar.index(count)) & (read(step) < scalar.index(block.stop))
    body = (
        frame.store(stage.storage, (place,), read(step)),
        Assign(found, read(found) + scalar.convert(truth, INT64)),
        Assign(step, read(step) + 1),
    )
    # With more than a block's worth still to be found, this block is a whole one.
    has_room = read(found) + _BLOCK < scalar.index(count)
    unchecked = For(frame.counter("turn", _BLOCK), 0, _BLOCK, body * _UNROLLED, _UNROLLED)
    walk = If(has_room, (unchecked,), (While(more, body),))
    visit = If(read(has_any), (Assign(step, scalar.index(block.start)), walk))
    return Assign(found, scalar.constant(0, INT64)), For(number, 0, blocks, (*test, visit))


def search(frame: Frame, stage: Stage) -> Body:
    """Halving with no branch on the data, so that all lanes take the same steps."""
    node = stage.value
    assert isinstance(node.op, op.Search)
    ordered, values = node.operands
    loops, position = frame.space([stage])
    point, written = locate(stage, position)
    vector = loops.pop() if loops else None
    width = vector.fitted(16) if vector else 1
    value = sort_key(frame.values.of(stage, values, point))
    key = frame.variable("key", value.dtype, width)
    low, length = frame.variable("low", INT64, width), frame.variable("length", INT64)
    half = read(length) >> 1
    place = frame.values.position(read(low) + half - 1, ordered.size)
    probe = sort_key(frame.values.of(stage, ordered, (place,)))
    passed = probe < read(key) if node.op.side == "left" else probe <= read(key)
    halve = (
        Assign(low, scalar.select(passed, read(low) + half, read(low))),
        Assign(length, read(length) - half),
    )
    body: Body = (
        Assign(key, value),
        Assign(low, scalar.constant(0, INT64)),
        Assign(length, scalar.index(ordered.size + 1)),
        While(read(length) > 1, halve),
        frame.store(stage.storage, written, read(low)),
    )
    return within(loops, vector.vector(width, body) if vector else body)
