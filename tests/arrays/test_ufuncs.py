"""Promotion, options and methods of ufuncs."""

import itertools
import operator

import numpy as np
import pytest
from scipy import special

from tests.arrays.agreement import COMPLEX, TYPES, arrays, assert_agrees, sample

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature} - {np.isnat},
    key=lambda f: f.__name__,
)
QUICK_TYPES = [np.dtype(name) for name in ("bool", "uint8", "int64", "float32")]


def accepted(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            function(*arguments)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def check_ufuncs(dtype):
    def build():
        x = sample(19, dtype)
        x[x == 0] = 1  # The integer reciprocal of 0 varies by platform.
        return [x, np.abs(sample(19, dtype, 1)).astype(dtype)]

    usable = [f for f in UFUNCS if accepted(f, *build()[: f.nin])]

    def function(x, y):
        results = [f(*(x, y)[: f.nin]) for f in usable]
        return [r for result in results for r in (result if type(result) is tuple else [result])]

    assert_agrees(function, build, ulps=8)


@pytest.mark.parametrize(
    "dtype",
    [t if t in QUICK_TYPES else pytest.param(t, marks=pytest.mark.full) for t in TYPES],
    ids=str,
)
def test_every_ufunc_has_numpys_type_and_value(dtype):
    check_ufuncs(dtype)


@pytest.mark.parametrize("name", ["add", "lt"])
def test_all_pairs_of_types_promote_as_in_numpy(name):
    def build():
        return [sample(5, dtype, seed) for seed, dtype in enumerate(TYPES + COMPLEX)]

    values, apply = build(), getattr(operator, name)
    pairs = itertools.combinations(range(len(values)), 2)
    usable = [(j, k) for j, k in pairs if accepted(apply, values[j], values[k])]
    assert_agrees(lambda *xs: [apply(xs[j], xs[k]) for j, k in usable], build)


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    def function(*xs):
        return [x + s for x in xs for s in (True, 3, 0.1, np.float32(0.1), np.int16(3))]

    assert_agrees(function, lambda: [sample(5, dtype) for dtype in TYPES + COMPLEX])


def test_int64_compares_exactly_with_uint64():
    def build():
        return [np.array([-1, 2**63 - 1, 2**53 + 1]), np.array([2**64 - 1, 2**63, 2**53], "u8")]

    assert_agrees(lambda a, b: (a < b, a == b, a >= b, b <= a, b != a), build)


def test_integers_compare_with_python_ints_of_any_size():
    assert_agrees(
        lambda x: (x < 300, x == -1, x > -1, x >= 2**70, x != 256), arrays(9, dtype=np.uint8)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_powers_keep_the_special_values(dtype):
    def build():
        return [np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2.5, 1.7, 1e-30, 3e20], dtype)]

    exponents = (0, 1, 2, 3, 4, -1, -2, -3, 0.5, -0.5, 1.5, -1.5, 2.0, 0.3)
    assert_agrees(lambda x: [x**e for e in exponents], build, ulps=2)


def test_a_power_follows_a_changing_python_float():
    builders = [lambda e=e: [np.array([-np.inf, -0.0, 2.0]), e] for e in (0.7, 0.5, 2.0, 0.9)]
    assert_agrees(operator.pow, *builders, ulps=2)


def test_a_negative_integer_power_raises_only_where_it_is_computed():
    def masked(x, y):
        return np.power(x, y, out=x, where=y >= 0)

    assert_agrees(masked, arrays(9, 9, dtype=int))
    assert_agrees(lambda x: x**-1, arrays(9, dtype=int), arrays(0, dtype=int))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.add(x, y, dtype=np.float32),
        lambda x, y: np.add(x, y, dtype=np.int32),
        lambda x, y: np.add(x, y, dtype=np.int32, casting="unsafe"),
        lambda x, y: np.add(x, 1, out=y),
        lambda x, y: np.add(y, y, x),
        lambda x, y: np.negative(y, out=x, where=x > 0),
        lambda x, y: np.divmod(x, y, out=(x, None)),
        lambda x, y: np.add(x, y, order="F"),
    ],
)
def test_options(function):
    assert_agrees(function, arrays((3, 4), 4))


def test_reduce():
    def function(x, n):
        return (
            np.add.reduce(n, (0, 2), keepdims=True),
            np.add.reduce(n.T, 1, initial=4, where=n.T > 0),
            np.multiply.reduce(n, None, np.int8),
            np.maximum.reduce(x, -1, initial=0.5, where=x < 2),
            np.minimum.reduce(x[:0], initial=3),
            np.fmax.reduce(np.sqrt(x), 2),
            np.subtract.reduce(x, 1),
            np.logaddexp.reduce(x, 2),
            np.logical_and.reduce(x, 1),
            np.logical_xor.reduce(n > 0, 0),
            np.bitwise_or.reduce(n, (0, 1)),
            np.bitwise_and.reduce(n[:0]),
            np.gcd.reduce(n, 2),
        )

    assert_agrees(function, lambda: [sample((3, 4, 5)), sample((3, 4, 5), np.int16)], ulps=8)


def test_accumulate_and_outer():
    def function(x, y):
        sums = np.add.accumulate(x.T, 1), np.add.accumulate(x > 0), np.maximum.accumulate(y)
        return *sums, np.subtract.outer(x, y), np.less.outer(y, 2)

    assert_agrees(function, arrays((3, 4), 5))


def test_at_combines_every_repeat():
    def function(x, counts, i):
        np.add.at(x, (i % 3, i % 4), 1.5)
        np.maximum.at(x.T, i % 4, x[:, 0].copy())
        np.multiply.at(x, np.s_[1:], 2)
        np.subtract.at(counts, i % 5, i)

    assert_agrees(function, lambda: [sample((3, 4)), np.zeros(5, np.uint8), sample(20, int)])


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 6000), (np.float32, 1_000_000)])
def test_long_reductions_keep_as_many_bits_as_numpys(dtype, size):
    def function(x):
        factors = 1 + x[:3000] / 100
        return (
            *(np.add.reduceat(x, [0, 10]), np.subtract.reduceat(x, [3])),
            *(np.multiply.reduceat(factors, [0]), np.divide.reduce(factors)),
            *(np.subtract.reduce(x, initial=2), np.subtract.reduce(x.reshape(-1, 2))),
        )

    assert_agrees(function, lambda: [(0.1 + sample(size) / 1000).astype(dtype)], ulps=2)


def test_reduceat():
    def function(x, i):
        return np.add.reduceat(x, i, 1), np.maximum.reduceat(x[0], i), np.add.reduceat(x, [0, 2])

    starts = ([0, 3, 4], [5, 1, 1], [0, 2, 7])
    assert_agrees(function, *(lambda i=i: [sample((3, 7), np.int8), np.array(i)] for i in starts))


def test_scipys_ufuncs():
    def function(x):
        return special.erf(x), special.erfc(x), special.expit(x)

    assert_agrees(function, arrays(19), arrays(19, dtype=np.float32), ulps=32)
