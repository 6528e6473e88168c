"""Carries out the steps of a plan on a device.

Consecutive launches and library calls form a batch. The device records a batch once for each set of
addresses and sizes that it meets, so a repeated call hands it whole batches and evaluates nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from canela.plan.steps import (
    Address,
    Allocate,
    Block,
    Branch,
    Call,
    Launch,
    Loop,
    Read,
    Release,
    Require,
    Set,
    Step,
    Steps,
    Swap,
    Tensor,
)
from canela.runtime.gpu.binding import Binding, evaluate
from canela.runtime.gpu.device import Command, Dispatch, Function, Operand
from canela.runtime.gpu.external import call_on_host
from canela.runtime.gpu.pool import Lease, Pool
from canela.runtime.gpu.transfer import fetch
from canela.types.sizes import Size, Symbol, symbols_of

_MOST_RECORDINGS = 8
_MOST_RECORDED_PASSES = 1024
"""For a batch that depends on the counter of a loop."""


@dataclass(frozen=True, eq=False, slots=True)
class Batch:
    steps: tuple[Launch | Call, ...]
    blocks: tuple[Block, ...]
    symbols: tuple[Symbol, ...]
    most_recordings: int
    recordings: dict[tuple[int, ...], Callable[[], None]] = field(default_factory=dict)
    """By the addresses of `blocks` and the values of `symbols`; the most recent is last."""


def batched(steps: Steps, counters: frozenset[Symbol] = frozenset()) -> tuple[Any, ...]:
    """The same steps, with a `Batch` for each run of those that only queue work."""
    result: list[Any] = []
    counters |= {step.symbol for step in steps if isinstance(step, Set)}
    for queues, run in groupby(steps, _only_queues):
        alike = tuple(run)
        result += (
            [_batch(alike, counters)]
            if queues
            else [_with_batched_arms(x, counters) for x in alike]
        )
    return tuple(result)


def _only_queues(step: Step) -> bool:
    return isinstance(step, Launch) or (isinstance(step, Call) and step.routine is not None)


def _with_batched_arms(step: Step, counters: frozenset[Symbol]) -> Step:
    match step:
        case Branch(condition, then, otherwise):
            return Branch(condition, batched(then, counters), batched(otherwise, counters))
        case Loop(test, condition, body):
            return Loop(batched(test, counters), condition, batched(body, counters))
    return step


def _batch(steps: tuple[Any, ...], counters: frozenset[Symbol]) -> Batch:
    used: list[Address | Size] = []
    for step in steps:
        if isinstance(step, Launch):
            used += step.units, *step.arguments
        else:
            used += (x for tensor in step.tensors for x in (tensor.address, *tensor.shape))
    blocks = dict.fromkeys(x.block for x in used if isinstance(x, Address))
    symbols = symbols_of(*(x.offset if isinstance(x, Address) else x for x in used))
    most = _MOST_RECORDINGS if symbols.isdisjoint(counters) else _MOST_RECORDED_PASSES
    return Batch(steps, tuple(blocks), tuple(symbols), most)


@dataclass(slots=True)
class Run:
    """The state of one call."""

    pool: Pool
    functions: Sequence[Function]
    warned: dict[Any, Any]
    binding: Binding
    addresses: dict[Block, int]
    leases: dict[Block, Lease] = field(default_factory=dict)
    read: dict[Symbol, int] = field(default_factory=dict)
    """A symbol whose `Read` lies in a branch that was not taken counts as zero."""

    def value(self, symbol: Symbol) -> int:
        values = self.binding.values
        return values[symbol] if symbol in values else self.read.get(symbol, 0)

    def size(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if (known := self.binding.sizes.get(size)) is not None:
            return known
        value = evaluate(size, {symbol: self.value(symbol) for symbol in size.symbols})
        if size.symbols <= self.binding.values.keys():
            self.binding.sizes[size] = value
        return value

    def address(self, address: Address) -> int:
        return self.addresses[address.block] + self.size(address.offset)

    def operand(self, tensor: Tensor) -> Operand:
        shape = tuple(map(self.size, tensor.shape))
        return Operand(self.address(tensor.address), shape, tensor.dtype)

    def allocate(self, block: Block, size: int) -> int:
        """A block that already has room keeps its memory."""
        if block not in self.leases or self.leases[block].capacity < size:
            self.release(block)
            self.leases[block] = self.pool.take(max(size, 0))
            self.addresses[block] = self.leases[block].address
        return self.addresses[block]

    def release(self, block: Block) -> None:
        if (lease := self.leases.pop(block, None)) is not None:
            self.pool.give(lease)

    def release_all(self) -> None:
        while self.leases:
            self.pool.give(self.leases.popitem()[1])

    def execute(self, steps: Sequence[Any]) -> None:
        for step in steps:
            match step:
                case Batch():
                    self._launch(step)
                case Allocate(block):
                    self.allocate(block, self.size(block.bytes))
                case Release(block):
                    self.release(block)
                case Read(symbol, address, dtype):
                    value = fetch(self.pool.device, self.address(address), (), dtype)
                    self.read[symbol] = int(value)
                case Set(symbol, size):
                    self.read[symbol] = self.size(size)
                case Require(condition, failure, details):
                    if not self.size(condition):
                        failure.report([*map(self.size, details)], self.warned)
                case Call(_, function, tensors, failure):
                    operands = [*map(self.operand, tensors)]
                    if status := call_on_host(self.pool.device, function, operands):
                        failure.report([status], self.warned)
                case Branch(condition, then, otherwise):
                    self.execute(then if self.size(condition) else otherwise)
                case Loop(test, condition, body):
                    self.execute(test)
                    while self.size(condition):
                        self.execute(body)
                        self.execute(test)
                case Swap(a, b):
                    self._swap(a, b)

    def _swap(self, a: Block, b: Block) -> None:
        """An argument has an address but no lease."""
        self.addresses[a], self.addresses[b] = self.addresses[b], self.addresses[a]
        traded = {b: self.leases.pop(a, None), a: self.leases.pop(b, None)}
        self.leases |= {block: lease for block, lease in traded.items() if lease is not None}

    def _launch(self, batch: Batch) -> None:
        key = (*map(self.addresses.__getitem__, batch.blocks), *map(self.value, batch.symbols))
        recordings = batch.recordings
        recording = recordings.pop(key, None) or self.pool.device.record([*self._commands(batch)])
        recordings[key] = recording
        if len(recordings) > batch.most_recordings:
            del recordings[next(iter(recordings))]
        recording()

    def _commands(self, batch: Batch) -> Iterator[Command]:
        device = self.pool.device
        for step in batch.steps:
            if isinstance(step, Call):
                assert step.routine is not None
                yield from step.routine(device, *map(self.operand, step.tensors))
            elif (units := self.size(step.units)) > 0:
                arguments = [
                    self.address(x) if isinstance(x, Address) else self.size(x)
                    for x in step.arguments
                ]
                blocks = min(units, device.most_blocks)
                yield Dispatch(self.functions[step.kernel], blocks, tuple(arguments))
