"""The algebra of sizes, against Python's own integers."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canela.types import sizes

N = sizes.symbol("n", 2)
I = sizes.counter("i", N)  # noqa: E741
K = sizes.symbol("k", -3, 3)
POINTS = [
    {N: n, I: i, K: k} for n in (2, 3, 8) for i in {0, 1, n - 1} for k in (-3, 0, 1, 3)
]  # fmt: skip
BOTH_WAYS = {
    **{f.__name__: (f, f) for f in (operator.add, operator.sub, operator.mul)},
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
}
DIVISIONS = {f.__name__: (f, f) for f in (operator.floordiv, operator.mod)}

trees = st.recursive(
    st.sampled_from([N, I, K]) | st.integers(-4, 9),
    lambda inner: (
        st.tuples(st.sampled_from(sorted(BOTH_WAYS)), inner, inner)
        | st.tuples(st.sampled_from(sorted(DIVISIONS)), inner, st.sampled_from([2, 6, N, 2 * N]))
    ),
    max_leaves=7,
)


def compute(tree, point=None):
    """As a size or, at a point, as an int."""
    if isinstance(tree, tuple):
        name, *operands = tree
        return (BOTH_WAYS | DIVISIONS)[name][point is not None](
            *(compute(x, point) for x in operands)
        )
    if point is None or isinstance(tree, int):
        return tree
    return 2 * point[N] if tree == 2 * N else point[tree]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(trees)
def test_simplifying_keeps_the_value_and_proofs_are_sound(tree):
    size = compute(tree)
    values = [compute(tree, point) for point in POINTS]
    assert [sizes.substitute(size, point) for point in POINTS] == values
    assert not sizes.nonnegative(size - min(values) - 1)
    assert not sizes.nonnegative(max(values) - 1 - size)


def test_equal_sizes_are_one_object():
    assert (N + 1) * (N - 1) is N * N - 1
    assert (K * N + I) // N is K
    assert (K * N + I) % N is I


def test_unflatten_is_the_inverse_of_the_offset():
    shape = (3, 4, 5)
    points = itertools.product(*map(range, shape))
    assert [sizes.unflatten(k, shape) for k in range(60)] == list(points)


def test_a_symbolic_size_has_no_truth_value():
    with pytest.raises(TypeError, match="not known"):
        bool(N - 3)


def test_a_difference_is_not_estimated_to_be_empty():
    n, k = sizes.symbol("n", 2), sizes.symbol("k", 2)
    differences = n - k, n - k + 1, n - 1000, (n - k) * n, sizes.maximum(n - 2 * k, 0)
    assert min(map(sizes.estimate, differences)) > 100
    assert 1 <= sizes.estimate(n % 16) < 16
