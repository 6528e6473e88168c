"""The steps that short axes never reach: several panels, split lengths and prime lengths."""

import numpy as np
import pytest

from tests.arrays.agreement import arrays, assert_agrees


@pytest.mark.parametrize(
    "length",
    [
        *(64, 74, 105),
        *(pytest.param(n, marks=pytest.mark.full) for n in (33, 34, 96, 143, 257, 343, 1028, 6000)),
    ],
)
def test_fourier_transforms(length):
    def function(x):
        z = x + 1j * x[::-1]
        return np.fft.rfft(x), np.fft.ifft(z), np.fft.irfft(z, length)

    assert_agrees(function, arrays((2, length)), ulps=16, in_norm=True)


def test_a_transform_of_prime_length_and_those_of_hermitian_rows():
    def function(x):
        return np.fft.fft(x), np.fft.ihfft(x[:, :36]), np.fft.hfft(x + 1j * x[::-1], 36)

    assert_agrees(function, arrays((2, 257)), ulps=16, in_norm=True)


@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.full)])
def test_a_system_of_several_panels(dtype):
    def function(a, b):
        return np.linalg.solve(a, b), np.linalg.slogdet(a)

    # The condition number of these matrices is below 1000.
    assert_agrees(function, arrays((67, 67), (67, 2), dtype=dtype), ulps=1000, in_norm=True)


def test_a_determinant_whose_partial_products_overflow():
    matrix = np.diag([1e200, 1e200, 1e-200, -1e-200])
    assert_agrees(np.linalg.det, lambda: [matrix], ulps=1000)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_singular_values_at_any_scale(scale):
    (matrix,) = arrays((21, 30))()
    assert_agrees(
        lambda a: np.linalg.svdvals(a) / scale, lambda: [matrix * scale], ulps=64, in_norm=True
    )
