"""Many short rows keep a fixed size, though that size has changed."""

import pytest
from numpy.testing import assert_array_equal

import canela
from tests.graphs import sample


@pytest.mark.parametrize(
    ("function", "leading"), [(lambda w, x: (x * w).max(1), 1), (lambda x: (x * x).max(1), 0)]
)
def test_only_the_rows_stay_symbolic(function, leading):
    jitted = canela.jit(function)

    def compilations_after(rows, width):
        arguments = *[sample(width)] * leading, sample(rows, width)
        assert_array_equal(jitted(*arguments), function(*arguments))
        return jitted.compilations

    shapes = [(10, 20), (11, 30), (5000, 3), (6000, 3), (100, 4), (5000, 17), (5000, 4)]
    assert [compilations_after(*shape) for shape in shapes] == [1, 2, 3, 3, 3, 3, 4]
    assert jitted.compile(*[sample(3)] * leading, sample(5000, 3)).plan.parameters[-1].shape[1] == 3
