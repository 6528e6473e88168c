"""Results lie in memory as NumPy's do, which decides whether a later reshape is a view."""

from itertools import permutations

import numpy as np
import pytest

from tests.arrays.agreement import assert_agrees, sample

SHAPE = (3, 3, 3, 3)


def layouts():
    """Each order of the axes, with each axis in turn broadcast, or none."""
    for number, order in enumerate(permutations(range(len(SHAPE)))):
        for repeated in (number % len(SHAPE), number // 6, None):
            yield order, repeated


def results(x):
    octets = (x > 0).view(np.uint8)
    return (
        *(x.sum(0), x.max(2, keepdims=True), x.var(1), x.cumsum(1), np.add.reduceat(x, [0, 1], 1)),
        *(np.sort(x, 1), np.nancumsum(x, 2), np.concatenate([x, x], 1), np.stack([x, x], -1)),
        *(np.cross(x, x[::-1], axis=0), np.isclose(x.copy("F"), x), np.iscomplex(x)),
        *(np.packbits(octets, 1), np.unpackbits(octets, 2), np.dot(2.0, x), np.dot(2.0, x[0, 0])),
    )


@pytest.mark.parametrize(
    ("order", "repeated"),
    [
        pytest.param(*case, marks=[pytest.mark.full] if number % 10 else [])
        for number, case in enumerate(dict.fromkeys(layouts()))
    ],
)
def test_results_of_transposed_and_broadcast_arrays_have_numpys_order(order, repeated):
    stored = sample([1 if axis == repeated else size for axis, size in enumerate(SHAPE)])
    x = np.broadcast_to(stored, SHAPE).transpose(order)
    assert_agrees(results, lambda: [x], ulps=16, in_norm=True)
