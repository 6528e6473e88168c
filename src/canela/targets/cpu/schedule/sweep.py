"""The loops of a sweep: over strips, tiles, steps and passes, and within those a block's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from canela.fusion import profit
from canela.fusion.grouping import Group
from canela.fusion.stages import Access, Stage, Storage
from canela.fusion.sweeps.geometry import HERE, LAUNCH, Line, Passes, Ring, Sweep
from canela.fusion.sweeps.strands import Track, tracks
from canela.hardware.machine import Machine
from canela.ir import scalar
from canela.ir.loops import Body, For, If, Prefetch
from canela.ir.scalar import Buffer
from canela.lowering.reshaping import choose_loops, counters, point_in
from canela.targets.cpu.schedule import pointwise, prefetching, tiling
from canela.targets.cpu.schedule.frame import Frame, Loop, given, locate
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, axes, estimate

_LINE = 64
_ONCE = Passes(1, None, 1, 1, HERE, 0)
_START, _STOP, _STEP, _LEFT, _BLOCK, _PERIOD = (
    sizes.symbol(name, None) for name in ("top", "bottom", "step", "left", "block", "period")
)
"""The strip's ends, the step, the tile's first column, a line's block, and the period."""


@dataclass(frozen=True)
class _Held:
    ring: Ring
    buffer: Buffer
    pitch: Size
    before: int
    """Columns before the tile's first."""


