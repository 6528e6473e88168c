"""`is`, `isinstance` and `hasattr` see the objects that traced values stand for."""

import numbers
from collections.abc import Iterable, Sized
from typing import Protocol, SupportsIndex, runtime_checkable

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins

X, SENTINEL = np.arange(3.0), float("nan")


@runtime_checkable
class Shaped(Protocol):
    shape: tuple


def test_a_number_is_the_object_that_was_passed():
    jitted = canela.jit(lambda k: (k is np.inf, k is SENTINEL, k in [np.nan], k is not None))
    for k in (np.inf, float("inf"), SENTINEL, np.nan, 2.0, np.inf):
        assert jitted(k) == jitted.__wrapped__(k)


def test_two_arguments_may_be_one_object():
    jitted = canela.jit(lambda a, b: a is b)
    for make in (lambda: float("1.5"), lambda: (X, float("2")), lambda: np.float32(1)):
        one = make()
        assert [jitted(one, one), jitted(one, make()), jitted(one, one)] == [True, False, True]


def test_a_size_is_looked_up_by_its_value():
    function = lambda x, k: (len(x) in (2, 9), k * 2 is np.inf, x[0] == None)  # noqa: E711, E731
    assert assert_twins(function, *((np.ones(n), 1.5) for n in range(2, 9))).compilations == 2


def by_match(x):
    match bool(x.any()):
        case True:
            return "some"
        case False:
            return "none"


@pytest.mark.filterwarnings("ignore::canela.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [lambda x: np.array_equal(x, x * 2) is True, lambda x: x.any() is np.True_, by_match],
)
def test_a_bool_from_an_array_is_true_or_false(lenient, function):
    assert_twins(function, (X,), (X * 0,))


@pytest.mark.parametrize("value", [X, np.array(1), np.float32(1), np.int8(1), 1.5, 2j])
def test_types_and_attributes_are_the_real_objects(value):
    kinds = (Shaped, SupportsIndex, Sized, Iterable, numbers.Real, np.floating, float | complex)
    names = ("__len__", "__iter__", "shape", "index", "storage", "parts", "kind", "is_integer")

    def function(x):
        return [isinstance(x, kind) for kind in kinds], [hasattr(x, name) for name in names]

    assert_twins(function, (value,))


def test_a_protocol_follows_the_instance():
    class Box:
        pass

    jitted, box = canela.jit(lambda x: isinstance(x, Shaped)), Box()
    assert not jitted(box)
    box.shape = ()
    assert jitted(box)
