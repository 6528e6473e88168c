"""The loop nests whose order matters: scans, scatters, compaction and binary search."""

from canela.fusion.stages import Stage
from canela.graph import nodes as op
from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, While
from canela.ir.scalar import Expr, read
from canela.lowering.ordering import sort_key
from canela.targets.cpu.schedule import lanes
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, within
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Shape, Size, Symbol, axes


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
    """Every position is written at the next free place, which moves on only past a true one."""
    (mask,), (count,) = stage.value.operands, stage.value.shape
    found, step = frame.variable("found", INT64), frame.variable("step", INT64)
    truth = frame.values.of(stage, mask, (frame.values.position(read(step), mask.size),))
    place = frame.values.position(read(found), count)
    more = (read(found) < scalar.index(count)) & (read(step) < scalar.index(mask.size))
    body = (
        frame.store(stage.storage, (place,), read(step)),
        Assign(found, read(found) + scalar.convert(truth, INT64)),
        Assign(step, read(step) + 1),
    )
    zero = scalar.constant(0, INT64)
    return Assign(found, zero), Assign(step, zero), While(more, body)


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
