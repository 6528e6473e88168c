"""Times each launch of a CPU program, by linking its kernels to a plan with laps between them.

The program's own plan and entry are untouched, so an ordinary call pays nothing.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from canela.errors import CanelaError, UnsupportedError, VerificationError
from canela.explanation import roofline
from canela.fusion import costs
from canela.pipeline import Program
from canela.plan.steps import (
    Address,
    Block,
    Branch,
    Call,
    Failure,
    Launch,
    Loop,
    Parameter,
    Plan,
    Serial,
    Step,
    Steps,
    Tensor,
)
from canela.runtime.cache import cached
from canela.targets.cpu.stopwatch import Tally, lap_address
from canela.targets.cpu.target import Code
from canela.types import abi
from canela.types.dtypes import INT64, Array
from canela.types.sizes import Size

_FEWEST_RUNS, _MOST_RUNS = 3, 200
_ENOUGH_SECONDS = 0.5
_ROW_BYTES = abi.layout(Tally).bytes
_CLOCK, _DRIVER, _FIRST_LAUNCH = range(3)
"""The rows of the table of tallies."""
_NEVER = Failure(CanelaError, str, None)


@dataclass(frozen=True)
class Timing:
    """What one launch, or all of a kernel's, took and did in one call."""

    kernel: int
    runs: int
    """More than one in a loop, and none in a branch that is not taken."""
    seconds: float
    bytes: int
    operations: int

    @property
    def bandwidth(self) -> float:
        return self.bytes / self.seconds if self.seconds > 0 else 0.0

    @property
    def rate(self) -> float:
        return self.operations / self.seconds if self.seconds > 0 else 0.0


@dataclass(frozen=True)
class Profile:
    seconds: float
    """The median time of a whole call."""
    launches: tuple[Timing, ...]
    """In the program's order, each with its median time."""

    @cached_property
    def kernels(self) -> tuple[Timing, ...]:
        """The totals of each distinct kernel."""
        totals: dict[int, Timing] = {}
        for x in self.launches:
            y = totals.get(x.kernel, Timing(x.kernel, 0, 0.0, 0, 0))
            totals[x.kernel] = Timing(
                x.kernel,
                x.runs + y.runs,
                x.seconds + y.seconds,
                x.bytes + y.bytes,
                x.operations + y.operations,
            )
        return tuple(totals[kernel] for kernel in sorted(totals))

    @cached_property
    def roofline(self) -> roofline.Roofline:
        return roofline.measure()


def profile(program: Program, arguments: Sequence[Any]) -> Profile:
    """Runs the program several times on its entry's arguments, or on copies of those it writes."""
    if not isinstance(program.code, Code):
        raise UnsupportedError(
            "only programs for the cpu target can be profiled.",
            "Leave out `profile=True`, and time the kernels with the device's own profiler.",
        )
    launches = program.launches
    plan = _with_laps(program)
    entry = program.code.link(plan, cached)
    tables: list[Array] = []
    seconds: list[float] = []
    while len(seconds) <= _FEWEST_RUNS or (
        len(seconds) <= _MOST_RUNS and sum(seconds[1:]) < _ENOUGH_SECONDS
    ):
        pairs = zip(program.plan.parameters, arguments, strict=True)
        given = [_replica(x) if parameter.written else x for parameter, x in pairs]
        table = np.zeros((_FIRST_LAUNCH + len(launches), _ROW_BYTES // 8), INT64)
        start = time.perf_counter()
        if entry(*given, table) is None:
            raise VerificationError("the program compiled for these arguments refused them")
        seconds.append(time.perf_counter() - start)
        tables.append(table[_FIRST_LAUNCH:])
    # The first run pays for page faults and for starting threads.
    medians = np.median(tables[1:], axis=0)
    timings = (
        Timing(kernel, int(runs), float(nanoseconds) * 1e-9, int(moved), int(operations))
        for (kernel, _), (runs, nanoseconds, moved, operations) in zip(
            launches, medians, strict=True
        )
    )
    return Profile(float(np.median(seconds[1:])), tuple(timings))


def _with_laps(program: Program) -> Plan:
    """The plan, with the table of tallies as one more parameter."""
    plan, launches, positions = program.plan, program.launches, count()
    shape = _FIRST_LAUNCH + len(launches), _ROW_BYTES // 8
    table = Block("tallies", shape[0] * _ROW_BYTES)
    clock = Tensor(Address(table, _CLOCK * _ROW_BYTES), (), INT64)

    def lap(row: int, moved: Size = 0, operations: Size = 0) -> Call:
        tally = Tensor(Address(table, row * _ROW_BYTES), (moved, operations), INT64)
        return Call("lap", lap_address(), (clock, tally), _NEVER)

    def timed(steps: Steps) -> Iterator[Step]:
        for step in steps:
            match step:
                case Launch():
                    position = next(positions)
                    _, group = launches[position]
                    row = _FIRST_LAUNCH + position
                    yield lap(_DRIVER)
                    yield step
                    yield lap(row, costs.traffic(group), costs.arithmetic(group))
                case Serial():
                    # Its time includes that of the kernels which it launches.
                    (position, *_) = islice(positions, 1 + step.launches)
                    yield from (lap(_DRIVER), step, lap(_FIRST_LAUNCH + position))
                case Branch(condition, then, otherwise):
                    yield Branch(condition, (*timed(then),), (*timed(otherwise),))
                case Loop(test, condition, body):
                    yield Loop((*timed(test),), condition, (*timed(body),))
                case _:
                    yield step

    parameter = Parameter("tallies", table, shape, INT64, (shape[1], 1), None, written=True)
    return replace(plan, parameters=(*plan.parameters, parameter), steps=(*timed(plan.steps),))


def _replica(array: Array) -> Array:
    """A copy with the same strides, which the program was compiled for."""
    low, high = byte_bounds(array)
    if not array.size:
        return array
    memory = np.empty(high - low, np.uint8)
    start = array.__array_interface__["data"][0] - low
    copy: Array = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy
