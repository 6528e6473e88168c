"""Numbers that are read from arrays behave as Python's do."""

import itertools
import math
import operator

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins, described, outcome

INTS = [0, 1, -1, 2, -3, 63, 64, 2**31, 2**53 + 1, -(2**62), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -3.0, 0.5, 2.0**53, 2.0**63, 1e300, math.inf, -math.inf, math.nan]
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ xor lt le eq ne"


def is_rare(want, operands):
    """Whether the contract lets a program hand this outcome to Python."""
    parts = want if isinstance(want, tuple) else (want,)
    is_wide = any(type(x) is int and not -(2**63) < x < 2**63 for x in parts)
    both_ints = all(type(x) is int for x in operands)
    return is_wide or type(want) is complex or (both_ints and type(want) is float)


@pytest.mark.parametrize("kinds", [(INTS, INTS), (INTS, FLOATS), (FLOATS, INTS), (FLOATS, FLOATS)])
@pytest.mark.parametrize("function", [divmod, *map(operator.__dict__.get, BINARY.split())])
def test_every_operator_gives_pythons_result_or_error(function, kinds):
    jitted = canela.jit(lambda a, b: function(a.item(), b.item()))
    for a, b in itertools.product(*kinds):
        if function in (operator.pow, operator.lshift) and type(a) is type(b) is int and b > 64:
            continue
        want = outcome(function, a, b)
        try:
            got = outcome(jitted, np.array(a), np.array(b))
        except canela.RareOutcomeError:
            assert is_rare(want, (a, b)) or isinstance(want, ArithmeticError), (a, b)
            continue
        if function is operator.pow and type(want) is float:
            assert got == pytest.approx(want, 5e-16, 0, nan_ok=True), (a, b)
        else:
            assert described(got) == described(want), (a, b)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: sum(x.tolist()), np.full(6, 17 * 10**17)),
        (lambda x: -x[0].item(), np.array([-(2**63)])),
        (lambda x: abs(int(x[0])), np.array([-(2**63)])),
        (lambda x: x[0].item() + 1, np.array([2**64 - 1], np.uint64)),
        (lambda x: int(x[0]), np.array([1e30])),
        (lambda x: x[0].item() ** 0.5, np.array([-3.0])),
        (lambda x: 2 ** int(x[0]), np.array([-1])),
        (lambda x: len(x[x > 0]) ** 4 * len(x[x > 0]), np.ones(10**4)),
        (lambda x: x * max(x.mean(), 7), np.arange(3)),
    ],
)
def test_a_rare_outcome_is_left_to_python(lenient, function, x):
    with pytest.warns(canela.FallbackWarning):
        assert_twins(function, (x,), (x,))
    with pytest.raises(canela.RareOutcomeError):
        canela.jit(function, strict=True)(x)


def test_a_rare_outcome_after_a_write_raises(lenient):
    @canela.jit
    def function(x):
        x[0] += 1
        return x[1].item() * 4

    x = np.array([0, 2**62])
    with pytest.raises(OverflowError, match="64 bits"):
        function(x)
    assert x[0] == 1


def store_the_larger(x):
    x[1] = max(x[0], 100)
    x += min(x[2], 1.5) > 1


def scale_in_place(x):
    x *= max(x[0], 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: max(x[0], 200) + 100,
        lambda x: (max(x[0], 200), min(x[0], 7.5), max(x[0].item(), 4, x[1])),
        lambda x: max(x[0], 200) + 300,
        lambda x: 1 // min(x[0] - 3, 0),
        lambda x: float(max(0, x[0])) + abs(min(x[0], 5)) * max(x[1], 2),
        lambda x: sum(max(each, 9) for each in x),
        lambda x: max([min(x[0], 100), 4], default=0),
        lambda x: x * max(x[0], 5),
        lambda x: np.clip(x, min(x[0], 4), 50),
        lambda x: x > max(x[0], 3.0000001),
        lambda x: (np.sqrt(max(x[0], 16)), math.sqrt(max(x[0], 16)), round(max(x[0], 4.5))),
        lambda x: x[: min(x[0].astype(int), 4) - 2],
        lambda x: x[min(x[0].astype(np.uint8), 4) - 2],
        lambda x: isinstance(max(x[0], 5), int | np.number),
        store_the_larger,
        scale_in_place,
    ],
)
def test_the_type_of_a_min_or_max_follows_the_data(function, dtype):
    assert_twins(function, *((np.array([first, 1, 2], dtype),) for first in (3, 250, 4)))


def test_an_array_of_such_scalars_has_the_type_of_their_mixture():
    function = lambda x: np.array([max(0, each) for each in x])  # noqa: E731
    assert_twins(function, (np.array([1.5, -2, 3]),), (np.array([1.5, 2, 3]),))


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x: float(x[0]) ** 2000, -3.0),
        (lambda x: math.pow(x[0], -1), 0.0),
        (lambda x: int(x[0]), math.inf),
        (lambda x: x[0].item() < 10**30, 1e30),
        (lambda x: x[0].item() < 10**30, 5),
        (lambda x: round(bool(x[0])), 2.0),
    ],
)
def test_conversions_and_their_errors_are_pythons(function, value):
    assert_twins(function, (np.array([value]),))


@pytest.mark.parametrize("function", [round, math.trunc, math.floor])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.float64])
def test_only_the_scalars_that_numpy_rounds_are_rounded(function, dtype):
    assert_twins(lambda x: function(x[0]), (np.array([2.5], dtype),))
