"""Any ufunc runs inside kernels, by its own inner loop, and so gives the library's own bits."""

import numpy as np
import pytest
from scipy import special

import canela
from canela.arrays.calls.slopes import SLOPES
from tests.arrays.agreement import arrays, assert_agrees, sample


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.float16])
def test_every_length_and_type_has_the_librarys_bits(dtype):
    builders = [arrays(n, dtype=dtype) for n in (37, 3, 16, 1, 0)]
    assert_agrees(lambda x: special.gammaln(abs(x) + 1) * 2, *builders)


def test_it_fuses_with_its_neighbours_and_runs_on_threads():
    def function(x):
        return special.digamma(x * x + 1) - x

    compiled = assert_agrees(function, arrays((300, 401)))
    assert len(compiled.compile(sample((300, 401))).launches) == 1


def test_several_results_share_one_call():
    compiled = assert_agrees(special.airy, arrays(64, dtype=np.complex128))
    calls = compiled.compile(sample(64, np.complex128)).source.count("call void @ufunc_airy")
    assert 1 <= calls <= 2


def test_options_broadcasting_and_reductions():
    def function(x, y):
        special.jv(np.arange(5), x, out=y)
        return special.eval_legendre(3, x.T), special.erfinv(x[x**2 < 1]), special.i0(x).max(0)

    assert_agrees(function, arrays((7, 5), (7, 5)))


def test_scalars_in_a_loop():
    def function(x):
        total = 0.0
        for i in range(len(x)):
            total = special.betaln(abs(x[i]) + 1, abs(total) + 1)
        return total, special.gamma(np.arange(1.0, 4.0))

    assert_agrees(function, arrays(300))


def test_scipys_error_state_is_honoured():
    compiled, x = canela.jit(lambda x: special.gamma(x) + 1), np.array([1.0, 0.0, -1.0])
    compiled(x)
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        compiled(x)


def test_an_export_names_the_ufunc(tmp_path):
    with pytest.raises(canela.UnsupportedError, match="gammaln"):
        canela.export(lambda x: special.gammaln(x), [np.ones(3)], tmp_path / "f.so")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.full] * (x != "betaln")) for x in SLOPES]
)
def test_a_slope_agrees_with_differences(name):
    ufunc, step = getattr(special, name), 1e-6

    def function(x):
        return ufunc(*(x, 2 * x)[: ufunc.nin])

    x = np.array([0.2, 0.45, 0.9, -0.3, -2.4, 3.5])
    x = x[np.isfinite(function(x))]
    want = (function(x + step) - function(x - step)) / (2 * step)
    np.testing.assert_allclose(canela.grad(lambda x: function(x).sum())(x), want, rtol=1e-6)


def test_the_methods_of_another_librarys_ufunc():
    def function(x):
        x = abs(x)
        return special.agm.reduce(x, 1), special.agm.accumulate(x), special.agm.outer(x[0], x[1])

    assert_agrees(function, arrays((3, 4)))
