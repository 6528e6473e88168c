"""Batches of Fourier transforms, against NumPy's in float64."""

from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import canela
from canela.graph.interpreter import interpret
from canela.graph.library import fourier
from canela.graph.nodes import Fourier
from canela.hardware.machine import runnable
from canela.targets.cpu import target as cpu
from canela.targets.cpu.runtime import library
from tests.graphs import build, sample


def assert_near(got, want, dtype):
    assert got.shape == want.shape
    assert_allclose(got, want, rtol=0, atol=8 * np.finfo(dtype).eps * np.abs(want).max())


def draw(random):
    """Lengths of every kind: powers of two, with each odd radix, and with a large prime."""
    length = random.choice([16, 18, 26, 34, 64, 77, 100, 135, 210, 256, 334, 512, 1000, 4096])
    name = random.choice(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
    shape = list(random.choice([(2,), (5,), (16,), (37,), (300,), (3, 7)]))
    shape.insert(
        axis := random.choice([0, len(shape), len(shape)]), length + random.choice([0, 0, 3])
    )
    return getattr(np.fft, name), length, axis, shape


@pytest.mark.parametrize(
    "seed", [pytest.param(k, marks=[pytest.mark.full] * (k > 11)) for k in range(120)]
)
def test_random_transforms_agree_with_numpy(monkeypatch, seed):
    random = Random(seed)
    transform, length, axis, shape = draw(random)
    dtype, backend = random.choice([np.float32, np.float64]), cpu.Cpu(random.choice(runnable()))
    monkeypatch.setattr(cpu, "select", lambda *_: backend)
    print(transform.__name__, length, axis, shape, dtype, backend.machine.name)
    x = sample(*shape, dtype=dtype)
    if transform not in (np.fft.rfft, np.fft.ihfft):
        x = x + 1j * sample(*shape, dtype=dtype, seed=1)
    jitted = canela.jit(lambda x: transform(x, length, axis))
    want = transform(x.astype(np.result_type(x, np.float64)), length, axis)
    for threads in (1, 3, None):
        library.set_threads(threads)
        assert_near(jitted(x), want, dtype)


def test_a_row_has_the_same_bits_among_any_number_of_others():
    jitted, x = canela.jit(lambda x: np.fft.rfft(x)), sample(50, 96)
    whole = jitted(x)
    for rows in (2, 17, 32):
        assert_array_equal(jitted(x[:rows]), whole[:rows])


def test_a_spectrogram_is_one_kernel():
    def power(signal, window):
        frames = np.lib.stride_tricks.sliding_window_view(signal, 128, axis=-1)[:, ::32]
        spectra = np.fft.rfft(frames * window)
        return spectra.real**2 + spectra.imag**2

    jitted, signal, window = canela.jit(power), sample(3, 4000), sample(128)
    assert_near(jitted(signal, window), power(signal.astype(float), window), np.float32)
    assert len(jitted.compile(signal, window).kernels) == 1


@pytest.mark.parametrize("real", [None, "operand", "result"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_node_its_expansion_and_its_adjoint_are_one_matrix(real, sign):
    primitive = Fourier(36, sign, real)
    before, after = (np.eye(width) for width in primitive.widths)

    def matrix(function, basis):
        return interpret(build(lambda x: function(primitive, x), basis), [basis])[0]

    whole = matrix(fourier.applied, before)
    assert_allclose(matrix(fourier.spelled_out, before), whole, atol=1e-13)
    assert_allclose(matrix(fourier.adjoint, after), whole.T, atol=1e-13)


def test_the_gradient_of_a_spectrum_s_energy_is_parseval_s():
    def energy(x):
        z = np.fft.fft(np.fft.irfft(np.fft.rfft(x)))
        return (z.real**2 + z.imag**2).sum()

    x = sample(4, 48, dtype=np.float64)
    assert_allclose(canela.grad(energy)(x), 2 * 48 * x, atol=1e-11)
