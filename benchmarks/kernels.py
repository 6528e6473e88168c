"""Fused kernels beside NumPy, `jax.jit` and `torch.compile`, on all cores.

python -m benchmarks.kernels [--suite workloads|fields] [-k REGEX]
"""

import statistics
import timeit

import numpy as np

import canela
from benchmarks import race

SUITES = {"workloads": "The twelve kernels", "fields": "Kernels from other fields"}


def first_calls(suite, options):
    """Each in a new process with an empty cache. Imports and XLA's start-up are left out."""
    ratios = []
    for name in race.selected(suite, options):
        firsts = []
        for engine in ("Canela", "XLA"):
            runner = race.Runner(suite, engine)
            firsts.append(runner.ask("load", name)[0])
            runner.close()
        ratios.append(firsts[0] / firsts[1])
        print(f"  {name}: {firsts[0] * 1e3:.0f} ms, and {firsts[1] * 1e3:.0f} ms for jax.jit")
    print(f"First call, empty cache: {statistics.median(ratios):.2f} times jax.jit's (median)")


def warm_call():
    x = np.ones(16, np.float32)
    compiled = canela.jit(lambda a, b: np.add(a, b))
    np.testing.assert_array_equal(compiled(x, x), x + x)
    ours, numpy = (
        min(timeit.repeat("f(x, x)", globals={"f": f, "x": x}, number=50_000)) / 50_000
        for f in (compiled, np.add)
    )
    print(f"Warm call on 16 elements: {ours * 1e6:.2f} µs, {ours / numpy:.2f} times np.add")


def main():
    parser = race.parser(__doc__, ["Canela", "NumPy", "XLA", "Inductor"])
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--no-latency", action="store_true", help="skip first and warm calls")
    options = parser.parse_args()
    for suite in options.suite:
        times = race.race(f"benchmarks.{suite}", options)
        race.report(SUITES[suite], times, ["XLA", "Inductor"])
    if not options.no_latency:
        first_calls(f"benchmarks.{options.suite[0]}", options)
        warm_call()


if __name__ == "__main__":
    main()
