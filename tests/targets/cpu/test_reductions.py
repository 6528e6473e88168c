import math

import numpy as np
import pytest

from canela.graph import ops
from tests.graphs import agree, run, sample

LAYOUTS = [
    ((5,), [0]),
    ((67,), [0]),
    ((40_003,), [0]),
    ((70, 3), [1]),
    ((70, 19), [1]),
    ((33, 1031), [1]),
    ((7, 70), [0]),
    ((1031, 37), [0]),
    ((70_001, 3), [0]),
    ((5, 300, 41), [1]),
    ((6, 40, 2), [1]),
    ((9, 1, 7, 35), [0, 2, 3]),
    ((9, 20, 35), [0, 2]),
]


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_float_reductions_over_any_axes(shape, axes):
    def reductions(x, y):
        near_one = x * 0.001 + 1.0
        return [
            ops.reduce("add", x, axes),
            ops.reduce("add", y, axes),
            ops.reduce("maximum", x, axes),
            ops.reduce("multiply", near_one, axes),
            ops.reduce("argmin", y, axes[:1]),
        ]

    agree(reductions, sample(*shape), sample(*shape, dtype=np.float64), tolerance=2e-6)


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS[1::2])
def test_integer_and_bool_reductions_are_exact(shape, axes):
    def reductions(x, flags):
        return [
            *(ops.reduce(kind, x, axes) for kind in ("add", "multiply", "minimum")),
            ops.reduce("argmax", x, axes[-1:]),
            ops.reduce("minimum", flags, axes),
            ops.reduce("argmax", flags, axes[-1:]),
        ]

    agree(reductions, sample(*shape, dtype=np.int8), sample(*shape, dtype=bool))


@pytest.mark.parametrize("size", [3, 67, 40_003])
def test_a_nan_wins_wherever_it_stands(size):
    x = np.tile(sample(size), (4, 1))
    x[0, 0] = x[1, size // 2] = x[1:3, -1] = np.nan
    x[3] = -np.inf

    def extremes(x):
        rows = [ops.reduce(kind, x, [1]) for kind in ("maximum", "minimum", "argmax", "argmin")]
        one = ops.reshape(ops.slice_axis(x, 0, 1, 1), [x.shape[1]])
        return [*rows, ops.reduce("argmax", one, [0]), ops.reduce("maximum", one)]

    agree(extremes, x, symbolic=[False])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3_000_001,), (2, 1_500_001), (500_001, 6)])
def test_a_long_sum_does_not_drift(shape, dtype):
    x, axis = np.full(shape, 0.1, dtype), int(np.argmax(shape))
    (total,) = run(lambda x: ops.reduce("add", x, [axis]), x)
    exact = math.fsum([float(x.flat[0])] * shape[axis])
    assert np.abs(total - exact).max() <= 4 * np.spacing(dtype(exact))


def test_a_sum_keeps_infinities_across_blocks():
    x = np.ones((3, 5000), np.float32)
    x[0, 7], x[1, 7], x[1, 4000] = np.inf, np.inf, -np.inf
    np.testing.assert_array_equal(
        run(lambda x: ops.reduce("add", x, [1]), x)[0], [np.inf, np.nan, 5000]
    )


@pytest.mark.parametrize("shape", [(9, 3), (70, 67), (300, 700), (2, 3, 1030)])
def test_row_programs(shape):
    def softmax(x):
        last = [x.ndim - 1]
        e = ops.apply("exp", x - ops.reduce("maximum", x, last, keepdims=True))
        return e / ops.reduce("add", e, last, keepdims=True)

    agree(softmax, sample(*shape), tolerance=1e-6)


@pytest.mark.parametrize("shape", [(3, 5, 700), (21, 20, 130)])
def test_softmax_over_planes(shape):
    def softmax(x):
        axis = [x.ndim - 2 if x.shape[0] == 3 else 0]
        e = ops.apply("exp", x - ops.reduce("maximum", x, axis, keepdims=True))
        return e / ops.reduce("add", e, axis, keepdims=True)

    agree(softmax, sample(*shape), tolerance=1e-6, symbolic=[False])


@pytest.mark.parametrize("depth", [3, 16, 40])
def test_all_pairs(depth):
    def distances(a, b):
        gap = ops.expand_dims(a, [1]) - ops.expand_dims(b, [0])
        squares = ops.reduce("add", gap * gap, [2])
        pull = ops.reduce("add", gap * ops.expand_dims(squares, [2]), [1])
        return squares, ops.reduce("argmin", squares, [1]), pull

    agree(distances, sample(101, depth), sample(300, depth), tolerance=2e-6)


def test_a_reduction_does_not_see_a_later_write():
    def doubled(x):
        total = ops.reduce("add", x, [0])
        ops.write(x, x + x)
        return total

    agree(doubled, sample(100, dtype=np.int64))
