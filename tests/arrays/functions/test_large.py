"""The methods that take over on larger arrays, in the middle of other work."""

import numpy as np
import pytest

import canela
from tests.arrays.agreement import arrays, assert_agrees, sample

COUNT = 40_000


def integers(high, count, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(-high, high, count).astype(dtype)


def test_membership_by_table_and_by_search():
    limits = np.array([-(2**63), 2**63 - 1])
    members = [integers(50, 40), integers(2**62, 40), np.resize(limits, 40), np.full(40, limits[1])]
    x = np.concatenate([integers(99, 3000, seed=1), limits, members[1][:5]])
    assert_agrees(lambda x, y: np.isin(x, y[y != 7]), *(lambda y=y: [x, y] for y in members))


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 64, 65, 1000])
def test_positions_of_sparse_and_dense_masks(count):
    draws = np.random.default_rng(count).random(count)
    masks = [draws < share for share in (0, 0.01, 0.5, 0.99, 1)] + [np.arange(count) == count - 1]
    assert_agrees(np.flatnonzero, *(lambda x=x: [x] for x in masks))


def test_any_and_all_see_an_element_in_any_block():
    masks = [np.arange(COUNT) == k for k in (-1, 0, 16_383, 16_384, COUNT - 1)]
    calls = [lambda x=x, n=n: [x[-n:], ~x[-n:]] for n in (COUNT, COUNT - 1) for x in masks]
    assert_agrees(lambda x, y: (x.any(), y.all()), *calls)


def test_partitions_are_numpys_own():
    def function(x):
        y = x.T * 2
        y.partition([3, -9], 0)
        return y, np.argpartition(x + 1, 70), np.partition(x, 5, None)

    assert_agrees(function, arrays((9, 300)))
    assert_agrees(lambda x: np.partition(x, 3000) + 1, arrays(3000))


def test_segments_and_bits():
    def function(x, starts):
        sums = np.add.reduceat(x.T + 1, starts), np.multiply.reduceat(x + 1j, starts[:2], 1)
        return sums, np.packbits(x > 0, 0), np.packbits((x > 0).T, 1, "little")

    starts = [np.array([0, 290, 7, 7]), np.array([0, 1, 2, 300])]
    assert_agrees(function, *(lambda k=k: [sample((9, 300)) / 3, k] for k in starts))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int16])
def test_matrices_that_lapack_gets(dtype):
    def function(x, y):
        solved = np.linalg.solve(x, y[0]), np.linalg.inv(x), np.linalg.slogdet(x), np.linalg.det(x)
        values = np.linalg.eigvalsh(x, "U"), np.linalg.svdvals(y), np.linalg.matrix_rank(y)
        return solved, values, np.linalg.pinv(y), np.linalg.lstsq(y.T, y[0] + y[1])

    assert_agrees(function, arrays((2, 33, 33), (9, 33), dtype=dtype))


def test_one_call_alone_is_still_guarded():
    def function(x, k):
        return np.argmax(x, axis=k) if x.ndim == 2 and len(x) > 2 else -x.sum()

    shapes = (3, 4), (5, 4), (2, 4), (6, 4), (7,)
    assert_agrees(function, *(lambda s=s: [np.round(sample(s)), 1] for s in shapes))


def test_one_call_alone_comes_after_what_was_checked_or_written():
    def function(x, index):
        x[index[0]] = 9
        return np.argmax(x)

    assert_agrees(function, *(lambda k=k: [np.zeros(4), np.array([k])] for k in (2, 4)))
    with pytest.raises(IndexError):
        canela.jit(lambda x, k: (x[k[0]], np.argmax(x))[1])(np.zeros(4), np.array([4]))


def filled(x):
    result = np.zeros(4)
    result[:] = x
    return result


def reordered(x):
    halves = np.split(x, 2)
    halves.reverse()
    return halves


@pytest.mark.parametrize("function", [filled, reordered])
def test_one_call_alone_is_not_made_directly_if_its_result_is_changed(function):
    assert_agrees(function, arrays(4))
