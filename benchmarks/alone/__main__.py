"""Races every supported function, alone, against NumPy's or SciPy's own, at three sizes.

The two take turns in one process. A time is that of the best of three rounds.
"""

import argparse
import ast
import copy
import re
import statistics
import time
import warnings

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special
import scipy.stats

import canela
from benchmarks.alone.cases import APART, CASES, OPERANDS, missing

ROUNDS = 3
ROUND_SECONDS = 0.002
LOSS = 0.9
UNORDERED = re.compile(r"partition|unique_values")
"""NumPy leaves the order of their results open."""


def function_of(case):
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    names = [name for name in OPERANDS if name in used]
    scope = {"np": np, "scipy": scipy, "__name__": __name__}
    return eval(f"lambda {', '.join(names)}: {case}", scope), names


def check(case, got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            check(case, *pair)
    elif want is not None:
        got, want = (np.sort(x) if UNORDERED.search(case) else np.asarray(x) for x in (got, want))
        scale = abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, want, 0, 1e-6 * scale, err_msg=case, strict=True)


def seconds(function, arguments, count, clock):
    start = clock()
    for _ in range(count):
        function(*arguments)
    return (clock() - start) / count


def race(case, size, clock):
    """NumPy's time, and Canela's."""
    function, names = function_of(case)
    operands = [OPERANDS[name](np.random.default_rng(k), size) for k, name in enumerate(names)]
    runners = [(function, operands), (canela.jit(function, strict=True), copy.deepcopy(operands))]
    start = clock()
    want = function(*operands)
    first = clock() - start
    check(case, runners[1][0](*runners[1][1]), want)
    del want
    count = min(int(ROUND_SECONDS / max(first, 1e-7)) + 1, 1000)
    rounds = ROUNDS if first < 50 * ROUND_SECONDS else 1
    times = [[seconds(*runner, count, clock) for runner in runners] for _ in range(rounds)]
    return np.min(times, 0)


def summary(speeds, sizes):
    yield f"| elements | calls | geometric mean | under {LOSS} | slowest |"
    yield "| --- | --- | --- | --- | --- |"
    for k, size in enumerate(sizes):
        column = {case: row[k] for case, row in speeds.items()}
        mean, worst = statistics.geometric_mean(column.values()), min(column, key=column.get)
        losses = sum(speed < LOSS for speed in column.values())
        slowest = f"`{worst}`, {column[worst]:.2f}"
        yield f"| {size:,} | {len(column)} | {mean:.2f} | {losses} | {slowest} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 10_000, 1_000_000])
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if absent := missing():
        print(f"No case for: {', '.join(absent)}")
    warnings.simplefilter("ignore")
    clock, speeds = time.thread_time if options.cpu_time else time.perf_counter, {}
    print("For each size: NumPy's time in microseconds, and how many times as fast Canela is.")
    for case in filter(re.compile(options.k).search, CASES + APART):
        times = [race(case, size, clock) for size in options.sizes]
        speeds[case] = [plain / compiled for plain, compiled in times]
        cells = (f"{plain * 1e6:11.1f} {plain / compiled:6.2f}" for plain, compiled in times)
        print(f"{case[:50]:50}", *cells, flush=True)
    views = {case: speeds.pop(case) for case in APART if case in speeds}
    for title, table in (("Views and questions about types", views), ("All others", speeds)):
        if table:
            print("", title, *summary(table, options.sizes), sep="\n")
    print(f"\nThose others that are under {LOSS} from 10,000 elements on")
    counted = [k for k, size in enumerate(options.sizes) if size >= 10_000]
    for case, row in speeds.items():
        if any(row[k] < LOSS for k in counted):
            print(f"| `{case}` | {' | '.join(f'{row[k]:.2f}' for k in counted)} |")


if __name__ == "__main__":
    main()
