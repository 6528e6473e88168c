"""Carries out the steps of a plan on a device.

Consecutive launches form a batch. The device records a batch once for each set of addresses and
sizes that it meets, so a repeated call hands it whole batches and evaluates nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from canela.lowering.plan import (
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
    Steps,
    Swap,
    Tensor,
)
from canela.targets.gpu.host.binding import Binding, evaluate
from canela.targets.gpu.host.device import Dispatch, Function, Operand
from canela.targets.gpu.host.external import call_on_host
from canela.targets.gpu.host.pool import Lease, Pool
from canela.targets.gpu.host.transfer import fetch
from canela.types.sizes import Size, Symbol, symbols_of

_MOST_RECORDINGS = 8


@dataclass(frozen=True, eq=False, slots=True)
class Batch:
    launches: tuple[Launch, ...]
    blocks: tuple[Block, ...]
    symbols: tuple[Symbol, ...]
    recordings: dict[tuple[int, ...], Callable[[], None]] = field(default_factory=dict)
    """By the addresses of `blocks` and the values of `symbols`; the most recent is last."""


def batched(steps: Steps) -> tuple[Any, ...]:
    """The same steps, with a `Batch` for each run of launches."""
    return tuple(_batched(steps))


def _batched(steps: Steps) -> Iterator[Any]:
    for _, run in groupby(steps, type):
        alike = tuple(run)
        if launches := tuple(step for step in alike if isinstance(step, Launch)):
            yield _batch(launches)
            continue
        for step in alike:
            match step:
                case Branch(then=then, otherwise=otherwise):
                    yield replace(step, then=batched(then), otherwise=batched(otherwise))
                case Loop(test=test, body=body):
                    yield replace(step, test=batched(test), body=batched(body))
                case _:
                    yield step


def _batch(launches: tuple[Launch, ...]) -> Batch:
    arguments = [x for launch in launches for x in (launch.units, *launch.arguments)]
    blocks = dict.fromkeys(x.block for x in arguments if isinstance(x, Address))
    symbols = symbols_of(*(x.offset if isinstance(x, Address) else x for x in arguments))
    return Batch(launches, tuple(blocks), tuple(symbols))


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
                case Require(condition, failure, details):
                    if not self.size(condition):
                        failure.report([*map(self.size, details)], self.warned)
                case Call():
                    self._call(step)
                case Branch(condition, then, otherwise):
                    self.execute(then if self.size(condition) else otherwise)
                case Loop(test, condition, body):
                    self.execute(test)
                    while self.size(condition):
                        self.execute(body)
                        self.execute(test)
                case Swap(a, b):
                    self.leases[a], self.leases[b] = self.leases[b], self.leases[a]
                    self.addresses[a], self.addresses[b] = self.addresses[b], self.addresses[a]

    def _call(self, call: Call) -> None:
        operands = [self.operand(tensor) for tensor in call.tensors]
        if call.routine is not None:
            call.routine(self.pool, *operands)
        elif status := call_on_host(self.pool.device, call.address, operands):
            call.failure.report([status], self.warned)

    def _launch(self, batch: Batch) -> None:
        key = (*map(self.addresses.__getitem__, batch.blocks), *map(self.value, batch.symbols))
        recordings = batch.recordings
        recording = recordings.pop(key, None) or self.pool.device.record([*self._dispatches(batch)])
        recordings[key] = recording
        if len(recordings) > _MOST_RECORDINGS:
            del recordings[next(iter(recordings))]
        recording()

    def _dispatches(self, batch: Batch) -> Iterator[Dispatch]:
        for launch in batch.launches:
            if (units := self.size(launch.units)) > 0:
                arguments = [
                    self.address(x) if isinstance(x, Address) else self.size(x)
                    for x in launch.arguments
                ]
                blocks = min(units, self.pool.device.most_blocks)
                yield Dispatch(self.functions[launch.kernel], blocks, tuple(arguments))
