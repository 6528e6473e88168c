"""Reshapes that split and merge axes whose sizes are symbolic."""

import numpy as np
import pytest

from canela.ir import loops, scalar
from canela.types import sizes
from tests.arrays.agreement import arrays, assert_agrees


def reversed_then_merged(x):
    rows, parts, columns = x.shape
    return x.reshape(rows, 3, parts // 3, columns)[..., ::-1].reshape(rows, -1)


def swapped_then_merged(x):
    return x[2:].reshape(len(x) - 2, x.shape[1] // 3, -1).swapaxes(0, 2).reshape(x[2:].shape)


@pytest.mark.parametrize("function", [reversed_then_merged, swapped_then_merged])
def test_a_symbolic_size_of_one_does_not_make_a_copy_a_view(function):
    assert_agrees(function, *map(arrays, [(4, 6, 7), (5, 9, 2), (12, 3, 5), (3, 6, 4), (7, 6, 5)]))


def test_a_symbolic_size_of_zero_may_divide_an_offset():
    def function(x):
        return x[2:].reshape(4, (len(x) - 2) // 4)[:, ::-1].reshape(len(x) - 2)[1:]

    assert_agrees(function, *map(arrays, [(6,), (14,), (2,), (10,)]))


def by_groups(x):
    groups = x.reshape(len(x), 4, -1)
    return (groups - groups.max(-1, keepdims=True)).reshape(x.shape) * x[0, :, :1]


def by_heads(x):
    heads = x.reshape(*x.shape[:-1], 4, -1)
    return x + (heads - heads.max(-1, keepdims=True)).reshape(x.shape)


@pytest.mark.parametrize("function", [by_groups, by_heads])
def test_merged_axes_are_read_with_plain_strides(function):
    jitted = assert_agrees(function, *map(arrays, [(2, 8, 12), (3, 20, 16), (5, 12, 4)]))
    vectors = [
        loop
        for kernel in jitted.compile(np.ones((3, 20, 16))).kernels
        for loop in loops.walk(kernel.body)
        if isinstance(loop, loops.Vector)
    ]
    strides = [
        sizes.coefficient(part.attribute[1], loop.counter)
        for loop in vectors
        for statement in loops.walk(loop.body)
        for part in scalar.postorder(loops.expressions(statement))
        if part.op == "load"
    ]
    assert 1 in strides
    assert None not in strides


def test_groups_may_cut_across_an_axis():
    shapes = [(2, 8, 12), (3, 20, 16), (3, 6, 10), (2, 5, 8), (2, 5, 7), (4, 12, 3)]
    assert_agrees(by_groups, *map(arrays, shapes))


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_values_that_repeat_to_fit_may_turn_out_to_be_none(dtype):
    def function(x, y):
        z = x.copy()
        x.flat[1::2] = y[3:]
        np.put(z, [2, 0, 2], y[y.real > 99])
        return z, np.resize(y[3:], (2, 7)), np.resize(y[np.arange(len(y)) > 3], 5)

    assert_agrees(function, *(arrays((3, 4), (n,), dtype=dtype) for n in (6, 8, 3, 4, 2, 30)))
