"""What cannot be compiled runs in Python, with one warning that says why."""

import math
import os
import pickle
import subprocess
import sys
import time
import warnings
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_array_equal
from scipy.ndimage import laplace

import canela
from canela.frontends.numpy import jit as jit_module

pytestmark = pytest.mark.usefixtures("lenient")
X = np.array([1.0, -3.0, 2.0])


@contextmanager
def fallbacks():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", canela.FallbackWarning)
        yield caught


def stamped(x, log):
    x += 1
    log.append("before")
    return x, time.time() > 0


def test_it_runs_once_in_python_and_warns_once_at_the_users_line():
    jitted, x, log = canela.jit(stamped), np.zeros(2), []
    with fallbacks() as caught:
        assert all(jitted(x, log)[1] for _ in range(3))
        jitted(np.zeros((2, 2), np.int8), [])
    assert (x.tolist(), log, jitted.compilations) == ([3, 3], ["before"] * 3, 0)
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, stamped.__code__.co_firstlineno + 3)
    assert "time.time" in str(warning.message) and "outside" in str(warning.message)
    assert str(jitted.explain(x, log)) == str(warning.message)
    assert str(canela.jit(stamped).explain(x, log)) == str(warning.message)


def test_a_warning_that_is_an_error_changes_nothing():
    x, log = np.zeros(2), []
    with warnings.catch_warnings(action="error"), pytest.raises(canela.FallbackWarning):
        canela.jit(stamped)(x, log)
    assert (x.tolist(), log) == ([0, 0], [])


def test_the_decision_is_remembered_and_other_arguments_still_compile(monkeypatch):
    jitted = canela.jit(lambda x, how: laplace(x) if how == "laplace" else x * 2)
    with fallbacks() as caught:
        assert_array_equal(jitted(X, "laplace"), laplace(X))
        assert jitted(np.ma.masked_array(X, [0, 1, 0]), "twice").sum() == 6
        assert_array_equal(jitted(X, "twice"), X * 2)
        monkeypatch.setattr(jit_module.specialising, "capture", None)
        assert_array_equal(jitted(X + 1, "laplace"), laplace(X + 1))
        assert_array_equal(jitted(X + 1, "twice"), X * 2 + 2)
    assert (len(caught), jitted.compilations) == (2, 1)


@pytest.mark.parametrize(
    "refuse",
    [
        lambda: canela.jit(stamped, strict=True)(X.copy(), []),
        lambda: canela.jit(strict=True)(stamped)(X.copy(), []),
        lambda: pickle.loads(pickle.dumps(canela.jit(laplace, strict=True)))(X),
        lambda: canela.jit(stamped).compile(X.copy(), []),
        lambda: canela.jit(stamped, target="cuda")(X.copy(), []),
        lambda: canela.grad(lambda x: laplace(x).real.sum())(X),
        lambda: canela.jit(canela.grad(lambda x: laplace(x).real.sum()))(X),
        lambda: canela.export(laplace, (X,), "never-made", name="f"),
    ],
)
def test_where_python_is_not_wanted_the_refusal_is_raised(refuse):
    with fallbacks() as caught, pytest.raises(canela.UnsupportedError):
        refuse()
    assert not caught


@pytest.mark.parametrize(("value", "raises"), [("1", True), ("0", False), ("", False)])
def test_the_environment_can_ask_for_strictness(monkeypatch, value, raises):
    monkeypatch.setenv("CANELA_STRICT", value)
    with fallbacks() as caught, pytest.raises(canela.CanelaError) if raises else fallbacks():
        canela.jit(laplace)(X)
    assert not caught


def test_it_can_be_switched_off_for_a_debugger(monkeypatch):
    monkeypatch.setenv("CANELA_DISABLE", "1")
    monkeypatch.setenv("CANELA_STRICT", "1")
    jitted = canela.jit(lambda x: (sys._getframe().f_locals["x"], canela.nn.softmax(x * 0)))
    seen, shares = jitted(X)
    assert seen is X and jitted.compilations == 0
    np.testing.assert_allclose(shares, 1 / 3)


def test_the_line_of_a_library_is_named_too():
    def function(x):
        return laplace(x)

    with fallbacks() as caught:
        assert_array_equal(canela.jit(function)(X), function(X))
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, function.__code__.co_firstlineno + 1)
    assert "\nIn " in str(warning.message)


def test_a_pure_function_is_not_said_to_have_an_effect():
    with fallbacks() as caught:
        canela.jit(lambda x: x * zlib.crc32(b"a"))(X)
    assert "does not compile `zlib.crc32`" in str(caught[0].message)


def test_a_function_that_keeps_compiling_stops_and_names_the_value():
    def function(x, scale, label):
        return x * scale, f"step {label}"

    jitted = canela.jit(function)
    with fallbacks() as caught:
        for step in range(100):
            assert jitted(X, step / 7, step)[1] == f"step {step}"
    (warning,) = caught
    assert "`label` keeps changing" in str(warning.message)
    assert jitted.compilations < 20


def test_programs_that_pay_for_themselves_go_on_being_compiled():
    jitted, x = canela.jit(lambda x, word: x[:1] * len(word)), np.zeros(10**7, np.int8)
    with fallbacks() as caught:
        for length in range(20):
            for _ in range(500):
                jitted(x, "a" * length)
    assert (caught, jitted.compilations) == ([], 20)


def test_a_branch_on_a_numpy_scalar_is_tied_to_its_outcome_alone():
    def slope(t, y):
        return (1.0 if t < 5 else 0.0) + max(t, 2) * math.floor(t / 8) - y

    jitted = canela.jit(slope, strict=True)
    got, want = (scipy.integrate.solve_ivp(f, (0, 10), [0.0]) for f in (jitted, slope))
    assert_array_equal(got.y, want.y)
    assert jitted.compilations <= 6


def test_an_error_is_pythons_own_and_needs_no_warning():
    def function(x, log):
        log.append(1)
        return 1 if x > 0 else x + np.ones(2)

    log = []
    with fallbacks() as caught, pytest.raises(ValueError, match="more than one element"):
        canela.jit(function)(X, log)
    assert (caught, log) == ([], [1])


def test_a_fault_in_the_compiler_is_a_fallback_that_no_handler_sees(monkeypatch):
    def function(x):
        try:
            return x * 2
        except Exception:
            return None

    monkeypatch.setattr(jit_module, "compile_graph", lambda *_: {}["s1"])
    with pytest.warns(canela.FallbackWarning, match="fault in Canela"):
        assert_array_equal(canela.jit(function)(X), X * 2)


def test_deep_recursion_runs_in_python():
    def depth(n):
        try:
            return depth(n - 1) + 1 if n else 0
        except RecursionError:
            return -1

    with pytest.warns(canela.FallbackWarning, match="nest"):
        assert canela.jit(depth)(400) == 400


def test_a_child_that_is_forked_while_another_thread_compiles_works(tmp_path):
    script = """
import os, signal, threading, time, numpy as np, canela
def busy():
    for k in range(12):
        canela.jit(lambda x: np.sort(np.exp(x)[k:] * k))(np.ones(99))
thread = threading.Thread(target=busy)
thread.start()
while thread.is_alive():
    time.sleep(0.03)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(canela.jit(lambda x: x.sum() + 1)(np.ones(3)) != 4))
    assert os.waitpid(child, 0)[1] == 0
"""
    environment = os.environ | {"CANELA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, env=environment)
