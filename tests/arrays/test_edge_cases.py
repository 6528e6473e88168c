"""Programs from public bug reports against other compilers, with NumPy as the oracle."""

import pytest

import canela
from tests.arrays.edge_cases import CASES, check

REFUSED = "branch_on_data"


@pytest.mark.parametrize("name", [name for name in CASES if name != REFUSED])
def test_agrees_with_numpy(name):
    assert check(canela.jit, name) is None


def test_branch_on_data_is_refused_with_the_cure():
    function, build = CASES[REFUSED]
    with pytest.raises(canela.TracingError, match=r"(?s)edge_cases.py:\d+.*np.where.*canela.cond"):
        canela.jit(function)(*build())
