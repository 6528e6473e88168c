"""Gradients through LAPACK's decompositions, against central differences of the plain function."""

import numpy as np
import pytest
from scipy import linalg

import canela
from tests.arrays.agreement import sample


def definite(x):
    return x @ x.conj().T + np.eye(len(x))


def weighed(*arrays):
    """Of the magnitudes, as the phases of vectors are arbitrary."""
    return sum((abs(x) ** 2 * np.cos(np.arange(x.size)).reshape(x.shape)).sum() for x in arrays)


SQUARE, TALL, WIDE = (9, 9), (11, 9), (9, 11)
QUICK = {
    "eigh": (SQUARE, lambda x: weighed(*np.linalg.eigh(x, "U"))),
    "eig": (SQUARE, lambda x: weighed(*np.linalg.eig(x))),
    "qr": (WIDE, lambda x: weighed(*np.linalg.qr(x))),
    "svd": (TALL, lambda x: weighed(*np.linalg.svd(x, full_matrices=False))),
    "expm": (SQUARE, lambda x: weighed(linalg.expm(x / 4))),
}
OTHERS = {
    "eigvalsh": (SQUARE, lambda x: weighed(np.linalg.eigvalsh(x))),
    "eigvals": (SQUARE, lambda x: (abs(np.linalg.eigvals(x)) ** 3).sum()),
    "tall qr": (TALL, lambda x: weighed(*np.linalg.qr(x), np.linalg.qr(x * x, "r"))),
    "full svd": (WIDE, lambda x: weighed(np.linalg.svd(x)[2][:9])),
    "svdvals": (WIDE, lambda x: weighed(np.linalg.svdvals(x)) + np.linalg.norm(x, 2)),
    "pinv": (WIDE, lambda x: weighed(np.linalg.pinv(x))),
    "lstsq": (TALL, lambda x: weighed(*np.linalg.lstsq(x[:, 1:], x[:, 0])[:2])),
    "cond": (SQUARE, lambda x: np.linalg.cond(x) + np.linalg.cond(x, "fro")),
    "solve": (SQUARE, lambda x: weighed(np.linalg.solve(x, x[0] ** 2), np.linalg.inv(x))),
    "det": (SQUARE, lambda x: abs(np.linalg.det(x / 2)) + np.linalg.slogdet(x)[1]),
    "cholesky": (SQUARE, lambda x: weighed(np.linalg.cholesky(definite(x), upper=True))),
    "scipy's eigh": (
        SQUARE,
        lambda x: weighed(*linalg.eigh(definite(x)), linalg.eigvalsh(definite(x))),
    ),
    "scipy's svd": (TALL, lambda x: weighed(*linalg.svd(x, False), linalg.svdvals(x))),
    "scipy's qr": (TALL, lambda x: weighed(*linalg.qr(x, mode="economic"))),
    "scipy's solve": (SQUARE, lambda x: weighed(linalg.solve(x, x[0] ** 2), linalg.inv(x))),
    "scipy's cholesky": (SQUARE, lambda x: weighed(linalg.cholesky(definite(x), lower=True))),
    "cho_solve": (SQUARE, lambda x: weighed(linalg.cho_solve(linalg.cho_factor(definite(x)), x))),
    "scipy's lstsq": (TALL, lambda x: weighed(linalg.lstsq(x[:, 1:], x[:, 0])[0], linalg.pinv(x))),
    "scipy's norm": (SQUARE, lambda x: linalg.norm(x) + abs(linalg.det(x / 2))),
}


def runs():
    for name, case in (QUICK | OTHERS).items():
        for is_complex in (False, True):
            marks = [] if name in QUICK and not is_complex else [pytest.mark.full]
            yield pytest.param(*case, is_complex, marks=marks, id=name + ", complex" * is_complex)


@pytest.mark.parametrize(("shape", "loss", "is_complex"), list(runs()))
def test_the_gradient_is_the_slope(shape, loss, is_complex):
    def function(x):
        return loss(x[0] + 1j * x[1] if is_complex else x[0])

    x, step = sample((2, *shape)) / 3, 1e-6
    gradient = canela.grad(function)(x)
    for seed in (1, 2):
        along = sample(x.shape, seed=seed)
        slope = (function(x + step * along) - function(x - step * along)) / (2 * step)
        np.testing.assert_allclose((gradient * along).sum(), slope, rtol=1e-5)


def test_a_call_with_no_derivative_is_named():
    with pytest.raises(canela.UnsupportedError, match="schur"):
        canela.grad(lambda x: linalg.schur(x)[0].sum())(np.eye(3))
