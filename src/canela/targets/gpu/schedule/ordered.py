"""Kernels in which each thread walks an axis in order: scans, float products and scatters."""

from canela.fusion.indexing import insert
from canela.fusion.stages import Stage
from canela.graph import nodes as op
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, If, While
from canela.ir.scalar import Expr, read
from canela.lowering import combining
from canela.targets.gpu.schedule import teams
from canela.targets.gpu.schedule.frame import Frame, Grid, below, repeat, spread, when
from canela.targets.gpu.schedule.spaces import locate
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Shape, Size, Symbol, axes


def scan(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    node, team = stage.value, teams.share(frame, 1)
    assert isinstance(node.op, op.Scan)
    point, written = locate(stage, team.position)
    step, extent = point[node.op.axis], node.shape[node.op.axis]
    value, total = (
        frame.values.of(stage, node.operands[0], point),
        frame.variable("total", node.dtype),
    )
    store = frame.store(stage.storage, written, read(total))
    body: Body = Assign(total, value), store
    if isinstance(step, Symbol):
        running = Assign(total, node.op.combine.expand([read(total), value])), store
        body = For(step, 0, sizes.minimum(extent, 1), body), For(step, 1, extent, running)
    return team.grid, team.on_row(body)


def product(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    node, team = stage.value, teams.share(frame, 1)
    assert isinstance(node.op, op.Reduce)
    (x,), (axis,) = node.operands, node.op.axes
    point, written = locate(stage, team.position)
    step, total = frame.counter("step", x.shape[axis]), frame.variable("total", node.dtype)
    factor = frame.values.of(stage, x, insert(point, axis, step))
    body = (
        Assign(total, combining.identity("multiply", node.dtype)),
        *repeat(step, x.shape[axis], (Assign(total, read(total) * factor),)),
        frame.store(stage.storage, written, read(total)),
    )
    return team.grid, team.on_row(body)


def scatter(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    node = stage.value
    assert isinstance(node.op, op.Scatter)
    grid, body = (_by_destination if node.op.grouped else _in_order)(frame, stage, node.op)
    return grid, when(below([(0, sizes.product(node.shape))]), body)


def _in_order(frame: Frame, stage: Stage, primitive: op.Scatter) -> tuple[Grid, Body]:
    """A thread for each position along the axes that the indices leave apart."""
    _, values, *indices = stage.value.operands
    team = teams.share(frame, 1)
    point = locate(stage, team.position)[0]
    target = frame.values.indexed(stage, indices, point, stage.value.shape)
    value = frame.values.of(stage, values, point)
    if primitive.combine:
        value = primitive.combine.expand([frame.fetch(stage.storage, target), value])
    body: Body = (frame.store(stage.storage, target, value),)
    for counter, size in reversed(list(zip(stage.point, values.shape, strict=True))):
        if counter not in axes(stage.domain):
            body = repeat(counter, size, body)
    return team.grid, team.on_row(body)


def _by_destination(frame: Frame, stage: Stage, primitive: op.Scatter) -> tuple[Grid, Body]:
    """A thread for each value. The first of those with one destination takes them all."""
    node, threads = stage.value, frame.architecture.block
    _, values, *indices = node.operands
    *rows, count = values.shape
    # The sorted axis runs slowest, so that neighbouring threads write neighbouring elements.
    shape = (count, *rows)
    grid = Grid(sizes.ceil_divide(values.size, threads), threads)
    first, *row = counters = frame.counters("at", shape)

    def target(position: Size) -> Shape:
        return frame.values.indexed(stage, indices, (*row, position), node.shape)

    def joins(position: Size) -> Expr:
        same = scalar.constant(True, BOOL)
        for a, b in zip(target(position), target(first), strict=True):
            same = same if a == b else same & scalar.equal(scalar.index(a), scalar.index(b))
        return same

    step, total = frame.variable("step", INT64), frame.variable("total", node.dtype)
    here = frame.values.clamped(read(step), count)
    value = frame.values.of(stage, values, (*row, here))
    if primitive.combine:
        value = primitive.combine.expand([read(total), value])
    take = Assign(total, value), Assign(step, read(step) + 1)
    walk = (
        Assign(step, scalar.index(first)),
        Assign(total, frame.fetch(stage.storage, target(first))),
        While((read(step) < scalar.index(count)) & joins(here), take),
        frame.store(stage.storage, target(first), read(total)),
    )
    leads = (scalar.index(first) < 1) | ~joins(sizes.maximum(first - 1, 0))
    return grid, spread(counters, grid.unit * threads + grid.thread, shape, (If(leads, walk),))
