"""Writes docs/supported.md from the NumPy front end's tables.

python tools/document_numpy.py
"""

import textwrap
from pathlib import Path

import numpy as np

from canela.arrays import registry
from canela.arrays.operators import complexes, reals
from canela.arrays.operators.ufuncs import SCIPY_UFUNCS
from canela.catalogue import CATALOGUE

TARGET = Path(__file__).parents[1] / "docs/supported.md"

INTRODUCTION = """\
<!-- Written by tools/document_numpy.py from src/canela/frontends/numpy; do not edit. -->

# What NumPy code compiles

The types are bool, the 8- to 64-bit integers, float16, bfloat16, float32, float64, complex64 and
complex128, in any layout and byte order. Every operator works, and so do views, assignment, `out=`,
`where=`, integer and boolean indexing, `np.r_`, `np.c_`, `np.mgrid` and `np.ogrid`.

A function that is not listed runs while tracing if none of its arguments depends on an input array.
Otherwise it is [traced into](packages.md), or Python makes the call. [Tracing](tracing.md) covers
Python's own constructs. Any other ufunc, and most of `np.random`, compile as [calls](calls.md).
"""

MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks")


def sections():
    registry.load()
    tabled = {*CATALOGUE, *reals.COMPOSED, *complexes.COMPLEX, "float_power"}
    ufuncs = [name for name in tabled if isinstance(getattr(np, name, None), np.ufunc)]
    yield "Ufuncs, with `reduce`, `accumulate`, `reduceat`, `outer` and `at`", ufuncs
    for module in MODULES:
        yield f"`{module}`", [f.__name__ for f in registry.FUNCTIONS if f.__module__ == module]
    methods = [name for name in registry.METHODS if name in dir(np.ndarray) and name[0] != "_"]
    yield "Methods and attributes of arrays", [*methods, "dtype", "ndim", "size"]
    special = [f"special.{name}" for name in SCIPY_UFUNCS]
    yield "`scipy`", [*special, *(path.removeprefix("scipy.") for path in registry.SCIPY)]


def generate():
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n{textwrap.fill(', '.join(f'`{x}`' for x in sorted({*names})), 100)}\n"
        for title, names in sections()
    )


if __name__ == "__main__":
    TARGET.write_text(generate(), encoding="utf-8")
