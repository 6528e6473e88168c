"""Measures this machine's memory bandwidth and arithmetic peak, with kernels of Canela's own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from canela.graph import ops
from canela.graph.builder import Builder
from canela.ir import scalar
from canela.ir.loops import Assign, For, Kernel, Store, Vector
from canela.pipeline import compile_graph
from canela.plan.memory import plan_memory
from canela.plan.steps import Address, Block, Launch, Plan, Tensor
from canela.runtime.cache import cached
from canela.targets.cpu.runtime.library import get_threads
from canela.targets.cpu.target import Cpu
from canela.types import sizes
from canela.types.dtypes import FLOAT32

_STREAM_ELEMENTS = 1 << 25
"""Two arrays of 128 MiB, which outrun most caches."""
_CHAINS = 12
"""Enough independent multiply-adds to hide their latency, and few enough for 16 registers."""
_STEPS = 1 << 13
_UNITS_PER_THREAD = 48
"""About a millisecond, so that even on a busy machine some trial is undisturbed."""
_FEWEST_TRIALS, _ENOUGH_SECONDS = 5, 0.25


@dataclass(frozen=True)
class Roofline:
    bandwidth: float
    """Bytes a second, to and from main memory."""
    peak: float
    """float32 operations a second, with a multiply-add as two. For float64 it is half."""
    threads: int


def measure() -> Roofline:
    """The best of several trials, taken once in a process for each number of threads."""
    return _measure(get_threads())


@cache
def _measure(threads: int) -> Roofline:
    return Roofline(_bandwidth(), _peak(threads), threads)


def _best_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _FEWEST_TRIALS or sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _bandwidth() -> float:
    """That of `a += b`, in which every line that is written has been read."""
    with Builder() as builder:
        x, y = (ops.parameter(name, (_STREAM_ELEMENTS,), FLOAT32) for name in "ab")
        ops.write(x, x + y)
        entry = compile_graph(builder.finish([])).entry
    a, b = np.ones(_STREAM_ELEMENTS, FLOAT32), np.ones(_STREAM_ELEMENTS, FLOAT32)
    return 3 * a.nbytes / _best_seconds(lambda: entry(a, b))


def _peak(threads: int) -> float:
    target, units = Cpu(), threads * _UNITS_PER_THREAD
    lanes = target.machine.vector_bytes // FLOAT32.itemsize
    operations = 2 * units * _STEPS * _CHAINS * lanes
    result = Tensor(Address(Block("sums", units * lanes * 4)), (units * lanes,), FLOAT32)
    launch = Launch(0, (result.address,), units, operations)
    plan = plan_memory(Plan((), (), (), (launch,), (result,)))
    entry = target.render([_chains(units, lanes)]).link(plan, cached)
    return operations / _best_seconds(entry)


def _chains(units: int, lanes: int) -> Kernel:
    """Each unit runs multiply-adds in registers, and stores their sum so that they are kept."""
    begin, end, unit, step, lane = map(sizes.symbol, ("begin", "end", "unit", "step", "lane"))
    sums = scalar.Buffer("sums", FLOAT32)
    chains = [scalar.Variable(f"chain{k}", FLOAT32, lanes) for k in range(_CHAINS)]
    seeds = [
        Assign(x, scalar.convert(scalar.index(lane + k), FLOAT32)) for k, x in enumerate(chains)
    ]
    steps = tuple(Assign(x, scalar.muladd(scalar.read(x), 0.75, 1.0)) for x in chains)
    first, *rest = map(scalar.read, chains)
    store = Store(sums, unit * lanes + lane, (sum(rest, first),))
    vector = Vector(lane, 0, lanes, lanes, (*seeds, For(step, 0, _STEPS, steps), store))
    return Kernel("chains", (sums,), (), begin, end, (For(unit, begin, end, (vector,)),), units, 0)
