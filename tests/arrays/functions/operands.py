"""The arrays that the one-line cases of `cases.py` name by a letter."""

import ast

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special
import scipy.stats

from tests.arrays.agreement import sample


def _with_specials(x):
    if min(x.shape) < 4:
        x.flat[1::3] = np.nan
        return x
    if x.dtype.kind not in "biu":
        x[0, 1] = x[2, 3] = x[1] = np.nan
    if x.dtype.kind not in "biuc":
        x[2, 0], x[3, 1] = np.inf, -np.inf
    return x


def _well_conditioned(shape, dtype, seed):
    """Its rows are out of order, so that elimination has to pivot."""
    values = np.clip(sample(shape, np.float64, seed), -3, 3) + 25 * np.eye(shape[-1])[::-1]
    values = abs(values) if np.dtype(dtype).kind == "u" else values
    return (values + 1j * values.mT if np.dtype(dtype).kind == "c" else values).astype(dtype)


def _positive_definite(size, dtype):
    root = sample((size, size), np.int64) % 3
    return (root @ root.T + 9 * np.eye(size)).astype(dtype)


# From the type, and the sizes `r < c < n`, which change between calls.
OPERANDS = {
    "v": lambda t, r, c, n: sample(n, t, 1),
    "w": lambda t, r, c, n: sample(n, t, 2),
    "u": lambda t, r, c, n: sample(c, t, 3),
    "m": lambda t, r, c, n: sample((r, c), t, 4),
    "p": lambda t, r, c, n: sample((r, c), t, 5),
    "t": lambda t, r, c, n: sample((3, r, c), t, 6),
    "fortran": lambda t, r, c, n: np.asfortranarray(sample((r, c), t, 7)),
    "square": lambda t, r, c, n: _well_conditioned((c, c), t, 8),
    "squares": lambda t, r, c, n: _well_conditioned((2, c, c), t, 9),
    "batches": lambda t, r, c, n: _well_conditioned((2, 3, c, c), t, 17),
    "definite": lambda t, r, c, n: _positive_definite(c, t),
    "zerod": lambda t, r, c, n: sample((), t, 10),
    "scalar": lambda t, r, c, n: sample((), t, 11)[()],
    "empty": lambda t, r, c, n: sample((0, c), t),
    "nothing": lambda t, r, c, n: sample(0, t),
    "nans": lambda t, r, c, n: _with_specials(sample((r, c), t, 12)),
    "ordered": lambda t, r, c, n: np.arange(n).cumsum().astype(t),
    "repeats": lambda t, r, c, n: (sample((n, 2), np.int64, 13) % 3).astype(t),
    "i": lambda t, r, c, n: sample(n, np.int64, 14) % max(r, 1),
    "mask": lambda t, r, c, n: sample((r, c), bool, 15),
    "weights": lambda t, r, c, n: abs(sample(n, np.float64, 16)) + 0.5,
    "real": lambda t, r, c, n: c / 4,
}
SIZES = [(4, 5, 9), (6, 7, 12), (5, 8, 11)]


def function_of(case):
    """The case as a function of the operands that it names, which returns its last expression."""
    *statements, result = case.split("; ")
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    names = [name for name in OPERANDS if name in used]
    lines = [f"def case({', '.join(names)}):", *statements, f"return {result}"]
    namespace = {"np": np, "scipy": scipy, "__name__": __name__}
    namespace |= {"linalg": scipy.linalg, "fft": scipy.fft}
    exec("\n    ".join(lines), namespace)
    return namespace["case"], names


def builders(names, dtype, sizes=SIZES):
    return [lambda s=s: [OPERANDS[name](dtype, *s) for name in names] for s in sizes]
