"""Where releases of NumPy differ, the installed one decides. `make test-versions` tries others."""

import inspect

import numpy as np
import pytest

import canela
from tests.arrays.agreement import assert_agrees
from tests.arrays.functions.operands import builders, function_of


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "case",
    [
        "np.cross(m[:, :2], p[:, :2])",
        "np.cross(m[:, :4], p[:, :4])",
        "np.sort(m, descending=True)",
        "np.partition(v, 2, descending=True)[2]",
        "np.partition(v, 2, kind='quick')",
        "np.positive(mask)",
        "np.round(i), np.round(i[0], 1), np.round(i[0, ...])",
        "np.count_nonzero(m), np.count_nonzero(m) * np.float32(2)",
        "np.unwrap(t, axis=1), np.unwrap(fortran)",
        "np.histogram2d(v, w, [0, 1, 2])",
        "np.take_along_axis(v, i)",
        "np.unique(i, sorted=True)",
    ],
)
def test_the_installed_numpy_decides(case):
    function, names = function_of(case)
    assert_agrees(function, *builders(names, np.float64), ulps=16, in_norm=True)


def test_an_option_that_only_numpy_knows_is_not_the_users_error():
    def flatten(x):
        return np.reshape(x, newshape=-1)

    is_known = "newshape" in inspect.signature(np.reshape).parameters
    with pytest.raises(canela.UnsupportedError if is_known else TypeError, match="shape"):
        canela.jit(flatten)(np.ones((2, 2)))
