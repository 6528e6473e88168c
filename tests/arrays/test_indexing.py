"""Reading and assigning through subscripts."""

import numpy as np
import pytest

import canela
from canela.arrays.boundary.trace import Trace
from canela.graph.nodes import Nonzero
from tests.arrays.agreement import arrays, assert_agrees, sample

S = np.s_
KEYS = [
    S[1], S[-1, ::-2], S[..., None, 1:99], S[1, 2, 3], S[1, 2, 3, ...], S[()], S[5:1], S[[0, -1]],
    S[:, [1, 1, 3]], S[[0, 2], :, [1, 4]], S[:, [[0], [2]], [1, 4]], S[0, :, [1, 2]],
    S[:, 0, [1, 2]], S[[0, 1], None, [1, 2]], S[:, [True, False, True, False]], S[True],
    S[:, False], S[[]], S[np.array(1)], S[np.eye(3, 4, dtype=bool), 1:],
    S[:, np.zeros(0, bool)], S[np.zeros((3, 0), bool)],
]  # fmt: skip
BAD_KEYS = [
    S[3], S[:, -5], S[0, 0, 0, 0], S[..., ...], S[1.0], S[[0.5]], S[[3]], S[[True]],
    S[[0, 1], [0, 1, 2]], S[::0], S[:1.5],
]  # fmt: skip


def test_reading():
    assert_agrees(
        lambda x: [x[key] for key in KEYS], arrays((3, 4, 5)), lambda: [sample((5, 4, 3)).T]
    )


def test_assigning():
    def function(x, y):
        copies = [x.copy("K") for _ in KEYS]
        for target, key in zip(copies, KEYS, strict=True):
            target[key] = y[key]
            target[key] += 1
        return copies

    assert_agrees(function, arrays((3, 4, 5), (3, 4, 5)))


@pytest.mark.parametrize("key", BAD_KEYS, ids=str)
def test_a_bad_subscript_raises_what_numpy_raises(key):
    assert_agrees(lambda x: x[key], arrays((3, 4, 5)))


def test_an_index_read_from_data_gives_a_view():
    def function(x, i):
        row = x[i[0]]
        row += 1
        x[i[1], 2] = 7
        return row, x[i[0], i[1]], x[i[1] : i[0] + 2, 1]

    indices = ([1, 0], [-1, -3], [2, 3], [4, 0], [0, 9])
    assert_agrees(function, *(lambda i=i: [sample((4, 5)), np.array(i)] for i in indices))


def update_by_mask(x, y):
    x[x < 0] = 0
    x[y > 1] *= 2
    positive = x > 0
    y[positive] = np.sqrt(x[positive]) + y[positive]
    x[y[:, 0] > 0] = y[0]


def test_updates_by_mask_agree_and_compact_nothing():
    assert_agrees(update_by_mask, arrays((6, 7), (6, 7)))
    with Trace() as trace:
        update_by_mask(trace.lift("x", sample((6, 7))), trace.lift("y", sample((6, 7))))
        graph = trace.finish([]).graph
    assert not any(isinstance(node.op, Nonzero) for node in graph.nodes)


def test_a_selection_keeps_the_values_that_it_had():
    def function(x):
        chosen = x[x > 0]
        x[...] = -1
        chosen += 1
        return chosen, len(chosen), chosen[1:], chosen.size * 0.5

    assert_agrees(function, arrays((6, 7)), lambda: [-np.ones((6, 7))])


def test_a_selection_is_summed_in_place():
    def function(x):
        return np.add.reduce(x[x > 0] * 2), np.logical_or.reduce(x[x > 99] > 0)

    assert_agrees(function, arrays((6, 7), dtype=np.int8))


def test_a_selection_of_one_element_broadcasts():
    def function(x, y):
        return x[x > 0] + y, x[x > 0] * y[y > 0]

    masks = ([1, 2, 3], [-1, 2, -3], [1, 2, -3])
    assert_agrees(function, *(lambda m=m: [np.array(m), np.array([4, -5, 6])] for m in masks))


def test_a_mask_takes_as_many_values_as_it_selects():
    def function(x, values):
        x[x > 0] = values

    assert_agrees(
        function, *(lambda n=n: [np.array([1.0, -1, 2, 3]), sample(n)] for n in (3, 2, 1))
    )


def test_flat():
    def function(x):
        x.flat[::5] = 1
        x.T.flat[[1, 2, 3]] = [7, 8]
        return x.flat[3], x.T.flat[2:7]

    assert_agrees(function, arrays((4, 4)))


def test_data_may_index_a_list_of_numbers_and_no_other():
    assert canela.jit(lambda i: [1, 2, 3][i[0]])(np.array([1])) == 2
    with pytest.raises(canela.TracingError, match="lists of numbers"):
        canela.jit(lambda i: ["a", "b"][i[0]])(np.array([1]))


def test_a_mask_over_an_empty_array():
    builders = (arrays((0, size)) for size in (3, 4, 7))
    assert_agrees(lambda x: (x[x > 0].all(), (y := x[x > 1])[y > 2], y.sum()), *builders)


def test_one_element_of_column_sums_is_broadcast():
    def function(x):
        columns = x.prod(0)
        return columns == (columns > 0).sum(dtype=np.int8)

    assert_agrees(function, lambda: [sample((301, 515), np.uint64)])


def test_a_size_from_data_that_cancels_in_one_call_is_checked_in_the_others():
    def build(columns):
        return lambda: [np.arange(-2.0 * columns - 1, 3 * columns - 1).reshape(5, columns)]

    assert_agrees(lambda x: x[x[:, 0] < 0].reshape(-1, 2), *map(build, (6, 8, 7, 10)))


def test_a_gather_through_transposed_indices_is_given_its_symbolic_strides():
    def sort_columns(a):
        return np.take_along_axis(a, np.argsort(a, 0), 0)

    shapes = (6, 7), (9, 11), (70, 90)
    assert_agrees(sort_columns, *(lambda s=s: [sample(s)[1:-1, 1:-1]] for s in shapes))
