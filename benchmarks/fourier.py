"""Fourier transforms along the last axis, beside NumPy, PyTorch and XLA.

python -m benchmarks.fourier [-k REGEX]
"""

import numpy as np

from benchmarks import race, report
from benchmarks.race import normal


def rfft(xp, x):
    return xp.fft.rfft(x)


def fft(xp, z):
    return xp.fft.fft(z)


def _inputs(transform, shape, dtype):
    if transform is rfft:
        return normal(shape, dtype=dtype)
    return lambda: [x + 1j * x[::-1, ::-1] for x in normal(shape, dtype=dtype)()]


WORKLOADS = {
    f"{transform.__name__} {rows}x{length} {dtype}": (
        transform,
        _inputs(transform, (rows, length), dtype),
    )
    for transform in (rfft, fft)
    for rows, length in ((20_000, 64), (2000, 400), (1000, 1024), (200, 1009), (1, 1 << 18))
    for dtype in map(np.dtype, ("float32", "float64"))
}


def main():
    peers = ["NumPy", "PyTorch", "XLA"]
    options = race.parser(__doc__, ["Canela", *peers]).parse_args()
    report.table("Fourier transforms", race.race("benchmarks.fourier", options), peers[1:])


if __name__ == "__main__":
    main()
