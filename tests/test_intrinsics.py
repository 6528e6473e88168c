import numpy as np
import pytest
import scipy.special

import canela
from canela import intrinsics
from canela.types import dtypes

ROWS = np.array([[3, 1, 0, 1, 3, 2], [2, 2, 2, 2, 2, 2], [0, 3, 1, 0, 0, 1]])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_each_name_gives_its_function():
    x = np.array([0.25, 0.5, 1.5, 2.5])
    references = {
        intrinsics.exp10: scipy.special.exp10(x),
        intrinsics.sigmoid: scipy.special.expit(x),
        intrinsics.erf: scipy.special.erf(x),
        intrinsics.erfc: scipy.special.erfc(x),
        intrinsics.rsqrt: x**-0.5,
        intrinsics.round_away: [0, 1, 2, 3],
    }
    for function, expected in references.items():
        np.testing.assert_allclose(function(x), expected, rtol=1e-15)
    assert intrinsics.fma(1 + 2.0**-30, 1 - 2.0**-30, -1) == -(2.0**-60)


def test_bits_are_counted_at_the_width_of_the_type():
    x = np.array([-1, 0, 5], np.int8)
    assert_same(intrinsics.popc(x), np.int8([8, 0, 2]))
    assert_same(intrinsics.clz(x), np.int8([0, 8, 5]))
    assert_same(intrinsics.logical_right_shift(x, 1), np.int8([127, 0, 2]))


@pytest.mark.parametrize(
    "x", [np.uint8(2), np.int16(2), np.arange(2), 2, 2.0, True, np.ones(2, dtypes.BFLOAT16)]
)
def test_types_promote_as_for_a_ufunc(x):
    found, model = intrinsics.exp10(x), np.exp2(x)
    assert (type(found), found.dtype) == (type(model), model.dtype)


def test_python_numbers_are_weak():
    assert intrinsics.fma(np.float32([1]), 2.5, 1).dtype == np.float32
    assert intrinsics.fma(np.int8([1]), 2.5, 1).dtype == np.float64


def test_a_call_that_fits_no_prototype_lists_them():
    with pytest.raises(canela.PrototypeError, match=r"(?s)clz does not take \(float32\).*uint64"):
        intrinsics.clz(np.float32([1]))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, dtypes.BFLOAT16, np.float32])
@pytest.mark.parametrize("axis", [0, -1])
def test_searches_and_counts_match_python_loops(dtype, axis):
    rows, values, starts = ROWS.astype(dtype), np.array([1, 0, 0], dtype), np.array([2, 0, -1])

    @canela.jit
    def everything(x):
        return [
            intrinsics.find_last(x, values, axis),
            intrinsics.find_first(x, values, starts, axis),
            intrinsics.count_less(x, values, axis),
            intrinsics.count_greater(x, values, axis),
            intrinsics.pop_smallest(x, axis),
            intrinsics.top_k(x, 4, axis),
            intrinsics.top_k(x, 4, axis, largest=False),
        ]

    last, first, less, greater, popped, largest, smallest = everything(np.moveaxis(rows, 1, axis))
    for k, (row, value) in enumerate(zip(rows.astype(float).tolist(), values, strict=True)):
        places = [i for i, element in enumerate(row) if element == value]
        assert last[k] == max(places, default=-1)
        assert first[k] == min((i for i in places if i >= starts[k]), default=-1)
        assert (less[k], greater[k]) == (sum(e < value for e in row), sum(e > value for e in row))
        for (found, positions), reverse in ((largest, True), (smallest, False)):
            order = sorted(range(len(row)), key=row.__getitem__, reverse=reverse)[:4]
            assert_same(positions.take(k, axis + 1), order)
            assert_same(found.take(k, axis + 1), rows[k, order])
        rest = rows[k].copy()
        rest[row.index(min(row))] = dtypes.limits(rows.dtype)[1]
        assert popped[0][k] == row.index(min(row))
        assert_same(popped[1].take(k, axis + 1), rest)


def test_values_compare_as_in_numpy_and_broadcast():
    x = np.uint8([0, 44, 200])
    assert intrinsics.find_last(x, 300) == -1
    assert_same(intrinsics.count_less(x, np.array([0.5, 44.5])), np.array([1, 2]))


def test_an_empty_axis_has_no_match_and_no_minimum():
    empty = np.zeros((2, 0))
    assert_same(intrinsics.find_first(empty, 0), np.array([-1, -1]))
    assert_same(intrinsics.find_last(empty, 0), np.array([-1, -1]))
    assert_same(intrinsics.count_greater(empty, 0), np.array([0, 0]))
    with pytest.raises(ValueError, match="empty"):
        intrinsics.pop_smallest(empty)


def test_top_k_ranks_nan_highest_and_refuses_too_many():
    x = np.array([1, np.nan, 3, np.nan])
    assert_same(intrinsics.top_k(x, 3)[1], np.array([1, 3, 2]))
    assert_same(intrinsics.top_k(x, 1, largest=False)[1], np.array([0]))
    with pytest.raises(ValueError, match="size 4 has no top 5"):
        intrinsics.top_k(x, 5)


def test_index_add_accumulates_in_order_into_a_copy():
    x, index = np.zeros((2, 3), np.float32), np.array([2, -1, 0, 2])
    y = np.float32([[1e8, 1, 5, -1e8], [1, 2, 3, 4]])
    expected = x.copy()
    np.add.at(expected, (slice(None), index), y)
    assert_same(intrinsics.index_add(x, index, y, axis=1), expected)
    assert not x.any()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        intrinsics.index_add(x, index + 1, y, axis=1)
    with pytest.raises(TypeError, match="index must hold integers"):
        intrinsics.index_add(x, index * 1.0, y, axis=1)
    with pytest.raises(TypeError, match="cannot add float32"):
        intrinsics.index_add(x.astype(int), index, y, axis=1)
