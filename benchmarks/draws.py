"""Nanoseconds for each random draw in a scalar loop: Canela, Numba and plain Python.

Numba's `np.random` functions have a state of their own, so only Canela's results are checked.
"""

import argparse
import re
import time

import numba
import numpy as np

import canela

DRAWS = """
rng.random()
rng.normal(0.0, 2.0)
rng.exponential(2.0)
rng.gamma(2.5, 1.0)
rng.integers(0, 10)
rng.poisson(3.0)
rng.binomial(20, 0.3)
np.random.random()
np.random.randn()
np.random.exponential(2.0)
np.random.gamma(2.5, 1.0)
np.random.randint(0, 10)
np.random.poisson(3.0)
np.random.binomial(20, 0.3)
"""
SOURCE = """
def total(rng, count):
    result = 0.0
    for _ in range(count):
        result += {}
    return result
"""
CHECKED = 2000


def seeded(function, count):
    np.random.seed(0)
    return function(np.random.default_rng(0), count)


def nanoseconds(function, count, clock):
    seeded(function, count)
    rng, times = np.random.default_rng(0), []
    for _ in range(3):
        start = clock()
        function(rng, count)
        times.append(clock() - start)
    return min(times) / count * 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="REGEX", help="only the draws that match")
    parser.add_argument("--count", type=int, default=500_000)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.thread_time if options.cpu_time else time.perf_counter
    print("| draw | Canela | Numba | Python |\n| --- | --- | --- | --- |")
    for draw in filter(re.compile(options.k).search, DRAWS.strip().split("\n")):
        exec(SOURCE.format(draw), scope := {"np": np, "__name__": __name__})
        plain = scope["total"]
        compiled = canela.jit(plain, strict=True)
        assert seeded(compiled, CHECKED) == seeded(plain, CHECKED), draw
        runs = (compiled, options.count), (numba.njit(plain), options.count), (plain, CHECKED)
        cells = (f"{nanoseconds(*run, clock):.1f}" for run in runs)
        print(f"| `{draw}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
