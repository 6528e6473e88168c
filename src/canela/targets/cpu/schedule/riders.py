"""The loops of a sum down the columns, with other stages done on each row just before it."""

from collections.abc import Callable

from canela.fusion.grouping import Group
from canela.fusion.riding import chunk_of
from canela.fusion.stages import Stage, Storage
from canela.graph.staged import Product
from canela.hardware.machine import Machine
from canela.ir import scalar
from canela.ir.loops import Body, For
from canela.ir.scalar import Buffer, Expr
from canela.lowering.combining import accumulate
from canela.targets.cpu.schedule import lanes, prefetching, reduction
from canela.targets.cpu.schedule.frame import Frame, Loop, given, locate, piece
from canela.targets.cpu.schedule.reduction import Column
from canela.targets.cpu.schedule.tiling import Axis
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size, Symbol, estimate

_BLOCK_BYTES = 256 << 10
"""Riders do a whole block of rows at once if it is no larger, and else one accumulator's rows."""


class _Guest(Frame):
    """The riders' tiles, in the host's kernel."""

    def __init__(self, group: Group, host: Frame, tile: int) -> None:
        super().__init__(group, host.machine, (Axis(group.stages[0].domain[0], tile),), "guest")
        self.host, self.buffers = host, host.buffers

    def name(self, stem: str) -> str:
        return self.host.name(stem)

    def allocate(self, stem: str, dtype: DType, count: Size) -> Buffer:
        return self.host.allocate(stem, dtype, count)


def _part(group: Group, stages: list[Stage], shared: int) -> Group:
    written: set[Storage] = {stage.storage for stage in stages}
    return Group(stages, shared, group.private & written)


def host_frame(group: Group, machine: Machine) -> Frame:
    """A unit is one chunk of whole rows."""
    host = _part(group, group.stages[group.riders :], 2)
    chunks, columns = host.stages[0].domain
    return Frame(host, machine, (Axis(chunks, 1), Axis(columns, columns)))


def _run_of_terms(frame: Frame, stage: Stage, position: Shape, chunk: int) -> Column:
    """A product adds the terms of a run in order."""
    (run, column), (left, right) = locate(stage, position)[0], stage.value.operands
    rows = left.shape[0] * chunk
    swept = piece(frame.counter("along", rows), rows, run, chunk)
    term = swept.counter - swept.start
    factors = (
        frame.values.of(stage, left, (run, term)),
        frame.values.of(stage, right, (run, term, column)),
    )

    def step(total: Expr, a: Expr, b: Expr) -> Expr:
        return accumulate(a, b, total)

    return Column(swept, 1, scalar.constant(0, stage.value.dtype), step, factors)


def nest(frame: Frame, group: Group, nests: Callable[[Frame], Body]) -> Body:
    """That of the host's first stage. `nests` gives the loops of all a frame's stages on a tile."""
    stage = frame.group.stages[0]
    chunk, ((vector,), position) = chunk_of(stage), frame.space([stage])
    assert chunk is not None
    if isinstance(stage.value.op, Product):
        column = _run_of_terms(frame, stage, position, chunk)
    else:
        column = reduction.column_of(frame, stage, position)
    swept, block, ways = column.swept, column.block, column.ways
    is_narrow = block * estimate(vector.stop) * stage.value.dtype.itemsize <= _BLOCK_BYTES
    is_narrow &= isinstance(vector.stop, int)
    guest = _Guest(_part(group, group.stages[: group.riders], 1), frame, block if is_narrow else 1)
    riding, rows, number = nests(guest), guest.extents[0], guest.numbers[0]
    # The last unit's riders also do the rows that are too few for a product's run.
    is_last = sizes.maximum(position[0] + 2 - frame.counts[0], 0)
    stop = swept.stop + is_last * (rows - swept.stop)

    def blocks(start: Symbol, way: Symbol, take: Body) -> Body:
        each_way = Loop.over(way, ways).serial
        if is_narrow:
            body = given(number, start // block, riding) + each_way(take)
        else:
            assert isinstance(number, Symbol)
            end = sizes.minimum(start + block, stop)
            body = each_way((For(number, start + way, end, riding, ways), *take))
        return (For(start, swept.start, stop, body, block),)

    width = vector.fitted(lanes.lane_count(frame.machine, scalar.postorder(column.elements)))
    # These rows are in the cache now, so memory can work on the riders' next ones.
    distance = block if is_narrow or ways == 1 else 1
    early = prefetching.ahead(
        frame, column.elements, vector.counter, width, swept.counter, distance
    )
    written = locate(stage, position)[1]
    return reduction.streamed(frame, column, vector, width, stage, written, blocks, early)
