"""Numbers that are stored in integer arrays wrap or raise, as in NumPy."""

import numpy as np
import pytest

import canela
from tests.arrays.agreement import assert_agrees

STORES = [
    "a[0] = v",
    "a[:] = v",
    "a[[0]] = v",
    "a[a == 0] = v",
    "a.fill(v)",
    "a.flat = v",
    "a[:] = [v, 1]",
    "a[:] = np.array(v, a.dtype)",
    "a[:] = np.full(2, v, a.dtype)",
    "np.copyto(a, v, 'unsafe')",
    "a.put(0, v)",
    "a[:] = np.pad(a, 1, constant_values=v)[0]",
]


@pytest.mark.parametrize("dtype", ["i1", "u1", pytest.param("i8", marks=pytest.mark.full)])
@pytest.mark.parametrize("store", STORES)
def test_a_stored_float_wraps_or_raises(store, dtype):
    namespace = {"np": np}
    exec(f"def store(a, v): {store}", namespace)
    values = [kind(x) for kind in (float, np.float32) for x in (2.5, np.nan, np.inf, 300, -1, -0.5)]
    builders = [lambda v=v: [np.zeros(2, dtype), v] for v in values]
    assert_agrees(namespace["store"], *builders)


def test_an_integer_scalar_must_fit_a_signed_array():
    def store(a, x):
        a[0] = 7
        a[1] = x[0]

    for dtype in ("i1", "u1"):
        builders = (lambda v=v, t=dtype: [np.zeros(2, t), np.array([v])] for v in (5, 300, -129))
        assert_agrees(store, *builders)


def test_a_constant_nan_cannot_be_stored():
    def store(ints):
        ints[0] = np.nan

    with pytest.raises(ValueError, match="cannot convert float NaN to integer"):
        canela.jit(store)(np.zeros(2, int))


def test_floats_wrap_in_arguments_and_constants():
    def narrow(x):
        return x.astype(np.uint8), np.array([-1.0, 256, 300]).astype(np.uint8)

    for result in canela.jit(narrow)(np.array([-1.0, 256, 300])):
        assert result.tolist() == [255, 0, 44]


def test_a_nan_is_no_index():
    look_up = canela.jit(lambda table, x: table[x.astype(int)])
    with pytest.raises(IndexError, match="-9223372036854775808"):
        look_up(np.arange(3), np.array([1.0, np.nan]))
