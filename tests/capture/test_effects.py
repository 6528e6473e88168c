"""An effect happens once in each call, as in Python, or the function is refused."""

import collections
import contextlib
import copy
import functools
import gc
import logging
import random
import sys
import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import pytest

import canela

X = np.arange(1.0, 5.0)
RNG = np.random.default_rng(0)
COUNTER = iter(range(100))
LISTED = collections.UserList([1])
calls = 0


@dataclass
class Model:
    w: np.ndarray = field(default_factory=lambda: np.ones(4))
    steps: int = 0
    log: list = field(default_factory=list)
    table: dict = field(default_factory=lambda: {"h": np.zeros(4), "old": 1})
    recent: collections.deque = field(default_factory=lambda: collections.deque(maxlen=2))

    @functools.cached_property
    def doubled(self):
        return self.w * 2

    @property
    def rate(self):
        return self.table["rate"]

    @rate.setter
    def rate(self, value):
        self.table["rate"] = value / 2


@dataclass(slots=True)
class Slotted:
    w: np.ndarray = field(default_factory=lambda: np.ones(4))
    steps: int = 0


def update_in_place(self, x):
    self.w -= x


def rebind(self, x):
    self.w = self.w * x
    self.steps += 1
    return self.w + self.steps


def append(self, x):
    self.log.append(x.sum())
    self.log += [x * 2, "text"]
    self.recent.append(x[0])


def read_after_append(self, x):
    self.log.append(2)
    return x * self.log[-1] * self.log[0]


def change_items(self, x):
    self.table["h"] = self.table["h"] + x
    self.table["new"] = self.table.pop("old", 5)
    self.table.setdefault("list", []).append(1)
    return self.table["h"] * 2


def create_and_delete(self, x):
    self.scratch = x + 1
    self.kept = {"value": self.scratch * 2}
    del self.scratch


def use_descriptors(self, x):
    self.rate = x
    self.w = self.w + 1
    return self.doubled + self.rate


@contextlib.contextmanager
def doubled_steps(self):
    self.steps *= 2
    try:
        yield
    finally:
        self.steps = self.steps // 2 + 1


def change_for_a_while(self, x):
    with doubled_steps(self):
        return x * self.steps


def same(got, expected):
    np.testing.assert_equal(repr(got), repr(expected))


@pytest.mark.parametrize(
    ("kind", "step"),
    [(Model, step) for step in (update_in_place, rebind, append, read_after_append)]
    + [(Model, step) for step in (change_items, create_and_delete, use_descriptors)]
    + [(Slotted, step) for step in (update_in_place, rebind, change_for_a_while)],
    ids=lambda value: value.__name__,
)
def test_changes_to_outside_state_are_replayed(kind, step):
    jitted, got, expected = canela.jit(step), kind(), kind()
    untouched = copy.deepcopy(got)
    jitted.compile(got, X)
    same(got, untouched)
    for i in range(4):
        same(jitted(got, X + i), step(expected, X + i))
        same(got, expected)
        same(getattr(got, "__dict__", None), getattr(expected, "__dict__", None))


def test_a_counter_and_a_growing_log_do_not_keep_compiling():
    global calls
    calls, log, total = 0, [], 0.0

    @canela.jit
    def function(x):
        global calls
        nonlocal total
        calls += 1
        total += 0.5
        log.append(x * calls)

    for _ in range(30):
        function(X)
    assert (calls, type(calls), total) == (30, int, 15.0)
    np.testing.assert_array_equal(log, np.outer(np.arange(1, 31), X))
    assert function.compilations <= 3


def test_an_array_that_is_updated_in_place_stays_the_same_object():
    model = Model()
    before = model.w
    canela.jit(update_in_place)(model, X)
    assert model.w is before


def test_a_write_shows_through_another_route_when_two_objects_become_one():
    @canela.jit
    def function(a, b):
        a.w = a.w + 1
        return b.w * 1

    for kind in (Model, Slotted):
        one = kind()
        assert function(kind(), kind()).tolist() == [1] * 4
        assert function(one, one).tolist() == [2] * 4


