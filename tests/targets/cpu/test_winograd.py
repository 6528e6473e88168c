"""An outlier reaches only the results whose window holds it."""

from functools import cache

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from canela.graph import ops
from canela.pipeline import compile_graph
from tests.graphs import build, sample

IMAGE, FILTERS = (2, 13, 11, 35), 37
FORMS = {
    "tiles of 4": (np.float32, True, False),
    "tiles of 4, symbolic": (np.float32, True, True),
    "tiles of 2": (np.float32, False, False),
    "float64": (np.float64, False, False),
}
PLACES = {
    "one": np.s_[0, 6, 5, 34],
    "a corner": np.s_[1, 12, 10, 0],
    "a pixel": np.s_[0, 2, 1],
    "the middle of a tile": np.s_[0, 5:7, 5:7],
    "a row": np.s_[1, 7, :, 3],
    "a coast": np.s_[0, :, 6:],
    "a lattice": np.s_[1, ::4, ::4],
}


def weights(dtype):
    return sample(3, 3, IMAGE[-1], FILTERS, dtype=dtype)


def compiled(w, owned, symbolic=False):
    def convolve(x, given):
        return ops.convolve(x, ops.constant(w) if owned else given, [1, 1], [(1, 1)] * 2, [1, 1])

    graph = build(convolve, np.zeros(IMAGE, w.dtype), w, symbolic=symbolic)
    entry = compile_graph(graph, "cpu").entry
    return lambda x, given=w: entry(x, given)[0]


@cache
def program(form):
    dtype, owned, symbolic = FORMS[form]
    return compiled(weights(dtype), owned, symbolic)


def image(dtype, zeros=0.0):
    values, kept = np.random.default_rng(0).random((2, *IMAGE))
    return np.where(kept >= zeros, values, 0).astype(dtype)


def check(found, x, w):
    """The error is small beside the terms of that very sum."""
    padded = np.pad(x.astype(np.longdouble), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    with np.errstate(all="ignore"):
        exact, scale = (np.einsum("nhwcij,ijck->nhwk", f(windows), f(w)) for f in (np.array, abs))
        finite = np.isfinite(exact.astype(x.dtype))
        np.testing.assert_array_equal(found[~finite], exact.astype(x.dtype)[~finite])
    assert (abs(found[finite] - exact[finite]) <= 30 * np.finfo(x.dtype).eps * scale[finite]).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("outlier", [600, -9999, 1e6, 9.97e35, np.inf, -np.inf, np.nan])
def test_outliers_stay_in_their_windows(form, outlier):
    dtype = FORMS[form][0]
    for number, place in enumerate(PLACES.values()):
        x = image(dtype, zeros=number % 2 * 0.7)
        x[place] = outlier
        check(program(form)(x), x, weights(dtype))


@pytest.mark.parametrize("form", FORMS)
def test_an_outlier_among_sparse_inputs(form):
    x = image(FORMS[form][0])
    x[:, 5:7, 5:7], x[:, 3, 3, 0] = 0, 1e9
    check(program(form)(x), x, weights(x.dtype))


@pytest.mark.parametrize("owned", [False, True])
@pytest.mark.parametrize(("inputs", "taps"), [(3e38, 1e-6), (1e-6, 5e37), (1e19, 3e17)])
def test_the_transforms_do_not_overflow_where_the_sum_is_finite(owned, inputs, taps):
    x, w = image(np.float32) * np.float32(inputs), weights(np.float32) * np.float32(taps)
    check(compiled(w, True)(x) if owned else program("tiles of 2")(x, w), x, w)


@pytest.mark.parametrize("owned", [False, True])
def test_weights_that_are_not_finite(owned):
    x, w = image(np.float32), weights(np.float32)
    w[0, 1, 2, 3], w[1, 1, 0, 5] = np.inf, np.nan
    check(compiled(w, True)(x) if owned else program("tiles of 2")(x, w), x, w)


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_ordinary_tiles_keep_the_fast_method(zeros):
    """Only by that method does an input change the rounding of results beyond its windows."""
    x, run = image(np.float32, zeros), program("tiles of 4")
    before = run(x)
    x[0, 4, 4] += 1
    assert (run(x) != before)[0, 6:8, 6:8].any()
    x[0, 4, 4] = 1e4
    direct = run(x)
    x[0, 4, 4] = np.nan
    np.testing.assert_array_equal(run(x)[0, 6:8, 6:8], direct[0, 6:8, 6:8])
