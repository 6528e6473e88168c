"""How a team covers one row: in rounds, in each of which a member takes a few packets."""

from collections import Counter
from collections.abc import Sequence

from canela.fusion.stages import Stage
from canela.ir.loops import Body
from canela.ir.threads import Transfer
from canela.lowering.reshaping import point_in
from canela.targets.gpu.schedule import spaces, teams
from canela.targets.gpu.schedule.frame import Frame, below, repeat, spread, when
from canela.targets.gpu.schedule.packets import Packets
from canela.types import sizes

_LEAST_WAYS = 4
_SPARE_BYTES = 384
"""Of a thread's registers, what arrays may take."""


def _reused_bytes(stages: Sequence[Stage]) -> int:
    """In registers, for one element of each array that two stages touch."""
    users = Counter(s for stage in stages for s in {stage.storage, *stage.sources.values()})
    arrays = (s for s, count in users.items() if count > 1 and sizes.product(s.shape) != 1)
    return max(sum(max(storage.dtype.itemsize, 4) for storage in arrays), 8)


class Sweep:
    def __init__(self, frame: Frame, team: teams.Teams, space: spaces.Space) -> None:
        group, order = frame.group, teams.order(frame)
        stages = [s for s in group.stages if spaces.space_of(s, group.shared) == space]
        loops = spaces.loops_over(stages, group.shared) if space.shape[1:] else space.shape
        lanes, limit = order.packet, loops[-1]
        self.team, self.shape = team, (*loops[:-1], sizes.ceil_divide(loops[-1], lanes))
        *outer, column = counters = frame.counters("at", loops)
        self.counters = (*outer, frame.counter("packet", self.shape[-1]))
        self.index = point_in(space.shape, loops, counters)
        start, self.inside = self.counters[-1] * lanes, None
        if space.limit is not None:
            (left,) = sizes.index_at((space.limit,), stages[0].domain, team.position)
            limit, self.inside = sizes.minimum(limit, left), below([(start, left)])

        steps = sizes.ceil_divide(sizes.product(self.shape), team.size)
        self.slots = min(order.slots // team.size, teams.MOST_WAYS)
        """Of a sum, in each member. Packet number `step` of a member goes to `step % slots`."""
        self.ways = max(self.slots, _LEAST_WAYS)
        self.revisits = not sizes.nonnegative(self.slots - steps)
        if isinstance(steps, int):
            self.slots, self.ways = (max(min(count, steps), 1) for count in (self.slots, self.ways))
        self.rounds = sizes.ceil_divide(steps, self.ways)
        self.round, self.way = frame.counter("round", self.rounds), frame.counter("way", self.ways)
        self.step = self.round * self.ways + self.way

        kept = self.rounds * self.ways
        self.resident = lanes > 1 and isinstance(kept, int)
        """Whether a member's share of the row stays in registers from one nest to the next."""
        self.resident &= sizes.estimate(kept) * lanes * _reused_bytes(stages) <= _SPARE_BYTES
        step, room = (self.step, sizes.estimate(kept)) if self.resident else (self.way, self.ways)
        self.packets = Packets(frame, column, start, limit, lanes, step, room)

    def _each_way(self, body: Body) -> Body:
        item = self.step * self.team.size + self.team.member
        body = spread(self.counters, item, self.shape, when(self.inside, body))
        return repeat(self.way, self.ways, body, unrolled=True) if body else ()

    def over(self, loads: Sequence[Transfer], body: Body) -> Body:
        """If they fit, a round's loads all start before the first of them is waited for."""
        size = sum(load.lanes * max(load.memory.dtype.itemsize, 4) for load in loads) * self.ways
        parts = [tuple(loads), body] if size <= _SPARE_BYTES else [(*loads, *body)]
        return repeat(self.round, self.rounds, sum(map(self._each_way, parts), ()), self.resident)
