"""Row programs: a team passes over its row once for each nest, with reductions in between."""

from collections.abc import Hashable

from canela.fusion.indexing import insert
from canela.fusion.stages import Stage
from canela.ir import loops
from canela.ir.loops import Body, Store
from canela.ir.scalar import Expr
from canela.ir.threads import Barrier, Transfer
from canela.passes.gpu import summation
from canela.targets.gpu.schedule import spaces, teams
from canela.targets.gpu.schedule.accumulators import Extreme, Running, Sum
from canela.targets.gpu.schedule.elements import element, settle
from canela.targets.gpu.schedule.frame import Frame, Grid, below, when
from canela.targets.gpu.schedule.spaces import Nest, Space, locate, reduction
from canela.targets.gpu.schedule.sweeps import Sweep
from canela.types.sizes import Size


class _Program:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.team = frame, teams.choose(frame)
        self.sweeps: dict[Space, Sweep] = {}
        self.body: Body = ()
        self.read: set[Hashable] = set()
        self.written: set[Hashable] = set()
        """Both since the last barrier."""

    def on_row(self, body: Body) -> None:
        """Append a step, after a barrier if another member may still be using its memory."""
        read: set[Hashable] = set()
        written: set[Hashable] = set()
        for statement in loops.walk(body):
            read.update(*(expr.uses for expr in loops.expressions(statement)))
            if isinstance(statement, Transfer):
                (written if statement.store else read).add(statement.memory)
            elif isinstance(statement, Store):
                written.add(statement.buffer)
        memory = set(self.frame.buffers.values())
        read, written = read & memory, written & memory
        if self.team.size > 1 and (read & self.written or written & (self.read | self.written)):
            self.body += (Barrier(),)
            self.read, self.written = set(), set()
        self.read |= read
        self.written |= written
        self.body += self.team.on_row(body)

    def single(self, stage: Stage, before: Body, value: Expr) -> None:
        """A row's one value of a stage. All members compute it, and the first stores it."""
        compute, store = settle(self.frame, stage, self.team.position, value)
        self.on_row(before + compute)
        self.on_row(when(below([(self.team.member, 1)]), store))

    def accumulator(self, stage: Stage, sweep: Sweep) -> Running:
        reduce, (x,) = reduction(stage), stage.value.operands
        assert reduce is not None
        if summation.is_sum(reduce.kind, x):
            return Sum(self.frame, self.team, x.dtype, sweep.slots, sweep.revisits)
        if reduce.kind in ("argmax", "argmin"):
            return Extreme(self.frame, self.team, reduce.kind, x.dtype, x.shape[reduce.axes[0]])
        return Running(self.frame, self.team, reduce.kind, x.dtype)

    def term(self, stage: Stage, along: Size) -> tuple[Expr, Size]:
        """An element of what the stage reduces, and its position along the whole axis."""
        reduce, point = reduction(stage), locate(stage, self.team.position)[0]
        assert reduce is not None
        (axis,) = reduce.axes
        if reduce.chunk:
            along, point = along + point[axis] * reduce.chunk, point[:axis] + point[axis + 1 :]
        index = insert(point, axis, along)
        return self.frame.values.of(stage, stage.value.operands[0], index), along

    def is_stored(self, stage: Stage, nest: Nest, sweep: Sweep) -> bool:
        group = self.frame.group
        if stage.storage not in self.frame.aligned or stage.storage not in group.private:
            return True
        readers = (s for s in group.stages if stage.storage in s.sources.values())
        return not sweep.resident and any(reader not in nest.stages for reader in readers)

    def run(self, nest: Nest) -> None:
        frame, row = self.frame, self.team.position
        if not nest.space.shape:
            for stage in nest.stages:
                self.single(stage, *element(frame, stage, locate(stage, row)[0]))
            return
        if nest.space not in self.sweeps:
            self.sweeps[nest.space] = Sweep(frame, self.team, nest.space)
        sweep = self.sweeps[nest.space]
        running = {s: self.accumulator(s, sweep) for s in nest.stages if reduction(s)}
        each: Body = ()
        with frame.loading(sweep.packets.load):
            for stage in nest.stages:
                if stage in running:
                    each += running[stage].take(*self.term(stage, sweep.index[0]))
                else:
                    stored = self.is_stored(stage, nest, sweep)
                    each += sweep.packets.compute(stage, row + sweep.index, stored)
        loads, packet = sweep.packets.finish(each, lasting=sweep.resident)
        for accumulator in running.values():
            self.body += accumulator.start()
            packet += accumulator.end_packet(sweep.way % sweep.slots)
        self.on_row(sweep.over(loads, packet))
        for stage, accumulator in running.items():
            fold, result = accumulator.finish()
            self.body += fold
            self.single(stage, (), result)


def kernel(frame: Frame) -> tuple[Grid, Body]:
    program = _Program(frame)
    for nest in spaces.nests(frame.group.stages, frame.group.shared, frame.aligned):
        program.run(nest)
    return program.team.grid, program.body
