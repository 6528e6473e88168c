"""Sorts and medians along the last axis, beside NumPy, PyTorch and XLA.

python -m benchmarks.sorting [-k REGEX]
"""

import numpy as np

from benchmarks import race, report
from benchmarks.race import normal


def sort(xp, x):
    return xp.sort(x).values if xp.__name__ == "torch" else xp.sort(x)


def argsort(xp, x):
    return xp.argsort(x, stable=True)


def median(xp, x):
    """Every length here is odd, where PyTorch's median is NumPy's."""
    return xp.median(x, -1).values if xp.__name__ == "torch" else xp.median(x, -1)


WORKLOADS = {
    f"{function.__name__} {rows}x{length} {dtype}": (function, normal((rows, length), dtype=dtype))
    for function in (sort, argsort, median)
    for rows, length in ((200_000, 5), (10_000, 101), (1000, 1001), (1, 1_000_001))
    for dtype in map(np.dtype, ("float32", "float64"))
}


def main():
    peers = ["NumPy", "PyTorch", "XLA"]
    options = race.parser(__doc__, ["Canela", *peers]).parse_args()
    report.table("Sorting", race.race("benchmarks.sorting", options), peers)


if __name__ == "__main__":
    main()
