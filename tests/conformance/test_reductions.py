"""Reductions at awkward sizes: the interpreter's answer, and the same bits for symbolic sizes."""

import math

import numpy as np

from canela.graph import ops
from canela.types import dtypes
from tests.conformance.targets import on_every_target
from tests.graphs import agree, run, sample

SHAPES = [
    (37, 1030),
    (40_001,),
    (5, 3),
    (131, 16),
    (1100, 33),
    (3, 5, 129),
    (2, 9001),
    (9, 530, 2),
    (33, 31, 12),
    (1, 257),
]


def axes_of(x):
    singles = [(axis,) for axis in range(x.ndim)]
    return singles + [(0, x.ndim - 1)] * (x.ndim > 1)


@on_every_target(SHAPES, emulated=2, sycl=10)
def test_sums_extremes_and_positions_along_every_axis(target, case):
    def reductions(x):
        sums = [ops.reduce(kind, x, axes) for kind in ("add", "maximum") for axes in axes_of(x)]
        coarse = ops.apply("rint", x)
        return sums + [ops.reduce("argmin", coarse, [axis]) for axis in range(x.ndim)]

    agree(reductions, sample(*case), tolerance=4e-6, target=target)


@on_every_target([(70, 300), (600, 5)], emulated=2)
def test_transposed_operands(target, case):
    def reductions(x):
        turned = ops.transpose(x, (1, 0))
        return [ops.reduce(kind, turned, [axis]) for kind in ("add", "argmax") for axis in (0, 1)]

    agree(reductions, sample(*case, dtype=np.float64), tolerance=1e-14, target=target)


@on_every_target(dtypes.ALL, emulated=5)
def test_every_kind_in_every_type(target, case):
    def reductions(x):
        kinds = ("add", "multiply", "maximum", "minimum", "argmax", "argmin")
        return [ops.reduce(kind, x, [axis]) for kind in kinds for axis in (0, 1)]

    # Small odd numbers and powers of two keep sums and products exact, and not all zero.
    choices = [1, -1, 1, -1, 2, 0.5] if dtypes.is_float(case) else [1, 3, -1, 5]
    x = np.random.default_rng(0).choice(choices, (19, 70)).astype(case)
    x[3, 5] = 0
    agree(reductions, x, symbolic=[False], target=target)


@on_every_target()
def test_the_first_nan_wins_and_infinities_survive(target):
    x = sample(6, 20_000)
    x[0, [17_000, 300]], x[1, [5, 19_999]], x[2], x[3, 7] = np.nan, np.inf, -np.inf, -np.inf
    x[4, :2] = np.inf, -np.inf

    def reductions(x):
        kinds = ("add", "maximum", "minimum", "argmax", "argmin")
        flat = ops.reshape(ops.flip(x, 0), [x.size])
        return [ops.reduce(kind, y, [y.ndim - 1]) for kind in kinds for y in (x, flat)]

    agree(reductions, x, tolerance=4e-6, symbolic=[False], target=target)


@on_every_target(sycl=1)
def test_the_error_of_a_long_sum_is_that_of_pairwise_summation(target):
    x = np.full(600_000, 0.1, np.float32)

    def sums(x):
        rows, columns = ops.reshape(x, (2, 300_000)), ops.reshape(x, (300_000, 2))
        return ops.reduce("add", x), ops.reduce("add", rows, [1]), ops.reduce("add", columns, [0])

    exact = math.fsum(x.tolist())
    for found, want in zip(run(sums, x, target=target), (exact, exact / 2, exact / 2), strict=True):
        np.testing.assert_allclose(found, want, 4 * np.finfo(np.float32).eps)


@on_every_target([(5, 700), (3, 6000), (50, 7), (4, 40, 30)], emulated=2)
def test_row_programs(target, case):
    def normalise(x):
        results = []
        for axis in {x.ndim - 1, x.ndim - 2}:
            e = ops.apply("exp", x - ops.reduce("maximum", x, [axis], keepdims=True))
            results += [e / ops.reduce("add", e, [axis], keepdims=True), e * ops.flip(e, axis)]
        return results

    agree(normalise, sample(*case), tolerance=2e-6, target=target)
