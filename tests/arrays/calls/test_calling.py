"""A library's function, called by the running program: its order, errors and result's types."""

import warnings

import numpy as np
import pytest
import scipy.linalg

import canela
from tests.arrays.agreement import arrays, assert_agrees, sample

ROTATION = np.array([[0.0, -1.0], [1.0, 0.0]])


def test_one_program_serves_all_sizes():
    def function(x):
        q, r = np.linalg.qr(x * 2)
        return q * 2, np.linalg.eigh(r + r.T)

    builders = [arrays(shape) for shape in ((20, 12), (21, 13), (40, 30), (15, 14))]
    assert assert_agrees(function, *builders).compilations == 2


def test_it_runs_inside_a_loop_whose_sizes_change():
    def function(x):
        total = np.zeros(len(x))
        for k in range(1, len(x)):
            total[k] = np.linalg.svd(x[:k], full_matrices=False)[1][-1]
        return total

    assert_agrees(function, arrays((14, 6)))


def test_sizes_that_depend_on_data():
    def function(x, y):
        slope, offset = np.linalg.lstsq(x[y > 0], y[y > 0])[0]
        return slope, offset, np.linalg.qr(x[y > 1])

    assert_agrees(function, arrays((30, 2), 30), lambda: [sample((30, 2)), np.arange(30.0) - 27])


def test_the_data_decides_whether_eigenvalues_are_complex():
    def function(x):
        values, vectors = np.linalg.eig(x)
        return values, vectors * 2, abs(np.linalg.eigvals(x)).max()

    compiled = assert_agrees(function, lambda: [ROTATION], lambda: [abs(ROTATION)], ulps=2)
    assert compiled.compilations == 1


def test_writes_before_an_error_land_and_later_ones_do_not():
    def function(x, log):
        log[0] = 1
        np.linalg.svd(x)
        log[1] = 1

    assert_agrees(function, lambda: [np.full((9, 9), np.nan), np.zeros(2)], arrays((9, 9), 2))


def test_the_error_is_the_librarys_own():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite") as caught:
        canela.jit(lambda x: scipy.linalg.cholesky(-x))(np.eye(3))
    assert not any("scipy" in str(entry.path) for entry in caught.traceback)


def test_a_handler_sees_the_error(monkeypatch):
    @canela.jit
    def function(x):
        try:
            return scipy.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return -x

    assert function(np.eye(2)).tolist() == np.eye(2).tolist()
    monkeypatch.delenv("CANELA_STRICT")
    with pytest.warns(canela.FallbackWarning):
        assert function(-np.eye(2)).tolist() == np.eye(2).tolist()


def test_warnings_are_given_unless_the_function_ignores_them():
    def loud(x):
        return scipy.linalg.solve(x, x[0])

    def quiet(x):
        with warnings.catch_warnings(action="ignore"):
            return loud(x)

    x = scipy.linalg.hilbert(14)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        canela.jit(loud)(x)
    with warnings.catch_warnings(action="error"):
        canela.jit(quiet)(x)


def test_another_function_of_the_same_class_is_another_program():
    compiled, x = canela.jit(lambda f, x: f(x)), sample(12)
    for function in (scipy.fft.dct, scipy.fft.dst):
        np.testing.assert_array_equal(compiled(function, x), function(x))


def test_explain_lists_the_calls():
    text = str(canela.jit(lambda x: np.linalg.eigh(x + 1)[1]).explain(np.eye(9)))
    assert text.count("numpy.linalg.eigh") == 1


def test_an_export_names_the_call(tmp_path):
    with pytest.raises(canela.UnsupportedError, match=r"linalg\.eigh.*needs Python"):
        canela.export(lambda x: np.linalg.eigh(x)[1], [np.eye(3)], tmp_path / "f.so")
