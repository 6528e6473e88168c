"""Nothing goes stale, though it is read by code that the tracer cannot follow."""

import decimal
import functools
import logging
import sys
import types
import warnings

import numpy as np
import pytest

import canela

X = np.arange(3.0)


def test_a_cached_helper_sees_what_the_call_has_changed(lenient):
    settings, weights = types.SimpleNamespace(scale=1), np.ones(2)
    helpers = [functools.cache(f) for f in (lambda _: settings.scale, lambda _: weights.sum())]

    def function(helper, key):
        settings.scale += 1
        weights[:] = settings.scale / 2
        return helper(key) - settings.scale

    for helper in helpers:
        with pytest.warns(canela.FallbackWarning, match="lru_cache"):
            assert [canela.jit(function)(helper, key) for key in "ab"] == [0, 0]


def test_a_cached_helper_that_reads_none_of_that_compiles():
    class Model:
        steps, size = 0, 3

        @functools.cache  # noqa: B019
        def window(self):
            return np.hanning(self.size)

        @canela.jit
        def step(self, x):
            self.steps += 1
            x += 1
            return x * self.window()

    np.testing.assert_array_equal(Model().step(X.copy()), (X + 1) * np.hanning(3))


def test_the_decimal_context_is_followed():
    jitted = canela.jit(lambda: decimal.Decimal(1) / 3)
    for digits in (3, 5):
        with decimal.localcontext(prec=digits):
            assert str(jitted()) == "0." + "3" * digits


def test_the_print_options_are_followed():
    jitted = canela.jit(lambda: str(np.array([1 / 3])))
    for digits in (3, 5):
        with np.printoptions(precision=digits):
            assert jitted() == f"[0.{'3' * digits}]"


def test_a_ufunc_of_a_python_function_is_left_to_python(lenient):
    scale = [1]
    ufunc = np.frompyfunc(lambda a: a * scale[0], 1, 1)
    jitted = canela.jit(lambda: ufunc(2))
    with pytest.warns(canela.FallbackWarning):
        assert [jitted() for scale[0] in (1, 5)] == [2, 10]


def test_an_import_that_failed_is_tried_again(monkeypatch):
    @canela.jit
    def function():
        try:
            import optional_extra
        except ImportError:
            return None
        return optional_extra.__name__

    assert function() is None
    monkeypatch.setitem(sys.modules, "optional_extra", types.ModuleType("optional_extra"))
    assert function() == "optional_extra"


def test_a_log_record_has_the_values_and_the_place(caplog):
    class Named:
        def __repr__(self):
            return "repr"

        def __str__(self):
            return "str"

    def function(x):
        logging.getLogger("user").warning("%s %r %s", x.shape, Named(), Named(), extra={"x": x})
        logging.error("%s", ValueError(len(x)))
        logging.log(logging.ERROR, "%r" % len(x), stacklevel=2)  # noqa: UP031
        x += 1

    records = []
    for run in (function, canela.jit(function)):
        for size in (2, 3, 4):
            run(np.ones(size))
        records.append([(r.message, r.pathname, r.lineno, r.funcName) for r in caplog.records])
        caplog.clear()
    assert records[0] == records[1]


def test_a_logged_traceback_is_left_to_python(lenient, caplog):
    def function(x):
        try:
            return x[9]
        except IndexError:
            logging.getLogger("user").exception("failed")

    with pytest.warns(canela.FallbackWarning, match="traceback"):
        canela.jit(function)(X)
    assert caplog.records[0].exc_info[0] is IndexError


def test_a_warning_names_the_line_that_its_stack_level_asks_for():
    def function(level):
        warnings.warn("careful", stacklevel=level)

    with warnings.catch_warnings(record=True, action="always") as caught:
        for run in (function, canela.jit(function)):
            for level in (1, 2, 2):
                run(level)
    places = [(each.filename, each.lineno) for each in caught]
    assert places[:3] == places[3:]
