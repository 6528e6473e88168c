"""Builds the serial kernel of a nest: the program's loops and branches, as loops and branches.

Scalars are computed in place. A group of array operations gets its usual kernel, so its results
have the same bits as outside a loop; that kernel is called or, if it is tiny, spelled out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from canela.fusion import profit
from canela.fusion.controls import Control, Moves, Placed, as_swaps
from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.graph.ops.integers import WITHIN, WRAPPED
from canela.ir import scalar
from canela.ir.loops import (
    Assign,
    Body,
    If,
    Invoke,
    Kernel,
    Repeat,
    Statement,
    Store,
    free_symbols,
    walk,
)
from canela.ir.scalar import Buffer, Expr, Variable
from canela.ir.serial import Exchange, Let, Report, Reserve
from canela.lowering.values import Values
from canela.plan.serial.homes import Homes, room_for
from canela.plan.serial.nests import is_scalar, touched
from canela.plan.steps import Failure, Notice
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64, UINT8, UINT64, DType
from canela.types.sizes import Shape

_TINY_WORK = 400


def is_spelled_out(group: Group) -> bool:
    """Whether a group in a nest needs no kernel of its own."""
    work = sum(map(profit.work, group.stages), 0)
    return all(map(is_scalar, group.stages)) or (isinstance(work, int) and work <= _TINY_WORK)


def _unsigned_below(a: Expr, b: Expr) -> Expr:
    return scalar.convert(a, UINT64) < scalar.convert(b, UINT64)


def _bits(value: Expr) -> Expr:
    if dtypes.is_float(value.dtype):
        value = scalar.bitcast(value, dtypes.signed(value.dtype))
    return scalar.convert(value, INT64)


def _called_with_bits(routine: Any, types: Sequence[DType], *words: int) -> str:
    pairs = zip(words, types, strict=True)
    routine(*(np.array(word).astype(f"i{dtype.itemsize}").view(dtype) for word, dtype in pairs))
    return ""


class SerialBuilder:
    def __init__(
        self,
        homes: Homes,
        grouped: Callable[[Placed], Sequence[Group | Control]],
        use: Callable[[Group], tuple[Kernel, Sequence[Storage]]],
    ) -> None:
        self.homes, self.grouped, self.use = homes, grouped, use
        self.values = Values(self.load)
        self.failures: list[tuple[Failure, int]] = []
        self.stages: list[Stage] = []
        """Those that the kernel computes itself."""
        self.controls: list[Control] = []
        self.positions: dict[tuple[Node, ...], Variable] = {}
        """For each (index, size) that has been checked, where it points."""
        self.scratch: Buffer | None = None

    def kernel(self, body: Body, name: str) -> Kernel:
        mirrored = self.homes.mirrored()
        assigned = {x.variable for x in walk(body) if isinstance(x, Assign)}
        body = (
            *(Assign(variable, scalar.load(buffer, 0)) for variable, buffer in mirrored.items()),
            *body,
            *(Store(b, 0, (scalar.read(v),)) for v, b in mirrored.items() if v in assigned),
        )
        lines = (x.node.location for x in self.controls if x.parts)
        return Kernel(
            name,
            buffers=tuple(self.homes.given.values()),
            sizes=tuple(sorted(free_symbols(body), key=str)),
            begin=sizes.symbol("begin"),
            end=sizes.symbol("end"),
            body=body,
            units=1,
            work=0,
            notes=tuple(f"{x}: {x.text}".rstrip(": ") for x in dict.fromkeys(lines) if x),
            serial=self.homes.memory(),
        )

    def load(self, storage: Storage, index: Shape) -> Expr:
        return self.homes.load(storage.root, sizes.dot(index, storage.strides))

    def sequence(self, items: Sequence[Group | Control]) -> Body:
        body: list[Statement] = []
        last = {s: item for item in items for s in touched(item) if s not in self.homes.found}
        for item in items:
            if isinstance(item, Control):
                body += self.opened(x.root for x in item.operands + item.results)
                body += self.control(item)
            else:
                body += self.group(item)
            for storage in dict.fromkeys(touched(item)):
                if last.get(storage) is item:
                    self.homes.close(storage)
        return tuple(body)

    def opened(self, storages: Iterable[Storage]) -> list[Statement]:
        return [statement for storage in storages for statement in self.homes.open(storage)]

    def group(self, group: Group) -> Body:
        inline = is_spelled_out(group)
        self.stages += group.stages if inline else ()
        if all(map(is_scalar, group.stages)):
            return (*self.opened(touched(group)), *map(self.assignment, group.stages))
        (kernel, storages), written = (
            self.use(group),
            {stage.storage.root for stage in group.stages},
        )
        before, buffers = self.opened(x.root for x in storages), []
        after: list[Statement] = []
        for storage in storages:
            home = self.homes.found[storage.root]
            if isinstance(home, Variable):
                # The other kernel gets a copy, so that the variable can stay in a register.
                cell = self.homes.on_stack(home.dtype, 1)
                if storage.root in written:
                    after.append(Assign(home, scalar.load(cell, 0)))
                if self.is_read_first(group, storage):
                    before.append(Store(cell, 0, (scalar.read(home),)))
                home = cell
            buffers.append(home)
        scratch = None
        if kernel.scratch_bytes != 0 and not inline:
            scratch = self.scratch = self.scratch or self.homes.owned(UINT8)
            before.append(Reserve(scratch, room_for(kernel.scratch_bytes)))
        return (*before, Invoke(kernel, (*buffers,), scratch, inline), *after)

    @staticmethod
    def is_read_first(group: Group, storage: Storage) -> bool:
        """Whether a single element may be read, or left alone, before the group writes it."""
        for stage in group.stages:
            if storage in stage.sources.values():
                return True
            if stage.storage is storage:
                is_whole = stage.value.shape == storage.shape
                return isinstance(stage.value.op, op.Scatter) or not is_whole
        return True

    def assignment(self, stage: Stage) -> Statement:
        node, storage = stage.value, stage.storage
        if node.op == op.Map(WRAPPED) and node.operands in self.positions:
            value = scalar.read(self.positions[node.operands])
        else:
            value = self.values.of(stage, node, stage.point)
        return self.homes.store(storage.root, sizes.dot(stage.written, storage.strides), value)

    def control(self, item: Control) -> Body:
        self.controls.append(item)
        node = item.node
        match node.op:
            case op.Check():
                return self.check(node, [self.homes.load(x.root) for x in item.operands])
            case op.Bind(symbol):
                return (Let(symbol, self.homes.load(item.operands[0].root)),)
            case op.Extern(is_plain=True):
                return self.plain_call(node.op, item)
            case op.Extern(routine=routine):
                values = [self.homes.load(x.root) for x in item.operands]
                show = partial(_called_with_bits, routine, [x.dtype for x in values])
                self.failures.append((Failure(Notice, show, node.location), len(values)))
                return (Report(len(self.failures) - 1, (*map(_bits, values),), warns=True),)
            case op.Cond():
                condition = self.homes.load(item.operands[0].root)
                then, otherwise = map(self.part, item.parts, item.moves)
                return (If(condition, then, otherwise),)
            case op.Loop(_, counter, count, going):
                flag = None if going is None else self.homes.found[item.operands[going].root]
                assert not isinstance(flag, Buffer)
                return (Repeat(counter, count, flag, self.part(item.parts[0], item.moves[0])),)
        raise NotImplementedError(node)

    def plain_call(self, call: op.Extern, item: Control) -> Body:
        (result,), types = item.results, tuple(x.dtype for x in item.operands)
        function = scalar.Foreign(
            call.name, types, result.dtype, call.address, call.name, is_effect=call.is_effect
        )
        value = scalar.call(function, [self.homes.load(x.root) for x in item.operands])
        held = self.homes.variable(result.dtype)
        return Assign(held, value), self.homes.store(result.root, 0, scalar.read(held))

    def check(self, node: Node, operands: Sequence[Expr]) -> Body:
        assert isinstance(node.op, op.Check)
        (holds, *details), test = operands, node.operands[0]
        report = Report(len(self.failures), (*details,), issubclass(node.op.error, Warning))
        self.failures.append(
            (Failure(node.op.error, node.op.describe, node.location), len(details))
        )
        if test.op != op.Map(WITHIN) or test.operands != node.operands[1:]:
            return (If(~holds, (report,), rare=True),)
        # One comparison lets the usual subscript through, and a negative one takes a detour.
        index, size = details
        position = self.positions[test.operands] = self.homes.variable(INT64)
        is_outside = ~_unsigned_below(scalar.read(position), size)
        report = replace(report, details=(scalar.read(position) - size, size))
        detour = Assign(position, index + size), If(is_outside, (report,), rare=True)
        return Assign(position, index), If(is_outside, detour, rare=True)

    def part(self, placed: Placed, moves: Moves) -> Body:
        body = self.sequence(self.grouped(placed))
        roots = [(to.root, at.root) for to, at in moves]
        # An empty array is never written, so this may be its first use.
        opening = self.opened(x for move in roots for x in move)
        held: list[Statement] = []
        copies: list[Statement] = []
        for to, at in roots:
            for offset in range(self.homes.copied_elements(to) or 0):
                variable = self.homes.variable(to.dtype)
                held.append(Assign(variable, self.homes.load(at, offset)))
                copies.append(self.homes.store(to, offset, scalar.read(variable)))
        for swap in as_swaps((*(x for x in roots if self.homes.copied_elements(x[0]) is None),)):
            first, second = (self.homes.found[x] for x in swap)
            assert isinstance(first, Buffer)
            assert isinstance(second, Buffer)
            copies.append(Exchange(first, second))
        return (*body, *opening, *held, *copies)
