"""Each entry's derivative against central differences of its reference."""

import numpy as np
import pytest

from canela.catalogue import CATALOGUE
from canela.types.dtypes import BOOL, FLOAT64

DIFFERENTIABLE = {
    entry.name: prototype
    for entry in CATALOGUE.values()
    for prototype in entry.prototypes
    if prototype.result == FLOAT64
}


def call(name, *values):
    return CATALOGUE[name].reference(*np.broadcast_arrays(*values))


def partials(name, *arrays):
    return CATALOGUE[name].derivative(call, call(name, *arrays), *arrays)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivative_matches_differences(name):
    rng, step = np.random.default_rng(0), 1e-6
    types = DIFFERENTIABLE[name].arguments
    arrays = [rng.uniform(0.05, 3, 200) * rng.choice([-1, 1], 200) for _ in types]
    arrays = [x > 0 if t == BOOL else x.astype(t) for x, t in zip(arrays, types, strict=True)]
    if name == "power":
        arrays[0] = abs(arrays[0])
    for k, partial in enumerate(partials(name, *arrays)):
        if types[k] != FLOAT64:
            assert partial is None
            continue
        above, below = (
            call(name, *arrays[:k], arrays[k] + h, *arrays[k + 1 :]) for h in (step, -step)
        )
        slope = (above - below) / (2 * step)
        defined = np.isfinite(slope)
        found = np.broadcast_to(0 if partial is None else partial, slope.shape)
        assert defined.sum() > 40
        np.testing.assert_allclose(found[defined], slope[defined], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments", "wanted"),
    [
        ("maximum", (1, 1), (0.5, 0.5)),
        ("minimum", (-np.inf, -np.inf), (0.5, 0.5)),
        ("fmax", (np.nan, 1), (0, 1)),
        ("absolute", (0,), (0,)),
        ("power", (0, 0), (0, 0)),
        ("power", (0, 2), (0, 0)),
        ("hypot", (0, 0), (0, 0)),
        ("logaddexp", (-np.inf, -np.inf), (0.5, 0.5)),
        ("logaddexp", (-np.inf, 0), (0, 1)),
    ],
)
def test_derivative_at_a_corner(name, arguments, wanted):
    assert tuple(partials(name, *np.array(arguments, np.float64))) == wanted
