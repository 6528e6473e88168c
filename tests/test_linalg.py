import itertools

import numpy as np
import pytest
import scipy.linalg

import canela
from canela.linalg import triangular_solve

TOLERANCES = [(np.float32, 1e-4), (np.float64, 1e-12)]
cholesky = canela.jit(lambda a, upper=False: np.linalg.cholesky(a, upper=upper))


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 5, 5), (131, 131), (2, 0, 0)])
def test_cholesky_matches_numpy_and_reads_one_triangle(shape, dtype, tolerance):
    x = np.random.default_rng(0).normal(size=shape)
    a = (x @ x.mT / max(shape[-1], 1) + np.eye(shape[-1])).astype(dtype)
    below = np.tri(shape[-1], dtype=bool)
    for upper in (False, True):
        found = cholesky(np.where(below.T if upper else below, a, np.nan), upper)
        expected = np.linalg.cholesky(a, upper=upper)
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    "a", [[np.eye(2), [[1, 2], [2, 1]]], np.ones((2, 2)), np.ones((2, 3)), [1]]
)
def test_cholesky_raises_what_numpy_raises(a):
    for function in (np.linalg.cholesky, cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            function(np.array(a))


def scipy_solve(a, b, left, upper, transpose_a, unit_diagonal):
    options = {"lower": not upper, "unit_diagonal": unit_diagonal, "trans": transpose_a == left}
    x = scipy.linalg.solve_triangular(a, b if left else b.T, **options)
    return x if left else x.T


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_all_sixteen_triangular_systems_match_scipy(dtype, tolerance):
    rng, cases = np.random.default_rng(0), list(itertools.product([False, True], repeat=4))
    a = (rng.normal(size=(2, 7, 7)) / 4 + 2 * np.eye(7)).astype(dtype)
    b = rng.normal(size=(7, 3)).astype(dtype)
    solve = canela.jit(lambda a, b: [triangular_solve(a, b if c[0] else b.T, *c) for c in cases])
    for case, found in zip(cases, solve(a, b), strict=True):
        expected = np.stack([scipy_solve(m, b if case[0] else b.T, *case) for m in a])
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


def test_a_vector_is_one_right_hand_side():
    a, b = np.array([[2, 9], [1, 4]]), np.array([2, 9])
    np.testing.assert_array_equal(triangular_solve(a, b), [1.0, 2.0], strict=True)


def test_mismatched_sizes_give_both_shapes():
    with pytest.raises(ValueError, match=r"\(3,3\) and \(2,4\)"):
        triangular_solve(np.eye(3), np.ones((2, 4)))


def test_the_gradient_of_a_log_determinant_is_the_inverse():
    def log_determinant(a):
        return 2 * np.log(np.diagonal(np.linalg.cholesky(a))).sum()

    a = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]])
    np.testing.assert_allclose(canela.grad(log_determinant)(a), np.linalg.inv(a), 1e-12)
