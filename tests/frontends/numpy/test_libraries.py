"""Other packages' Python code is traced like the user's: its helpers, decorators and validation."""

import contextvars
import importlib
import inspect
import warnings

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.integrate
import scipy.signal
import scipy.stats
import sklearn
import sklearn.metrics
import sklearn.preprocessing
from numpy.polynomial import Polynomial, chebyshev
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import make_interp_spline

import canela
from canela.capture.staging import skipping
from tests.capture.twins import assert_twins

RNG = np.random.default_rng(0)
X, MATRIX = RNG.standard_normal(24), RNG.standard_normal((6, 5))
LINE = Polynomial([1.0, 2.0, 3.0], domain=[0, 2])
SCALE = contextvars.ContextVar("scale")


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (scipy.stats.zscore, MATRIX),
        (scipy.stats.kurtosis, X),
        (lambda x: scipy.stats.gamma.pdf(x, 2.5), X),
        (lambda x: scipy.integrate.cumulative_trapezoid(x, initial=0), X),
        (lambda x: x * scipy.signal.butter(2, 0.3)[0][1], X),
        (lambda x: scipy.signal.periodogram(x)[1], X),
        (lambda x: chebyshev.chebval(x, [1.0, 2.0, 3.0]), X),
        (lambda x: LINE(x) + Polynomial(x[:3]).deriv()(x) + np.poly1d([1, 2])(x), X),
        (lambda x: sklearn.metrics.r2_score(x, x * x), X),
        (sklearn.preprocessing.normalize, MATRIX),
        (lambda x: np.require(x.T, np.float32, "CA") + np.ma.isMaskedArray(x), MATRIX),
        (lambda x: np.interp(x.T.flat, [0, 1], [2, 3]), MATRIX),
        (lambda x: np.apply_along_axis(lambda r, k: r[:2] * r.sum() + k, 0, x, k=2), MATRIX),
        (np.vectorize(lambda a: a * a if a > 0 else -a), MATRIX),
        (lambda x: np.vectorize(lambda a, b: (a > b, a * b), otypes="?f")(x, 0.5), X),
        (lambda x: importlib.import_module("scipy.stats").gmean(abs(x)), X),
    ],
)
def test_it_compiles_and_gives_the_plain_result(function, x):
    jitted = canela.jit(function)
    for given in (x, x + 1):
        got, want = jitted(given), function(given)
        assert type(got) is type(want)
        assert_allclose(got, want, rtol=1e-12, atol=1e-14, strict=True)
    assert jitted.compilations == 1


def test_objects_that_are_made_of_constants_can_be_changed():
    def function(x):
        first, second = Polynomial([1.0, 2.0]), np.poly1d([1.0, 2.0])
        spline = make_interp_spline([0, 1, 2, 3], [1, 3, 2, 0])
        first.coef[0], second[0] = x[3], 5
        return first(2.0) + second(x) + spline.derivative()(0.5)

    assert_allclose(canela.jit(function)(X), function(X), rtol=1e-14)


def test_validation_raises_the_librarys_own_error():
    jitted = canela.jit(sklearn.metrics.mean_squared_error)
    assert jitted(X, X) == 0
    with pytest.raises(ValueError, match="contains NaN"):
        jitted(X, np.where(X > 1, np.nan, X))


def test_a_librarys_settings_and_objects_are_read_on_each_call():
    line, holes = LINE.copy(), np.where(X > 1, np.nan, X)
    error, at = canela.jit(sklearn.metrics.max_error), canela.jit(lambda x: line(x))
    error(X, X), at(X)
    with sklearn.config_context(assume_finite=True):
        assert np.isnan(error(X, holes))
    line.coef, line.domain[1] = np.array([4.0, 5.0]), 7
    assert_allclose(at(X), line(X))


