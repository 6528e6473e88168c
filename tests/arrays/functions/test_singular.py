"""Jacobi rotations are as accurate as LAPACK's where the matrix is hard."""

import mpmath
import numpy as np
import pytest

import canela
from canela.arrays.functions import lapack
from tests.arrays.agreement import assert_agrees, sample

eigenvalues = canela.jit(np.linalg.eigvalsh)


@pytest.fixture(autouse=True)
def with_rotations(monkeypatch):
    """At any size, as in an export."""
    monkeypatch.setattr(lapack, "is_slower", lambda *_: True)


def test_a_diagonal_matrix_keeps_its_eigenvalues():
    for values in ([1e-10, 1, 1e10], [-1e10, -1e-10, 0]):
        assert eigenvalues(np.diag(values)[::-1, ::-1].copy()).tolist() == values


def test_a_graded_matrix_keeps_its_small_eigenvalues():
    root, grades = sample((3, 3)), np.array([1, 1e-9, 1e6])
    x = (root @ root.T + np.eye(3)) * grades * grades[:, None]
    with mpmath.workdps(80):
        want = [float(value) for value in mpmath.eigsy(mpmath.matrix(x), eigvals_only=True)]
    np.testing.assert_allclose(eigenvalues(x), want, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_singular_and_repeated_eigenvalues_converge(dtype):
    column = sample((14, 2), dtype)
    stack = [column @ column.conj().T, np.ones((14, 14)), np.eye(14)[::-1], np.zeros((14, 14))]
    stack.append(sample((14, 14), dtype))
    for x, found in zip(stack, eigenvalues(np.array(stack)), strict=True):
        np.testing.assert_allclose(found, np.linalg.eigvalsh(x), atol=1e-14 * np.linalg.norm(x))


@pytest.mark.parametrize("is_wide", [False, True])
def test_least_squares_leaves_the_residual_that_lapack_does(is_wide):
    a = np.vander(np.linspace(0, 1, 50), 15)
    a = a.T.copy() if is_wide else a
    b = a @ np.ones(a.shape[1])
    found, want = (f(a, b)[0] for f in (canela.jit(np.linalg.lstsq), np.linalg.lstsq))
    assert abs(a @ found - b).max() <= 4 * abs(a @ want - b).max()


def test_a_tolerance_of_zero_is_the_machines():
    def rank(a, b):
        return np.linalg.lstsq(a, b, rcond=0)[2]

    assert_agrees(rank, lambda: [np.diag([1, 1e-20]), np.ones(2)])


def test_an_underdetermined_fit_warns():
    fit = canela.jit(lambda x, y: np.polyfit(x, y, 1))
    with pytest.warns(np.exceptions.RankWarning):
        fit(np.ones(3), np.ones(3))
