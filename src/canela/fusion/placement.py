"""Gives each stored node its storage, writing in place wherever that is safe.

The result is the program as a sequence of stages and of steps that the driver takes itself.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from canela.fusion import controls
from canela.fusion.controls import Control, Item, Placed
from canela.fusion.legality import shared_axes
from canela.fusion.materialise import choose_stored, is_scalar_constant
from canela.fusion.regions import complement, disjoint
from canela.fusion.stages import Stage, Storage, make_stage
from canela.fusion.writes import Footprint, PartialWrite, footprint, partial_writes
from canela.graph import nodes as op
from canela.graph import staged
from canela.graph.nodes import Graph, Node, has_effect
from canela.graph.ops import uniform_value
from canela.types import sizes
from canela.types.sizes import Shape, axes, estimate

_OWN = ("temporary", "state")
_FEW_PLANES = 128
_LONG_ROW = 256
_ENOUGH_ROWS = 16
_FEW_FOOTPRINTS = 16
"""An argument with more is always updated where it lies, as each would have to be copied back."""


def place(graph: Graph, inputs: Sequence[Storage], lent: int | None = None) -> Placed:
    """`lent` is given for the graph of a branch or loop."""
    return _Placer(graph, inputs, lent).run()


def _view(node: Node, shape: Shape, index: Shape) -> Node:
    return Node(op.View(index), (node,), shape, node.dtype, node.location, node.scope)


def _made(primitive: op.Op, *operands: Node, shape: Shape | None = None) -> Node:
    first = operands[0]
    shape = first.shape if shape is None else shape
    return Node(primitive, operands, shape, first.dtype, first.location, first.scope)


def _masked(value: Node, masks: Sequence[Node], storage: Storage) -> Node:
    """Only the caller's memory has to be spared the stores that change nothing."""
    return _made(staged.Masked(), value, *masks) if masks and storage.role == "argument" else value


def _is_uniform(node: Node) -> bool:
    return uniform_value(node) is not None


def _next(times: Sequence[float], position: int) -> float:
    """The first of the sorted times that comes after the position."""
    later = bisect_right(times, position)
    return times[later] if later < len(times) else math.inf


def _reduces_planes(node: Node) -> bool:
    match node.op:
        case op.Reduce(axes=(axis,), chunk=None) | staged.Unrolled(axis=axis):
            return estimate(sizes.product(node.shape[axis:])) >= _LONG_ROW
    return False


