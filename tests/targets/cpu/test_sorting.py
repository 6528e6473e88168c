"""Sorts have the bits of NumPy's stable one, so zeros and NaNs keep their signs and their order."""

import numpy as np
import pytest

import canela
from canela.graph import ops
from canela.pipeline import compile_graph
from canela.types import dtypes
from tests.arrays.agreement import TYPES
from tests.graphs import build, run

QUICK = ("bool", "int8", "uint32", "int64", "bfloat16", "float32", "float64")


def rows(size, dtype):
    """Random bits, ties among the extremes and among few values, and orders that strain a merge."""
    rng, dtype = np.random.default_rng(size), np.dtype(dtype)
    extremes = [*dtypes.limits(dtype), 0, 1]
    extremes += [-0.0, np.nan, -np.nan] if dtypes.is_float(dtype) else []
    anything = np.frombuffer(rng.bytes(size * dtype.itemsize), np.uint8)
    ramp = np.arange(size) * 100 // size
    shaped = [ramp, ramp[::-1], np.minimum(ramp, ramp[::-1]), ramp % 7, rng.permutation(size)]
    return np.array(
        [
            anything > 127 if dtype.kind == "b" else anything.view(dtype),
            rng.choice(np.array(extremes, dtype), size),
            np.full(size, extremes[1], dtype),
            *(row.astype(dtype) for row in [*shaped, rng.integers(1, 4, size)]),
        ]
    )


def both(x):
    return ops.sort(x, 1), ops.sort(x, 1, positions=True)


def assert_sorted(results, x):
    with np.errstate(invalid="ignore"):
        positions = np.argsort(x.astype(dtypes.computed_in(x.dtype)), kind="stable")
    np.testing.assert_array_equal(results[1], positions, strict=True)
    assert results[0].tobytes() == np.take_along_axis(x, positions, 1).tobytes()


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=[] if t.name in QUICK else pytest.mark.full, id=t.name) for t in TYPES],
)
def test_one_kernel_sorts_rows_of_every_length(dtype):
    entry = compile_graph(build(both, rows(20, dtype), symbolic=True), "cpu").entry
    for size in [*range(2, 70), 127, 128, 129, 255, 256, 257, 384, 640, 1000, 1025, 20_011]:
        assert_sorted(entry(x := rows(size, dtype)), x)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        pytest.param(t, size, marks=pytest.mark.full if (j + k) % 9 else [], id=f"{t.name}-{size}")
        for j, t in enumerate(TYPES)
        for k, size in enumerate([1, 2, 5, 9, 10, 16, 25, 64, 100, 300, 512])
    ],
)
def test_rows_of_a_fixed_length(dtype, size):
    x = rows(size, dtype)
    for part in (x, x[:2]) if size < 10 else (x,):
        assert_sorted(run(both, part), part)


def test_a_row_whose_length_depends_on_data_may_be_empty():
    def chosen(x, least):
        return np.sort(x[x >= least]), np.argsort(x[x >= least], kind="stable")

    compiled, x = canela.jit(chosen), np.random.default_rng(0).permutation(200).astype(np.float32)
    for least in (200.0, 199.0, 190.0, 0.0):
        np.testing.assert_array_equal(compiled(x, least), chosen(x, least))


def test_a_median_filter_is_one_kernel():
    def median(x):
        return np.median(np.lib.stride_tricks.sliding_window_view(x, (3, 3)), (2, 3))

    compiled, x = canela.jit(median), np.random.default_rng(0).random((40, 50), np.float32)
    np.testing.assert_array_equal(compiled(x), median(x), strict=True)
    assert len(compiled.compile(x).kernels) == 1
