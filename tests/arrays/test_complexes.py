"""Complex numbers, as pairs of reals."""

import numpy as np
import pytest

import canela
from tests.arrays.agreement import COMPLEX, arrays, assert_agrees, sample

NAMES = """negative conjugate square reciprocal absolute sign rint sqrt exp exp2 expm1
log log2 log10 log1p sin cos tan sinh cosh tanh isnan isfinite
arcsin arccos arctan arcsinh arccosh arctanh"""
UNARY = [getattr(np, name) for name in NAMES.split()]


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_functions_are_close_in_norm(dtype):
    assert_agrees(lambda z: [f(z) for f in UNARY], arrays(37, dtype=dtype), ulps=8)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_arithmetic_is_within_four_ulp_of_the_norm(dtype):
    def function(z, w):
        return z + w, z * w, z / w, 2 / z, z * 1j, z**2, z**-3, z < w, z == w, np.maximum(z, w)

    assert_agrees(function, arrays(37, 37, dtype=dtype), ulps=4)
    assert_agrees(lambda z, w: (z**w, z**0.3), arrays(37, 37, dtype=dtype), ulps=64)


def test_branch_cuts_and_extremes():
    z = np.array(
        [complex(-4, 0.0), complex(-4, -0.0), 0, 1e308 + 1e308j, 1e-320j, np.inf, 1 + 1e-9j]
    )
    with np.errstate(all="ignore"):
        wanted = np.sqrt(z), np.log(z), np.exp(z.real + 0j), z / z[::-1]
    found = canela.jit(lambda z: (np.sqrt(z), np.log(z), np.exp(z.real + 0j), z / z[::-1]))(z)
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got.view(float), want.view(float), 1e-15)


def test_real_and_imag_are_views():
    def function(z):
        z.real[1:] *= 2
        z.imag = z.real[::-1]
        w = z + 1
        w.imag += 1
        return z.imag, z[::2].real, w, w.real

    assert_agrees(function, arrays(7, dtype=complex), lambda: [sample((3, 4), "c8").T])


def test_scalars_reductions_and_indexing():
    def function(z, s):
        z[z.real > 0] *= s
        return z[1], z[[0, 2]], np.add.reduce(z), np.multiply.reduce(z), s * s, abs(s), z.real + s

    builders = [lambda s=s: [sample(7, complex), s] for s in (2j, 1 - 1j, np.complex64(3j))]
    assert_agrees(function, *builders, ulps=16)
