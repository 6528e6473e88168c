import numpy as np
import pytest
from scipy import stats

import canela
from canela import random
from canela.graph.library.randomness import philox
from canela.types import dtypes
from tests.graph.interpreted import run

COUNT = 200_000
LEVEL = 1e-3
# Counter, key and result, from the known-answer file of the authors' Random123 library.
KNOWN = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


def test_philox_gives_its_published_answers():
    words = np.uint32([[int(word, 16) for word in line.split()] for line in KNOWN]).T
    found = run(lambda *rows: philox(rows[:4], rows[4:]), *words[:6])
    np.testing.assert_array_equal(found, words[6:], strict=True)


def words_of(seed, count, distribution):
    counter = [np.arange(count), [0], [distribution], [0], [seed % 2**32], [seed >> 32]]
    return run(lambda *rows: philox(rows[:4], rows[4:]), *map(np.uint32, counter))


def test_integers_scale_all_the_bits_of_a_block():
    seed, low, high = 2**63 + 12345, -(2**63) + 5, 2**62 + 7
    blocks = zip(*(word.tolist() for word in words_of(seed, 99, 2)), strict=True)
    wide = [a << 96 | b << 64 | c << 32 | d for a, b, c, d in blocks]
    expected = [low + (bits * (high - low) >> 128) for bits in wide]
    assert random.integers(seed, 99, low, high).tolist() == expected


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_normal_is_the_box_muller_transform(dtype, tolerance):
    a, b, c, d = (word.astype(np.int64) for word in words_of(3, 999, 1))
    if dtype == np.float32:
        depth, turn = (a >> 8) * 2.0**-24 + (b >> 9) * 2.0**-47, (c >> 8) * 2.0**-24
    else:
        depth, turn = 1 - (a >> 5 << 26 | b >> 6) * 2.0**-53, (c >> 5 << 26 | d >> 6) * 2.0**-53
    expected = np.sqrt(-2 * np.log(depth)) * np.sin(np.pi * (turn - 0.5))
    np.testing.assert_allclose(random.normal(3, 999, dtype=dtype), expected, 0, tolerance)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_fit_their_distributions(dtype):
    normal, uniform = random.normal(1, COUNT, 2, 3, dtype), random.uniform(1, COUNT, -1, 3, dtype)
    assert normal.dtype == uniform.dtype == dtype
    assert stats.kstest(normal.astype(float), stats.norm(2, 3).cdf).pvalue > LEVEL
    assert stats.kstest(uniform.astype(float), stats.uniform(-1, 4).cdf).pvalue > LEVEL
    for a, b in ((normal[1:], normal[:-1]), (normal, uniform)):
        assert stats.pearsonr(a.astype(float), b.astype(float)).pvalue > LEVEL


def test_uniform_never_reaches_high():
    x = random.uniform(0, 5000, 1, 2, dtypes.BFLOAT16).astype(float)
    assert (x.min(), x.max()) == (1, 2 - 2**-7)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 9, np.int64), (-128, 128, np.int8), (0, 3 << 30, np.uint32), (0, 2**64, np.uint64)],
)
def test_integers_are_unbiased(low, high, dtype):
    x = random.integers(2, COUNT, low, high, dtype)
    assert x.dtype == dtype and low <= x.min() and x.max() < high
    counts, _ = np.histogram(x.astype(float), 4, (float(low), float(high)))
    assert stats.chisquare(counts).pvalue > LEVEL


def test_a_seed_means_the_same_in_every_form():
    expected = random.uniform(7, (2, 3))
    inside = canela.jit(lambda seed: random.uniform(seed + 1, (2, 3)))
    for found in (inside(6), inside(np.int32(6)), inside(np.uint8([6]))):
        np.testing.assert_array_equal(found, expected)
    assert not np.isin(random.uniform(7 + 2**32, (2, 3)), expected).any()


def test_a_changing_seed_stops_compiling_and_the_draw_fuses():
    dropout = canela.jit(lambda x, seed: x * (random.uniform(seed, x.shape) < 0.5))
    x = np.ones(64)
    assert len({dropout(x, seed).tobytes() for seed in range(30)}) == 30
    assert dropout.compilations < 10
    assert len(dropout.compile(x, np.int64(1)).kernels) == 1


def test_parameters_broadcast_and_shapes_may_be_empty():
    x = random.integers(0, (500, 2), np.array([0, 10]), np.array([2, 11]))
    assert (set(x[:, 0]), set(x[:, 1])) == ({0, 1}, {10})
    assert random.normal(0, (3, 0)).shape == (3, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.integers(0, 3, 5, 5), ValueError, "low must be below high"),
        (lambda: random.integers(0, 3, np.int64(6), 5), ValueError, "low must be below high"),
        (lambda: random.integers(0, 3, 0, 257, np.uint8), ValueError, "high is out of bounds"),
        (lambda: random.integers(0, 3, 0, 2.5), TypeError, "must be integers"),
        (lambda: random.uniform(0, 3, 2.0, 1.0), ValueError, "low cannot be above high"),
        (lambda: random.normal(0, 3, std=-1.0), ValueError, "std cannot be negative"),
        (lambda: random.normal(0, -1), ValueError, "negative dimensions"),
        (lambda: random.normal(0, 3, dtype=int), TypeError, "dtype must be one of"),
        (lambda: random.normal(0.5, 3), TypeError, "a seed is an int"),
        (lambda: random.normal(2**64, 3), ValueError, "at most 64 bits"),
        (lambda: random.normal(np.arange(2), 3), ValueError, "one element"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
