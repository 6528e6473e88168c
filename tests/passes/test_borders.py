import numpy as np
import pytest

import canela
from tests.graphs import sample

SHAPES = [(40, 150), (41, 131), (3, 2), (300, 701)]
"""The second makes the sizes symbolic, so the third is smaller than that kernel's borders."""


def check(function, shapes=SHAPES):
    compiled = canela.jit(function)
    for shape in shapes:
        ours, theirs = sample(*shape), sample(*shape)
        np.testing.assert_array_equal(compiled(ours), function(theirs), strict=True)
        np.testing.assert_array_equal(ours, theirs)
    return canela.jit(function).compile(sample(*shapes[0])).kernels


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_a_stencil_on_a_padded_array_is_one_kernel(mode):
    def stencil(x):
        padded = np.pad(x, ((1, 1), (2, 1)), mode)
        return padded[2:, 3:] - padded[:-2, :-3] * padded[1:-1, 1:-2]

    assert len(check(stencil)) == 1


def test_rolls_within_rolls_are_one_kernel():
    def neighbours(x):
        return sum(np.roll(np.roll(x, i, 0), j, 1) for i in (-1, 0, 1) for j in (-2, 0, 1))

    assert len(check(neighbours)) == 1


@pytest.mark.parametrize("shape", [(100_003,), (50, 90, 3)])
def test_borders_along_a_whole_vector_and_before_a_short_axis(shape):
    axis = len(shape) // 2
    assert len(check(lambda x: np.roll(x, 3, axis) - np.roll(x, -1, axis), [shape])) == 1


def test_a_loop_of_rolls_that_writes_in_place():
    def drift(x):
        for _ in range(12):
            x[...] = np.roll(x, 1, 1) + 1
        y = x
        for _ in range(40):
            y = np.roll(y, -1, 0) * 0.5
        return y

    check(drift)