def test_a_warning_is_given_only_for_the_data_that_earns_it():
    jitted, flat = canela.jit(scipy.cluster.vq.whiten), MATRIX * [1, 0, 1, 1, 1]
    with warnings.catch_warnings(action="error"):
        assert_allclose(jitted(MATRIX), scipy.cluster.vq.whiten(MATRIX))
    with pytest.warns(RuntimeWarning, match="standard deviation zero"):
        assert_array_equal(jitted(flat)[:, 1], 0)
    assert jitted.compilations == 1


def test_a_filter_hides_only_what_it_names():
    def function(x):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "hid", UserWarning)
            warnings.warn("hidden", stacklevel=1)
            warnings.warn("shown", stacklevel=1)
        return x

    with pytest.warns(UserWarning) as caught:
        canela.jit(function)(X)
    assert [str(each.message) for each in caught] == ["shown"]


def test_a_filter_on_dropped_imaginary_parts_leaves_complex_arrays_to_python():
    def function(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            return np.asarray(x, np.float32)

    assert_twins(function, (X,))
    with pytest.raises(canela.UnsupportedError, match="ComplexWarning"):
        canela.jit(function)(X * 1j)


def test_seterr_is_seen_and_kept():
    def function(x, is_restored):
        before = np.seterr(divide="ignore")
        with np.errstate(over="ignore"):
            np.seterr(invalid="ignore")
        if is_restored:
            np.seterr(**before)
        return x * 2, before, np.geterr()

    jitted = canela.jit(function)
    for start in ("warn", "ignore"):
        for is_restored in (True, False):
            found = []
            for each in (function, jitted):
                with np.errstate(all=start):
                    found.append((each(X, is_restored)[1:], np.geterr()))
            assert found[0] == found[1]


def test_signatures_and_context_variables_are_followed():
    def inner(x, power=2):
        return x**power

    def function(x):
        bound = inspect.signature(inner).bind(x)
        bound.apply_defaults()
        return inner(**bound.arguments) * SCALE.get(1)

    jitted = assert_twins(function, (X,))
    inner.__defaults__ = (1,)
    assert_twins(function, (X,), jitted=jitted)
    contextvars.copy_context().run(
        lambda: [SCALE.set(3), assert_twins(function, (X,), jitted=jitted)]
    )


def test_whether_arrays_overlap_is_answered_for_each_call():
    def function(a, b):
        others = (b, a.T, a + 1, np.asarray(a), [1.0])
        return [np.may_share_memory(a, each) for each in others], np.shares_memory(a, b)

    jitted = canela.jit(function)
    for a, b in ((X[:8], X[8:16]), (X[:8], X[4:12])):
        assert jitted(a, b) == function(a, b)


def repaired(x):
    x += 1
    if np.isnan(x).any():
        x = np.ma.masked_invalid(x).filled(0)
    return x * 2


@pytest.fixture
def as_a_library(monkeypatch):
    monkeypatch.setattr(skipping, "is_installed", lambda file: file == __file__)


def test_a_librarys_rare_arm_is_left_to_python(lenient, as_a_library):
    jitted = canela.jit(repaired)
    with warnings.catch_warnings(action="error"):
        assert_twins(repaired, (X,), (X,), jitted=jitted)
    with pytest.warns(canela.FallbackWarning):
        assert_twins(repaired, (np.where(X > 1, np.nan, X),), (X,), jitted=jitted)
    assert jitted.compilations == 1


def test_an_arm_that_is_not_rare_splits_the_function(lenient, as_a_library):
    jitted, holes = canela.jit(repaired), np.where(X > 1, np.nan, X)
    with pytest.warns(canela.FallbackWarning):
        assert_twins(repaired, *[(holes.copy(),) for _ in range(4)], (X,), jitted=jitted)
    assert "Some of" in str(jitted.explain(holes))


def test_under_strict_the_rare_arm_raises_and_changes_nothing(as_a_library):
    holes = np.array([1.0, np.nan])
    with pytest.raises(canela.UnsupportedError):
        canela.jit(repaired)(holes)
    assert holes[0] == 1
