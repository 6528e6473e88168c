"""Races every supported function, alone, against NumPy's or SciPy's own, at three sizes.

The two take turns, each in a process of its own. A time is that of the best of three rounds.
"""

import argparse
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.alone.cases import APART, CASES, missing
from benchmarks.alone.timing import timed

LOSS = 0.9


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
    options = parser.parse_args()
    if absent := missing():
        print(f"No case for: {', '.join(absent)}")
    speeds, workers = {}, [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(2)]
    print("For each size: NumPy's time in microseconds, and how many times as fast Canela is.")
    for case in filter(re.compile(options.k).search, CASES + APART):
        times = [
            [worker.submit(timed, case, size, k).result() for k, worker in enumerate(workers)]
            for size in options.sizes
        ]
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
