"""The loop nests of reductions: along the lanes for the last axis, and across them for another."""

from collections.abc import Sequence

from canela.fusion.indexing import insert
from canela.fusion.stages import Stage
from canela.graph.nodes import Reduce
from canela.hardware.machine import Machine
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, Store
from canela.ir.scalar import Expr
from canela.lowering import combining
from canela.passes.cpu import summation
from canela.targets.cpu.schedule import lanes, pointwise, prefetching
from canela.targets.cpu.schedule.accumulators import Accumulator
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, piece, within
from canela.types import dtypes, sizes
from canela.types.sizes import Shape, Size

_STREAMS = 8
"""Rows read side by side: few enough for the prefetchers, and for one set of the cache."""


def primitive(stage: Stage) -> Reduce:
    assert isinstance(stage.value.op, Reduce)
    return stage.value.op


def extent(stage: Stage) -> Size:
    return stage.value.operands[0].shape[primitive(stage).axes[0]]


def fixed_lanes(machine: Machine, stage: Stage) -> int | None:
    """The number of accumulators, where it decides the result's bits."""
    kind, dtype = primitive(stage).kind, stage.value.dtype
    if dtypes.is_float(dtype) and kind in ("add", "multiply"):
        return summation.lanes(machine, dtype) if kind == "add" else 1
    return None


def _swept(frame: Frame, stage: Stage, position: Shape) -> Loop:
    reduce = primitive(stage)
    counter = frame.counter("along", extent(stage))
    if reduce.chunk is None:
        return Loop.over(counter, extent(stage))
    return piece(counter, extent(stage), locate(stage, position)[0][reduce.axes[0]], reduce.chunk)


def _element(frame: Frame, stage: Stage, position: Shape, along: Size) -> Expr:
    reduce, point = primitive(stage), locate(stage, position)[0]
    (axis,) = reduce.axes
    if reduce.chunk:
        point = point[:axis] + point[axis + 1 :]
    return frame.values.of(stage, stage.value.operands[0], insert(point, axis, along))


def row_nest(frame: Frame, maps: Sequence[Stage], reductions: Sequence[Stage]) -> Body:
    """Reductions over one last axis, with the pointwise stages that run in the same loop."""
    loops, position = frame.space([*reductions, *maps])
    swept = _swept(frame, reductions[0], position)
    stores = pointwise.compute(frame, maps, [*maps, *reductions], (*position, swept.counter))
    elements = [_element(frame, stage, position, swept.counter) for stage in reductions]
    fixed = [n for stage in reductions if (n := fixed_lanes(frame.machine, stage))]
    parts = scalar.postorder([*elements, *(store.values[0] for store in stores)])
    full = fixed[0] if fixed else lanes.lane_count(frame.machine, parts)
    width, length, count = swept.fitted(full), summation.BLOCK * full, swept.counts[0]
    blocks = full > 1 and bool(fixed) and not (isinstance(count, int) and count <= length)
    accumulators = [
        Accumulator.make(frame, primitive(stage).kind, element.dtype, width, extent(stage), blocks)
        for stage, element in zip(reductions, elements, strict=True)
    ]
    steps = [
        s for a, x in zip(accumulators, elements, strict=True) for s in a.take(x, swept.counter)
    ]
    distance = prefetching.PAGE // elements[0].dtype.itemsize if width > 1 else 0
    early = prefetching.ahead(frame, elements, swept.counter, width, swept.counter, distance)
    body = early + frame.together([*stores, *steps], width)
    if blocks:
        each_block, block = frame.strips(swept, length)
        ends = (step for accumulator in accumulators for step in accumulator.end_block())
        body = each_block((*block.vector(width, body), *ends))
    else:
        body = swept.vector(width, body)
    starts = (step for accumulator in accumulators for step in accumulator.start(swept.start))
    results = (
        frame.store(stage.storage, locate(stage, position)[1], accumulator.result(fold=True))
        for stage, accumulator in zip(reductions, accumulators, strict=True)
    )
    return within(loops, (*starts, *body, *results))


def column_nest(frame: Frame, stage: Stage) -> Body:
    """A reduction whose lanes run along the kept axes that follow the reduced one."""
    loops, position = frame.space([stage])
    swept = _swept(frame, stage, position)
    kind, written = primitive(stage).kind, locate(stage, position)[1]
    element = _element(frame, stage, position, swept.counter)
    vector = loops.pop()
    width = vector.fitted(lanes.lane_count(frame.machine, scalar.postorder([element])))
    ways = fixed_lanes(frame.machine, stage) or 1
    if kind in ("argmax", "argmin"):
        best = Accumulator.make(frame, kind, element.dtype, width, extent(stage), False)
        search = swept.serial(tuple(best.take(element, swept.counter)))
        result = frame.store(stage.storage, written, best.result(fold=False))
        return within(loops, vector.vector(width, (*best.start(swept.start), *search, result)))

    # Each accumulator is a row of scratch memory, which takes a few source rows at a time.
    pitch = sizes.ceil_divide(vector.counts[0], width) * width
    partial = frame.allocate("partial", element.dtype, ways * pitch)
    way, column = frame.counter("way", ways), vector.counter - vector.start
    slot, total = way * pitch + column, frame.variable("total", element.dtype, width)
    start = sizes.symbol(frame.name("block"))
    stop = sizes.minimum(start + _STREAMS * ways, swept.stop)
    step = Assign(total, combining.combine(kind, scalar.read(total), element))
    take = (
        Assign(total, scalar.load(partial, slot)),
        For(swept.counter, start + way, stop, (step,), ways),
        Store(partial, slot, (scalar.read(total),)),
    )
    clear = Store(partial, slot, (combining.identity(kind, element.dtype),))
    sweep = For(
        start,
        swept.start,
        swept.stop,
        Loop.over(way, ways).serial(vector.vector(width, take)),
        _STREAMS * ways,
    )
    rows = [scalar.load(partial, k * pitch + column) for k in range(ways)]
    folded = combining.fold_halves(rows, ways, lambda a, b: combining.combine(kind, a, b))
    return within(
        loops,
        (
            *Loop.over(way, ways).serial(vector.vector(width, (clear,))),
            sweep,
            *vector.vector(width, (frame.store(stage.storage, written, folded),)),
        ),
    )