def test_print_runs_on_each_call_with_the_values_at_that_point(capsys):
    def function(x):
        y = x * 2
        print("y is", y, [y.sum()], sep="|")
        y += 1

    outputs = []
    for run in (function, canela.jit(function)):
        run(X), run(-X)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("effect", "named"),
    [
        (lambda: (RNG.normal(size=4), RNG.bytes(4)), "bytes"),
        (lambda: random.random(), "random"),
        (lambda: random.gauss(0, 1), "random"),
        (lambda: random.Random().random(), "Random"),
        (lambda: np.datetime64("now"), "now"),
        (lambda: time.time(), "time.time"),
        (lambda: sum(map(time.sleep, [0])), "time.sleep"),
        (lambda: open("never-made", "w"), "open"),  # noqa: SIM115
        (lambda: np.load("never-made.npy"), "numpy.load"),
        (lambda: next(COUNTER), "COUNTER"),
        (lambda: eval("calls"), "eval"),
        (lambda: sys.stdout.write("text"), "write"),
        (lambda: np.array(LISTED), "__len__|__getitem__|__iter__"),
        (lambda: np.errstate(divide="raise"), "floating-point errors"),
    ],
)
def test_other_effects_are_refused_at_the_users_line_and_nothing_is_changed(effect, named):
    def function(x):
        x += 1
        try:
            return effect()
        except Exception:
            return None

    x, state = X.copy(), RNG.bit_generator.state
    with pytest.raises(canela.UnsupportedError, match=named) as refusal:
        canela.jit(function)(x)
    assert refusal.value.location.file == __file__
    assert refusal.value.location.line == effect.__code__.co_firstlineno
    assert (x.tolist(), RNG.bit_generator.state) == (X.tolist(), state)


def test_a_generator_seeded_inside_is_a_constant():
    def function(x):
        return x + np.random.default_rng(3).normal(size=4)

    np.testing.assert_array_equal(canela.jit(function)(X), function(X))


def test_what_came_before_an_error_has_happened():
    log = []

    @canela.jit
    def function(x):
        x += 1
        log.append("before")
        x + np.ones(7)
        log.append("after")

    x = np.zeros(3)
    for _ in range(2):
        with pytest.raises(ValueError, match="broadcast"):
            function(x)
    assert (x.tolist(), log) == ([2, 2, 2], ["before", "before"])


def test_an_effect_in_a_branch_is_refused():
    log = []

    def branch():
        log.append(1)
        return X

    with pytest.raises(canela.UnsupportedError, match="Changing `log`"):
        canela.jit(lambda x: canela.cond(x[0] > 0, branch, lambda: x))(X)
    assert log == []


def test_logging_and_warnings_are_replayed(caplog):
    @canela.jit
    @np.errstate(all="ignore")
    def function(x):
        with warnings.catch_warnings(), np.errstate(divide="ignore"):
            warnings.simplefilter("ignore")
            y = x / 2
        logging.getLogger("user").warning("first is %.1f", y[0])
        warnings.warn("careful", FutureWarning, stacklevel=1)

    for x in (X, -X):
        with pytest.warns(FutureWarning, match="careful"):
            function(x)
    assert caplog.messages == ["first is 0.5", "first is -0.5"]


def test_finalisers_that_run_during_a_trace_are_not_the_functions_calls():
    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            if len(dropped) < limit:
                dropped.append(True)
                Litter()

    dropped, limit, thresholds = [], 10**6, gc.get_threshold()
    function = canela.jit(lambda x: np.fromiter((each * each for each in x), x.dtype, 4))
    Litter()
    gc.set_threshold(10)
    try:
        np.testing.assert_array_equal(function(X), X * X)
    finally:
        limit = 0
        gc.set_threshold(*thresholds)
    assert dropped
