"""Transposes, strided and unaligned accesses, scans, sorts, gathers, scatters and compaction."""

import numpy as np

import canela
from canela.graph import ops
from canela.types import dtypes, sizes
from tests.conformance.targets import on_every_target
from tests.graphs import agree, sample


@on_every_target([dtypes.FLOAT32, dtypes.UINT8, dtypes.FLOAT16, dtypes.INT64], emulated=3)
def test_strided_unaligned_and_transposed_accesses(target, case):
    def moved(x):
        count = x.shape[2] // 3
        parts = [ops.slice_axis(x, 2, 1, count, step) for step in (1, 3)]
        *outer, last = sizes.axes(parts[0].shape)
        turned = ops.move_axis(x, 2, 0)
        return [
            *parts,
            ops.update(x, parts[0], (*outer, 2 * last + 1)),
            ops.flip(x, 2),
            turned + ops.flip(turned, 1),
            ops.move_axis(x, 1, 2),
            ops.pad(x, [(0, 0), (1, 2), (3, 0)], 7),
        ]

    agree(moved, sample(2, 45, 131, dtype=case), target=target)


@on_every_target([(9001,), (3, 300), (150, 2, 5)], emulated=3, sycl=3)
def test_scans(target, case):
    def scans(x, n):
        pairs = (("add", x), ("maximum", x), ("add", n), ("subtract", n))
        return [ops.scan(name, y, axis) for name, y in pairs for axis in {0, x.ndim - 1}]

    x = sample(*case)
    x.flat[-70] = np.nan
    agree(scans, x, sample(*case, dtype=np.int16), target=target)


@on_every_target([dtypes.FLOAT32, dtypes.BOOL, dtypes.BFLOAT16, dtypes.INT64], emulated=4, sycl=4)
def test_sorts_are_stable_with_nan_last(target, case):
    x = sample(3, 777, dtype=np.int8).astype(case)
    if dtypes.is_float(case):
        x[0, :7] = [np.nan, 0.0, -0.0, -np.nan, np.inf, 0.0, -np.inf]
    agree(lambda x: [ops.sort(x, 1), ops.sort(x, 1, True), ops.sort(x, 0, True)], x, target=target)


@on_every_target([700, 40], sycl=2)
def test_repeated_indices_are_written_in_order(target, case):
    def indexed(x, index, y):
        rows = ops.indices_along(x.shape, index, 0)
        each = ops.cast(y * 9.0, dtypes.INT64)
        return (
            ops.gather(x, rows),
            ops.scatter(x, y, rows, "add"),
            ops.scatter(x, y, rows),
            ops.scatter(x, y, [each, ops.iota(y.shape, 1)], "subtract"),
            ops.scatter(x, y, [rows[0], each], "add"),
        )

    # Some of the indices are out of range, and so are clamped onto others.
    index = sample(case, dtype=np.int64) % 50 - 3
    agree(indexed, sample(37, 6), index, sample(case, 6), target=target)


@on_every_target([0.5, -9.0, 9.0], emulated=2)
def test_sizes_that_depend_on_data(target, case):
    def chosen(x):
        kept = ops.take(x, ops.nonzero(x > case), 0)
        ordered = ops.sort(kept, 0)
        return kept, ordered, ops.reduce("add", kept), ops.search(ordered, x, "right")

    agree(chosen, sample(1003), tolerance=1e-6, symbolic=[False], target=target)


@on_every_target()
def test_an_index_out_of_range_raises(target):
    index = np.zeros(30_000, np.int64)
    index[25_000] = 9
    take = canela.jit(lambda x, i: x[i], target=target)
    np.testing.assert_raises_regex(IndexError, "index 9 is out of bounds", take, sample(9), index)


@on_every_target([dtypes.FLOAT32, dtypes.UINT8])
def test_an_argument_is_updated_through_a_mask(target, case):
    def raise_the_small(x):
        is_small = x < 3
        ops.write(x, ops.update(x, ops.where(is_small, 3, x), sizes.axes(x.shape), is_small))
        return []

    agree(raise_the_small, sample(5, 131, dtype=case), target=target)
