"""Errors reach handlers, and follow effects, as they do in Python."""

import contextlib
import math
import signal
import sys
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins

TABLE, GOOD, BAD = np.arange(3.0), np.array([1]), np.array([7])


@dataclass
class State:
    w: np.ndarray = field(default_factory=lambda: np.zeros(3))
    steps: int = 0
    log: list = field(default_factory=list)
    jobs: deque = field(default_factory=lambda: deque(range(20)))


def divide(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 0.0


def root(a):
    try:
        return math.sqrt(a)
    except ValueError as error:
        return str(error)


def test_a_caught_error_leaves_a_guard():
    assert_twins(divide, (1.0, 0.0), (1.0, 3.0), (2.0, 0.0))
    assert_twins(divide, *((1, n) for n in (5, 6, 7, 0, 8)))
    assert_twins(root, (-1.0,), (4.0,), (-2.0,))


def test_an_empty_cell_that_was_caught_is_seen_once_filled():
    @canela.jit
    def function():
        try:
            return later
        except NameError:
            return "unset"

    assert function() == "unset"
    later = 1
    assert function() == 1


def handle(s, a):
    s.w += 1
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        s.steps -= 1
        return -a


def suppress(s, a):
    with contextlib.suppress(np.linalg.LinAlgError):
        s.w += np.linalg.cholesky(a)[0]
    return s.w * 2


@pytest.mark.parametrize("function", [handle, suppress])
def test_a_handler_sees_an_error_of_the_running_program(lenient, function):
    state = State()
    jitted = assert_twins(function, (state, np.eye(3)), jitted=canela.jit(function, strict=True))
    with pytest.raises(canela.UnsupportedError, match="`try` or `with`"):
        jitted(State(), np.zeros((3, 3)))
    with pytest.warns(canela.FallbackWarning, match="LinAlgError"):
        assert_twins(function, *((state, np.eye(3) * k) for k in (4, 0, 1, 0)))


def clean_up(s, i):
    try:
        s.w += 1
        s.w += TABLE[i]
    finally:
        s.steps += 1


def catch_another(s, i):
    try:
        with np.errstate(all="ignore"):
            return TABLE[i]
    except KeyError:
        return None


def count_then_fail(s, i):
    s.w += 1
    s.steps += 1
    s.w += TABLE[i]
    s.log.append("after")
    s.w += TABLE[i + 1]
    s.steps += 10


def rebind_then_fail(s, i):
    s.w += 1
    s.log.append(s.w * 2)
    return TABLE[i]


def fail_before_a_handler(s, i):
    s.w += 1
    s.w += TABLE[i]
    with contextlib.suppress(KeyError):
        s.w += TABLE[i - 1]


def take_around_a_failure(s, i):
    s.w += s.jobs.popleft()
    s.w += TABLE[i]
    return s.jobs.pop()


def leave(s, i):
    s.w += 1
    s.steps += 1
    sys.exit(3)


def interrupt(s, i):
    s.w += 1
    s.steps += 1
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "function",
    [
        *(clean_up, catch_another, count_then_fail, rebind_then_fail),
        *(fail_before_a_handler, take_around_a_failure, leave, interrupt),
    ],
)
def test_the_effects_before_an_error_land_and_no_others(function):
    state = State()
    assert_twins(function, *((state, i) for i in (GOOD, BAD, GOOD + 1, BAD, GOOD, BAD)))


def loop_for_ever(x):
    return canela.while_loop(lambda y: y[0, 0] >= 0, lambda y: y + 1, x)


def multiply_for_long(x):
    for _ in range(40):
        x = np.tanh(x @ x)
    return x


@pytest.mark.parametrize("work", [loop_for_ever, multiply_for_long])
def test_writes_and_effects_before_ctrl_c_both_land(work):
    @canela.jit
    def step(s, x):
        s.w += 1
        s.steps += 1
        return work(x)

    state, x = State(), np.ones((700, 700))
    step.compile(state, x)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            step(state, x)
            signal.pause()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (state.w.tolist(), state.steps) == ([1, 1, 1], 1)


def test_the_callers_error_state_is_kept(lenient):
    jitted, zero = canela.jit(lambda x: 1 / x), np.zeros(2)
    assert np.isinf(jitted(zero)).all()
    with np.errstate(all="raise"), pytest.warns(canela.FallbackWarning, match="errstate"):
        for _ in range(2):
            with pytest.raises(FloatingPointError):
                jitted(zero)
    with np.errstate(all="ignore"):
        assert np.isinf(jitted(zero)).all()
    assert jitted.compilations == 1


def test_an_error_holds_the_values_that_it_was_made_from():
    class SizeError(Exception):
        def __init__(self, x):
            super().__init__("wrong size", x.shape, x * 2)
            self.total = x.sum()

    @canela.jit
    def function(x, fails):
        if fails:
            raise SizeError(x) from KeyError(x[0])
        return x

    for size in (2, 3, 4):
        function(np.ones(size), False)
        with pytest.raises(SizeError) as raised:
            function(np.ones(size), True)
        assert str(raised.value) == str(SizeError(np.ones(size)))
        assert (raised.value.total, raised.value.__cause__.args) == (size, (1.0,))
