"""Kernels whose elements are independent: neighbouring threads take neighbouring packets."""

from canela.ir.loops import Body
from canela.lowering.reshaping import point_in
from canela.targets.gpu.schedule import spaces, transpose
from canela.targets.gpu.schedule.frame import Frame, Grid, fit, spread
from canela.targets.gpu.schedule.packets import Packets
from canela.types import sizes
from canela.types.sizes import Size, estimate


def _lanes(frame: Frame, last: Size) -> int:
    stages = frame.group.stages
    arrays = [s for stage in stages for s in (stage.storage, *stage.sources.values())]
    sized = [s.dtype for s in arrays if sizes.product(s.shape) != 1] or [arrays[0].dtype]
    lanes = min(map(frame.architecture.lanes, sized))
    return 1 if estimate(last) < 2 * lanes and estimate(last) % lanes else lanes


def kernel(frame: Frame) -> tuple[Grid, Body]:
    stages = frame.group.stages
    loops = spaces.loops_over(stages, 0)
    if turned := transpose.turned_axes(frame, loops):
        return transpose.kernel(frame, loops, *turned)
    outer, last = loops[:-1], loops[-1]
    lanes = _lanes(frame, last)
    count = sizes.ceil_divide(last, lanes)
    architecture = frame.architecture
    threads, pitch = fit((*outer, count), architecture.least_block, architecture.block)
    grid = Grid(sizes.ceil_divide(sizes.product(outer) * pitch, threads), threads)
    *rows, column = counters = frame.counters("at", loops)
    packet = frame.counter("packet", count)
    position = point_in(stages[0].domain, loops, counters)
    packets = Packets(frame, column, packet * lanes, last, lanes, 0, 1)
    transient = frame.aligned & frame.group.private
    body: Body = ()
    with frame.loading(packets.load):
        for nest in spaces.nests(stages, len(position), frame.aligned):
            each: Body = ()
            for stage in nest.stages:
                each += packets.compute(stage, position, stage.storage not in transient)
            loads, rest = packets.finish(each, lasting=True)
            body += (*loads, *rest)
    item = grid.unit * threads + grid.thread
    return grid, spread((*rows, packet), item, (*outer, count), body, pitch)
