"""Programs from public bug reports against other compilers, with NumPy as the oracle."""

import pytest

import canela
from tests.arrays.edge_cases import CASES, check


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    assert check(canela.jit, name) is None
