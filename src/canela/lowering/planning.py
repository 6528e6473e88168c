"""From a graph to its kernels and the plan that launches them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from canela.errors import CanelaError
from canela.fusion.grouping import Group, Objection, group
from canela.fusion.placement import Control, Placed, place
from canela.fusion.stages import Storage
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Graph, Node
from canela.ir.loops import Kernel
from canela.lowering import plan
from canela.lowering.families import Member, share_kernels
from canela.lowering.plan import Address, Block, Failure, Plan, Step, Tensor
from canela.types import sizes
from canela.types.dtypes import Array
from canela.types.sizes import Size

Schedule = Callable[[Group, str], tuple[Kernel, Sequence[Storage]]]
"""A target's lowering of a group: the kernel of that name, and the storage of each buffer."""
Outline = Sequence[tuple[int, Group] | Control]
"""In the plan's order: each launch as its kernel and group, and what the driver does itself."""


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    kernels: tuple[Kernel, ...]
    outline: Outline


def _unreshaped(node: Node) -> Node:
    """A reshaped result needs no copy: its memory is only given another shape."""
    if isinstance(node.op, op.View):
        (source,) = node.operands
        if source.size == node.size and node.op.index == ops.reshape_index(
            source.shape, node.shape
        ):
            return source
    return node


def lower(graph: Graph, schedule: Schedule, objection: Objection) -> Lowered:
    inputs = [Storage.like(node, "argument") for node in graph.inputs]
    for node, storage in zip(graph.inputs, inputs, strict=True):
        assert isinstance(node.op, op.Input)
        storage.strides = storage.strides if node.op.strides is None else node.op.strides
    placed = place(
        op.pruned(replace(graph, outputs=tuple(map(_unreshaped, graph.outputs)))), inputs
    )
    planner = _Planner(placed, schedule, objection)
    steps = planner.steps(placed)
    written = {node.operands[0] for node in graph.nodes if isinstance(node.op, op.Write)}
    parameters = tuple(
        plan.Parameter(
            node.op.name, planner.block(storage), node.shape, node.dtype, storage.strides,
            node.op.symbol, node in written,
        )
        for node, storage in zip(graph.inputs, inputs, strict=True)
        if isinstance(node.op, op.Input)
    )  # fmt: skip
    outputs = tuple(
        Tensor(Address(planner.block(storage)), node.shape, node.dtype)
        for node, storage in zip(graph.outputs, placed.outputs, strict=True)
    )
    whole = Plan(parameters, graph.guards, tuple(planner.constants), steps, outputs)
    return Lowered(whole, tuple(planner.kernels), planner.outline)


class _Planner:
    def __init__(self, placed: Placed, schedule: Schedule, objection: Objection) -> None:
        self.schedule, self.objection = schedule, objection
        self.blocks: dict[Storage, Block] = {}
        self.constants: list[tuple[Block, Array]] = []
        self.scalars: dict[Node, Storage] = {}
        self.kernels: list[Kernel] = []
        self.outline: list[tuple[int, Group] | Control] = []
        self.lowered: dict[Group, tuple[int, Sequence[Storage]]] = {}
        self.serials = count()
        self.grouped: dict[Placed, list[Group | Control]] = {}
        self.members = share_kernels(list(self.groups(placed)), self.scalar)

    def groups(self, placed: Placed) -> Iterator[Group]:
        self.grouped[placed] = group(placed.items, placed.outputs, self.objection)
        for item in self.grouped[placed]:
            if isinstance(item, Group):
                yield item
            else:
                for part in item.parts:
                    yield from self.groups(part)

    def scalar(self, node: Node) -> Storage:
        assert isinstance(node.op, op.Constant)
        if node not in self.scalars:
            self.scalars[node] = replace(Storage.like(node, "constant"), value=node.op.value)
        return self.scalars[node]

    def block(self, storage: Storage) -> Block:
        if storage not in self.blocks:
            size = sizes.product(storage.shape) * storage.dtype.itemsize
            self.blocks[storage] = Block(f"{storage.role}{len(self.blocks)}", size)
            if storage.value is not None:
                self.constants.append((self.blocks[storage], np.ascontiguousarray(storage.value)))
        return self.blocks[storage]

    def steps(self, placed: Placed) -> tuple[Step, ...]:
        steps: list[Step] = []
        for item in self.grouped[placed]:
            if isinstance(item, Group):
                steps.append(self.launch(item, self.members[item]))
            else:
                self.outline.append(item)
                self.control(item, steps)
        return tuple(steps)

    def launch(self, caller: Group, member: Member) -> plan.Launch:
        if member.model not in self.lowered:
            kernel, storages = self.schedule(member.model, f"kernel{len(self.kernels)}")
            self.lowered[member.model] = len(self.kernels), storages
            self.kernels.append(kernel)
        number, storages = self.lowered[member.model]
        kernel = self.kernels[number]
        self.outline.append((number, caller))
        addresses = (Address(self.block(member.storages[storage])) for storage in storages)
        units, work, scratch, *values = (
            sizes.substitute(size, member.values)
            for size in (kernel.units, kernel.work, kernel.scratch_bytes, *kernel.sizes)
        )
        return plan.Launch(number, (*addresses, *values), units, work, scratch)

    def read(self, storage: Storage, steps: list[Step]) -> Size:
        symbol = sizes.symbol(f"value{next(self.serials)}", None)
        steps.append(plan.Read(symbol, Address(self.block(storage)), storage.dtype))
        return symbol

    def control(self, item: Control, steps: list[Step]) -> None:
        node, operands = item.node, item.operands
        for inner, outer in zip(reversed(item.lent), reversed(operands), strict=False):
            self.blocks[inner] = self.block(outer)
        match node.op:
            case op.Check(error, describe):
                holds, *details = [self.read(storage, steps) for storage in operands]
                steps.append(
                    plan.Require(holds, Failure(error, describe, node.location), (*details,))
                )
            case op.Bind(symbol):
                steps.append(plan.Read(symbol, Address(self.block(operands[0])), operands[0].dtype))
            case op.Extern(name, address):
                tensors = tuple(
                    Tensor(Address(self.block(s)), s.shape, s.dtype)
                    for s in operands + item.results
                )
                failure = Failure(
                    CanelaError, lambda status: f"{name} returned status {status}.", node.location
                )
                steps.append(plan.Call(name, address, tensors, failure, node.op.routine))
            case op.Cond():
                for part in item.parts:
                    for own, result in zip(part.outputs, item.results, strict=True):
                        self.blocks[own] = self.block(result)
                condition = self.read(operands[0], steps)
                steps.append(plan.Branch(condition, *map(self.steps, item.parts)))
            case op.While():
                test, body = item.parts
                before = list(self.steps(test))
                condition = self.read(test.outputs[0], before)
                swaps = (
                    plan.Swap(self.block(state), self.block(new))
                    for state, new in zip(item.results, body.outputs, strict=True)
                    if new is not state
                )
                steps.append(plan.Loop(tuple(before), condition, (*self.steps(body), *swaps)))