class SweepFrame(Frame):
    def __init__(self, group: Group, machine: Machine) -> None:
        super().__init__(group, machine)
        assert group.sweep is not None
        self.sweep: Sweep = group.sweep
        self.axis = len(self.sweep.batch)
        self.rings = {group.stages[ring.stage].storage: ring for ring in self.sweep.rings}
        self.fetched = _fetched(group, self.axis) if self.rings else {}
        self.is_bound_by_cache = self.sweep.passes is not None and self.sweep.passes.repeats > 1
        self.held: dict[Storage, _Held] = {}

    def _hold(self, storage: Storage) -> _Held:
        if storage not in self.held:
            ring, line = self.rings[storage], _LINE // storage.dtype.itemsize
            row, before = storage.strides[self.axis], -ring.columns.low
            if self.sweep.tile:
                if (column := storage.strides[self.axis + 1]) == 1:
                    before = -(-before // line) * line
                row = (before + self.sweep.tile + ring.columns.high) * column
            # An odd number of lines keeps the rows out of each other's cache sets.
            pitch = (sizes.ceil_divide(row, line) // 2 * 2 + 1) * line
            buffer = self.allocate("ring", storage.dtype, ring.blocks * ring.scale * pitch)
            self.held[storage] = _Held(ring, buffer, pitch, before)
        return self.held[storage]

    def address(self, storage: Storage, index: Shape) -> tuple[Buffer, Size]:
        if storage not in self.rings:
            return super().address(storage, index)
        held, (row, *rest) = self._hold(storage), index[self.axis :]
        if self.sweep.is_cyclic:
            # Of all the times that the sweep passes this row, the one nearest to the step.
            extent = storage.shape[self.axis]
            earliest = _STEP * held.ring.scale - extent // 2
            row = earliest + (row - earliest) % extent
        if self.sweep.tile:
            rest[0] += held.before - _LEFT
        slot = row % (held.ring.blocks * held.ring.scale)
        return held.buffer, slot * held.pitch + sizes.dot(rest, storage.strides[self.axis + 1 :])

    def foreseen(self, stages: Sequence[Stage], position: Shape, lane: Symbol, width: int) -> Body:
        """A line that reads only rings asks for the next rows of those that wait for memory."""
        own = locate(stages[0], position)[1]
        early: Body = ()
        for storage, rows in self.fetched.get(stages[0], {}).items():
            index = (*own[: self.axis], own[self.axis] + rows, *own[self.axis + 1 :])
            buffer, offset = self.address(storage, index)
            if sizes.coefficient(offset, lane) == 1:
                lines = range(0, width, _LINE // buffer.dtype.itemsize)
                early += tuple(Prefetch(buffer, offset + start) for start in lines)
        return early


def _lines(group: Group) -> list[tuple[Line, list[Stage]]]:
    assert group.sweep is not None
    ends = accumulate(line.stages for line in group.sweep.lines)
    return [
        (x, group.stages[end - x.stages : end])
        for x, end in zip(group.sweep.lines, ends, strict=True)
    ]


def _fetched(group: Group, axis: int) -> dict[Stage, dict[Storage, int]]:
    """For the first stage of the line that is to fetch them: arrays, and how many rows ahead."""
    lines = _lines(group)

    def far(stages: Sequence[Stage]) -> list[Access]:
        reads = (read for stage in stages for read in stage.reads if read[0] not in group.private)
        return [read for read in reads if prefetching.is_large(read[0])]

    idle = [(line, stages) for line, stages in lines if not far(stages)]
    if not idle:
        return {}
    host, own = max(idle, key=lambda x: sum(estimate(profit.work(stage)) for stage in x[1]))
    rows: dict[Storage, int] = {}
    for line, stages in lines:
        for storage, index in far(stages):
            if line.scale == host.scale and len(index) == len(own[0].written):
                gap = index[axis] - stages[0].written[axis]
                ahead = (host.lag - line.lag + 1) * line.scale + (
                    gap if isinstance(gap, int) else 0
                )
                rows[storage] = max(rows.get(storage, ahead), ahead)
    return {own[0]: rows}


def _only_if(low: Size, value: Size, high: Size, body: Body) -> Body:
    """If `low <= value < high`."""
    at = scalar.index(value)
    return (If((scalar.index(low) <= at) & (at < scalar.index(high)), body),)


def _clipped(track: Track, extent: Size, start: Size, stop: Size) -> tuple[Size, Size]:
    """The values of a stage's counter for which it writes from `start` up to `stop`."""
    first, end = (sizes.ceil_divide(x - track.offset, track.slope) for x in (start, stop))
    return sizes.maximum(first, 0), sizes.minimum(end, extent)


def _block(
    frame: SweepFrame, stages: Sequence[Stage], line: Line, batch: Shape, columns: tuple[Size, Size]
) -> Body:
    """What the stages write of the current block, between two columns."""
    domain, sweep = stages[0].domain, frame.sweep
    found = tracks(stages[0].written, domain)
    assert found is not None
    top = _BLOCK * line.scale
    ranges = [(top, top + line.scale, line.scale)]
    if sweep.tile:
        ranges.append((*columns, sweep.tile + line.columns.width))
    position = [at for at, track in zip(batch, found, strict=False) if track.axis is not None]
    loops: list[Loop] = []
    tests: list[tuple[Size, Size, Size]] = []
    bounds: list[tuple[Size, Size]] = []
    for track, (start, stop, most) in zip(found[frame.axis :], ranges, strict=False):
        if track.axis is None:
            tests.append((start, track.offset, stop))
            continue
        extent = domain[track.axis]
        first, end = (sizes.symbol(frame.name(stem), None) for stem in ("first", "end"))
        bounds += zip((first, end), _clipped(track, extent, start, stop), strict=True)
        count = -(-most // track.slope)
        count = min(count, extent) if isinstance(extent, int) else count
        loops.append(Loop(frame.counter("along", extent), first, end, (count, end - first)))
        position.append(loops[-1].counter)

    offsets = [offset for stage in stages for offset in tiling.offsets_of(stage, set())]
    own, rest = axes(domain), domain[len(position) :]
    inner = choose_loops(own[len(position) :], rest, offsets)
    last = len(position) - 1
    is_cut = sweep.tile and found[frame.axis + 1].axis is not None
    if is_cut and rest and choose_loops(own[last:], domain[last:], offsets) == (
        whole := domain[last] * sizes.product(rest),
    ):  # fmt: skip
        # The columns and all after them are one run of memory, such as pixels of three channels.
        cut, each, flat = loops.pop(), sizes.product(rest), frame.counter("along", whole)
        counts = tuple(count * each for count in cut.counts)
        loops.append(Loop(flat, cut.start * each, cut.stop * each, counts))
        position[last:] = sizes.unflatten(flat, domain[last:])
    else:
        loops += map(Loop.over, along := counters("column", inner), inner)
        position += point_in(rest, inner, along)

    frame.forwarded.clear()
    body = pointwise.within_borders(frame, stages, loops, tuple(position))
    for symbol, value in reversed(bounds):
        body = given(symbol, value, body)
    for test in tests:
        body = _only_if(*test, body)
    return body


def _step(frame: SweepFrame, batch: Shape, phase: Size, done: Size) -> Body:
    """Every line's block, for each period. `done` passes came before this launch."""
    sweep = frame.sweep
    passes = sweep.passes or _ONCE
    period = _PERIOD if passes.repeats > 1 else 0
    turns: list[Body] = [() for _ in range(passes.period)]
    for line, stages in _lines(frame.group):
        left = _LEFT - period * passes.columns
        columns = left + line.columns.low, left + (sweep.tile or 0) + line.columns.high
        body = _block(frame, stages, line, batch, columns)
        block = _STEP - line.lag + period * passes.rows.high
        body = given(_BLOCK, block % sweep.blocks if sweep.is_cyclic else block, body)
        low = line.rows.low + period * passes.rows.low
        high = line.rows.high + period * passes.rows.high
        # A wedge starts where the strip before it stopped, and stops where the next one started.
        start, stop = _START + low + phase * (high - low), _STOP + high + phase * (low - high)
        turns[line.turn] += _only_if(start, block, stop, body)
    if passes.counter is None:
        return turns[0]
    body = ()
    for turn, lines in enumerate(turns):
        number = done + period * passes.period + turn
        body += _only_if(0, number, passes.count, given(passes.counter, number, lines))
    return (For(_PERIOD, 0, passes.repeats, body),) if passes.repeats > 1 else body


def _strip(frame: SweepFrame, batch: Shape, phase: Size, done: Size) -> Body:
    sweep = frame.sweep
    passes = sweep.passes or _ONCE
    first = min(line.rows.low + line.lag for line in sweep.lines)
    last = max(line.rows.high + line.lag for line in sweep.lines)
    wedge = max(-line.rows.width for line in sweep.lines) - (passes.repeats - 1) * passes.rows.width
    start, stop = _START + (1 - phase) * first, _STOP + last + phase * wedge
    body = (For(_STEP, start, stop, _step(frame, batch, phase, done)),)
    return (For(_LEFT, 0, sweep.tiles * sweep.tile, body, sweep.tile),) if sweep.tile else body


def _overlapping(frame: SweepFrame, begin: Size, end: Size) -> Body:
    """Neighbouring strips are done as one, which spares their halos."""
    sweep = frame.sweep
    item = frame.counter("item", sizes.product(sweep.batch)) if sweep.batch else 0
    top = sizes.maximum(begin - item * sweep.strips, 0) * sweep.height
    bottom = sizes.minimum((end - item * sweep.strips) * sweep.height, sweep.blocks)
    body = _strip(frame, sizes.unflatten(item, sweep.batch), 0, 0)
    body = given(_START, top, given(_STOP, bottom, body))
    if not isinstance(item, Symbol):
        return body
    return (For(item, begin // sweep.strips, sizes.ceil_divide(end, sweep.strips), body),)


def _split(frame: SweepFrame, begin: Size, end: Size, each: Size, phase: Size) -> Body:
    """`each` item of the batch has so many units."""
    sweep = frame.sweep
    assert sweep.passes is not None
    unit = sizes.symbol("unit")
    item = frame.counter("item", sizes.product(sweep.batch)) if sweep.batch else 0
    strip = sizes.symbol("strip")
    # An array with too few blocks for one strip is treated as the start of a longer one.
    covered = sizes.maximum(sweep.blocks, sweep.height)
    done = LAUNCH // sweep.phases * (sweep.passes.period * sweep.passes.repeats)
    body = _strip(frame, sizes.unflatten(item, sweep.batch), phase, done)
    body = given(_STOP, (strip + 1 - phase) * covered // sweep.strips, body)
    body = given(_START, strip * covered // sweep.strips, body)
    body = given(item, unit // each, given(strip, unit % each, body))
    return (For(unit, begin, end, body),)


def loops(frame: SweepFrame, begin: Size, end: Size) -> tuple[Body, Size]:
    """The kernel's body, and its units."""
    sweep, items = frame.sweep, sizes.product(frame.sweep.batch)
    if sweep.passes is None:
        return _overlapping(frame, begin, end), items * sweep.strips
    phase = LAUNCH % sweep.phases
    each = sweep.strips + (0 if sweep.is_cyclic else phase)
    return _split(frame, begin, end, each, phase), items * each