class _Placer:
    def __init__(self, graph: Graph, inputs: Sequence[Storage], lent: int | None) -> None:
        self.graph, self.lent = graph, lent
        storing = choose_stored(replace(graph, outputs=graph.outputs[lent or 0 :]))
        self.stored, self.last_use = storing.stored, storing.last_use
        self.homes: dict[Node, Storage] = dict(zip(graph.inputs, inputs, strict=True))
        self.occupants = {storage: node for node, storage in self.homes.items()}
        self.results: dict[Node, tuple[Storage, ...]] = {}
        self.items: list[Item] = []
        self.across: set[Storage] = set()
        """What holds a reduction over a few planes, or something of that shape made from one."""
        self.position = 0
        self.node: Node | None = None
        self.arguments = dict(self.homes)
        """The storage of each place."""
        self.taken: defaultdict[Node, dict[int, Node]] = defaultdict(dict)
        """The results of each branch and loop that are used, by position."""
        for node in graph.nodes:
            if isinstance(node.op, op.Place):
                self.arguments[node] = Storage.like(node, "argument")
            elif isinstance(node.op, op.Result):
                self.taken[node.operands[0]][k := node.op.position] = node
                if k < len(places := op.places_written(node.operands[0])):
                    self.arguments[node] = self.arguments[places[k]]
        self.partial = partial_writes(graph)
        self.owing: defaultdict[Node, list[PartialWrite]] = defaultdict(list)
        for write in self.partial.values():
            for step in write.steps:
                self.owing[step].append(write)
        self.spared = {self.arguments[w.argument]: w.position for w in self.partial.values()}
        """Until which position an argument takes only the steps of its partial writes."""
        self.landed: defaultdict[Storage, set[Node]] = defaultdict(set)
        """The steps that were taken in an argument itself."""
        self.selectors: dict[Node, Node] = {}
        """Lasting copies of the masks and indices of the other steps."""
        self.writes: defaultdict[Storage, list[float]] = defaultdict(list)
        self.checks: list[float] = []
        for position, node in enumerate(graph.nodes):
            if isinstance(node.op, op.Write):
                self.writes[self.arguments[node.operands[0]]].append(position)
            elif has_effect(node) and not (isinstance(node.op, op.Bind) or op.is_plain_call(node)):
                self.checks.append(position)

    def run(self) -> Placed:
        for position, node in enumerate(self.graph.nodes):
            self.position = position
            self.node = node
            if isinstance(node.op, op.Constant) and not is_scalar_constant(node):
                self.homes[node] = self.constant(node)
            elif node in self.stored:
                self.store(node)
        outputs = [self.arguments[node] for node in self.graph.outputs[: self.lent or 0]]
        for node in self.graph.outputs[len(outputs) :]:
            home = self.homes.get(node)
            is_own = home and home.role in _OWN and (self.lent is not None or not home.root.traded)
            if home is None or home in outputs or not is_own:
                home = self.copy(node, "it is a result")
            outputs.append(home)
        return Placed(tuple(self.items), tuple(outputs))

    def constant(self, node: Node) -> Storage:
        assert isinstance(node.op, op.Constant)
        storage = Storage.like(node, "constant")
        storage.value = np.ascontiguousarray(node.op.value)
        return storage

    def stage(self, storage: Storage, value: Node, index: Shape, reason: str) -> Stage:
        assert self.node is not None
        stage = make_stage(storage, value, index, self.homes, self.node.location, reason)
        if order := self.rows_first(stage):
            stage = make_stage(storage, value, index, self.homes, stage.location, reason, order)
        return stage

    def rows_first(self, stage: Stage) -> tuple[int, ...] | None:
        """An order in which the stage can share rows with a reduction over a middle axis."""
        own = axes(stage.domain)
        for storage, index in stage.reads if isinstance(stage.value.op, op.Map | op.Cast) else ():
            if storage in self.across and index and set(own) > set(index):
                rows = [own.index(position) for position in index]
                if rows == sorted(set(rows)) and rows[-1] == len(own) - 1:
                    others = [k for k in range(len(own)) if k not in rows]
                    if estimate(sizes.product(stage.domain[k] for k in others)) <= _FEW_PLANES:
                        return tuple(stage.order[k] for k in rows + others)
        return None

    def fill(self, storage: Storage, parts: Sequence[tuple[Node, Shape]], reason: str) -> None:
        """Write disjoint parts."""
        whole = object()
        for value, index in parts:
            if 0 not in value.shape:
                stage = self.stage(storage, value, index, reason)
                stage.whole = whole
                self.items.append(stage)
                if any(map(_reduces_planes, stage.computed)) or self.rows_follow(stage):
                    self.across.add(storage)

    def rows_follow(self, stage: Stage) -> bool:
        return any(read in self.across and read.shape == stage.domain for read, _ in stage.reads)

    def copy(self, node: Node, reason: str) -> Storage:
        storage = Storage.like(node)
        self.fill(storage, [(node, axes(node.shape))], reason)
        return storage

    def settle(self, node: Node, storage: Storage) -> None:
        self.homes[node], self.occupants[storage] = storage, node

    def store(self, node: Node) -> None:
        reason = self.stored[node]
        match node.op:
            case op.Update(index):
                self.update(node, index)
            case op.Scatter():
                self.scatter(node)
            case op.Write():
                self.write(node)
            case staged.Assemble(indices):
                storage = Storage.like(node)
                self.fill(storage, list(zip(node.operands, indices, strict=True)), reason)
                self.settle(node, storage)
            case op.Place():
                self.fill(self.arguments[node], [(node.operands[0], axes(node.shape))], reason)
                self.settle(node, self.arguments[node])
            case op.Result(position):
                self.settle(node, self.results[node.operands[0]][position])
            case op.Check() | op.Bind() | op.Extern() | op.Cond() | op.Loop():
                self.control(node)
            case _:
                self.settle(node, self.copy(node, reason))

    def is_dead(self, node: Node) -> bool:
        return self.last_use.get(node, 0) <= self.position

    def reusable(self, node: Node) -> Storage | None:
        """The storage of what an update or scatter changes, if that may be overwritten now."""
        base = node.operands[0]
        home = self.homes.get(base)
        if home is None or home.role in ("constant", "borrowed"):
            return None
        if home.role == "argument":
            # The caller must not see this if an error comes first, or if it is only a copy.
            due = _next(self.writes[home], self.position)
            if due >= _next(self.checks, self.position):
                return None
            if any(write.position == due for write in self.owing[node]):
                self.evict(base)
                return home
            if self.position < self.spared.get(home, -1):
                return None
        return home if self.is_dead(base) else None

    def evict(self, node: Node) -> None:
        """Let a value's storage be overwritten."""
        if not self.is_dead(node):
            self.settle(node, self.copy(node, "it is still needed as it was"))

    def vacate(self, storage: Storage) -> None:
        if (occupant := self.occupants.pop(storage, None)) and self.homes[occupant] is storage:
            self.evict(occupant)

    def take_step(self, node: Node, storage: Storage) -> None:
        """Note where an update or scatter is about to happen."""
        self.landed[storage].add(node)
        if any(self.arguments[write.argument] is not storage for write in self.owing[node]):
            for x in node.operands[2:]:
                if not (x in self.selectors or isinstance(x.op, op.Iota) or _is_uniform(x)):
                    self.selectors[x] = kept = _made(op.Input("selector"), x)
                    self.homes[kept] = self.copy(x, "it selects what is written to an argument")

    @staticmethod
    def overlaps_itself(stage: Stage) -> bool:
        exact = not isinstance(stage.value.op, op.Scatter) or stage.copies
        return any(
            storage is stage.storage
            and not (exact and index == stage.written)
            and not disjoint(index, stage.written)
            for storage, index in stage.reads
        )

    def set_aside(self, node: Node) -> None:
        """Move a value to a temporary of its own."""
        self.settle(node, self.copy(node, "it overlaps the place that it is written to"))

    def write_over(
        self, storage: Storage, value: Node, index: Shape, masks: Sequence[Node] = ()
    ) -> None:
        def assignment(x: Node) -> Stage:
            return self.stage(storage, x, index, "it is assigned to an array")

        if self.overlaps_itself(stage := assignment(_masked(value, masks, storage))):
            for x in (*masks, value):
                if self.overlaps_itself(assignment(x)):
                    self.set_aside(x)
            stage = assignment(_masked(value, masks, storage))
        self.items.append(stage)

    def update(self, node: Node, index: Shape) -> None:
        base, value, *masks = node.operands
        reason = "it is assigned to an array"
        if storage := self.reusable(node):
            stage = self.stage(storage, _masked(value, masks, storage), index, reason)
            if not self.overlaps_itself(stage):
                self.take_step(node, storage)
                self.items.append(stage)
                self.settle(node, storage)
                return
        # Where a large region is computed from the old array, as a stencil's is, copying the
        # border to a second array is cheaper than computing aside and copying the region back.
        large = 2 * estimate(value.size) > estimate(base.size)
        if self.lent is not None:  # In a loop, a wrong guess would copy the array in each pass.
            large &= sizes.symbols_of(value.size) <= sizes.symbols_of(base.size)
        if storage and len(stage.domain) > 1 and estimate(stage.domain[0]) >= _ENOUGH_ROWS:
            # But if each row reads only itself, "aside" is scratch memory that stays in cache.
            large = large and not shared_axes([stage], [stage], 1)
        if storage and storage.role == "argument":
            large &= all(
                len(write.footprints) <= _FEW_FOOTPRINTS and node is not write.steps[0]
                for write in self.owing[node]
            )
        border = complement(index, value.shape, base.shape) if large else None
        if border is not None:
            storage = Storage.like(node)
            self.take_step(node, storage)
            parts = [(_view(base, shape, where), where) for shape, where in border]
            self.fill(storage, [(value, index), *parts], reason)
        else:
            storage = storage or self.copy(base, "the array is still needed as it was")
            self.take_step(node, storage)
            self.write_over(storage, value, index, masks)
        self.settle(node, storage)

    def scatter(self, node: Node) -> None:
        base, reason = node.operands[0], self.stored[node]
        storage = self.reusable(node)
        if storage and self.overlaps_itself(self.stage(storage, node, axes(node.shape), reason)):
            for operand in node.operands[1:]:
                reads = self.stage(storage, operand, (), reason).reads
                if any(read is storage for read, _ in reads):
                    self.set_aside(operand)
        storage = storage or self.copy(base, "the array is still needed as it was")
        self.take_step(node, storage)
        self.items.append(self.stage(storage, node, axes(node.shape), reason))
        self.settle(node, storage)

    def write(self, node: Node) -> None:
        argument, value = node.operands
        storage = self.arguments[argument]
        if self.homes.get(value) is storage:
            return
        self.vacate(storage)
        if partial := self.partial.get(node):
            elsewhere = (step for step in partial.steps if step not in self.landed[storage])
            for part in dict.fromkeys(map(footprint, elsewhere)):
                self.copy_back(storage, value, part)
        elif 0 not in value.shape:
            self.write_over(storage, value, axes(value.shape))
        self.settle(value, storage)

    def copy_back(self, storage: Storage, value: Node, part: Footprint) -> None:
        selectors = [self.selectors.get(x, x) for x in part.selectors]
        if part.index is not None:
            self.write_over(storage, _view(value, part.shape, part.index), part.index, selectors)
            return
        picked = _made(op.Gather(), value, *selectors, shape=part.shape)
        scattered = _made(op.Scatter(), value, picked, *selectors)
        reason = "it is assigned to an array"
        self.items.append(self.stage(storage, scattered, axes(value.shape), reason))

    def in_order(self, node: Node) -> Storage:
        """Storage that holds the node in C order."""
        home = self.home(node)
        if home.strides != sizes.contiguous_strides(home.shape):
            return self.copy(node, "an external function needs it in C order")
        return home

    def control(self, node: Node) -> None:
        match node.op:
            case op.Extern(results=types):
                results = (Storage(s, dtype, sizes.contiguous_strides(s)) for s, dtype in types)
                item = Control(node, (*map(self.in_order, node.operands),), (*results,))
            case op.Cond(lent=lent):
                operands = self.handed(node)
                wanted = op.overwritten(node)
                pairs = list(zip(node.operands, operands, strict=True))[1 + lent :]
                owned = [s for x, s in pairs if x in wanted and self.is_spare(x, operands)]
                item = controls.branch(node, operands, owned, self.taken[node], place)
            case op.Loop(body, lent=lent):
                operands = self.handed(node)
                for k, x in enumerate(node.operands[lent : len(body.outputs)], lent):
                    if not self.is_spare(x, operands):
                        operands[k] = self.copy(x, "it starts a loop")
                item = controls.loop(node, operands, self.taken[node], place)
            case _:
                item = Control(node, (*map(self.home, node.operands),))
        self.results[node] = item.results
        self.items.append(item)

    def home(self, node: Node) -> Storage:
        return self.homes.get(node) or self.constant(node)

    def is_spare(self, node: Node, operands: Sequence[Storage]) -> bool:
        """Whether a branch or loop with these operands may have the node's memory."""
        home = self.homes.get(node)
        return bool(home and home.role in _OWN and operands.count(home) == 1 and self.is_dead(node))

    def handed(self, node: Node) -> list[Storage]:
        """The storage of each operand of a branch or loop. Only its places lie in lent memory."""
        lent = [self.arguments[x] for x in op.places_written(node)]
        first = len(node.operands) - len(op.passed(node))
        others = node.operands[:first] + node.operands[first + len(lent) :]
        for x in others:
            if self.homes.get(x) in lent:
                self.settle(x, self.copy(x, "it is still needed as it was"))
        for storage in lent:
            self.vacate(storage)
        return [*map(self.home, others[:first]), *lent, *map(self.home, others[first:])]
