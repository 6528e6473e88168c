import numpy as np
import pytest

from canela.errors import Location
from canela.graph import ops
from canela.graph.builder import current
from canela.pipeline import compile_graph
from canela.types import sizes
from tests.graphs import agree, build, sample


def shifted(x, *starts):
    shape = tuple(size - 2 for size in x.shape)
    return ops.view(x, shape, ops.slice_index(shape, starts, (1, 1)))


def heat(steps):
    def run(argument):
        u = argument
        for _ in range(steps):
            inner = (
                shifted(u, 0, 1) + shifted(u, 2, 1) + shifted(u, 1, 0) + shifted(u, 1, 2)
            ) * 0.25
            u = ops.update(u, inner, ops.slice_index(inner.shape, (1, 1), (1, 1)))
        ops.write(argument, u)
        return []

    return run


@pytest.mark.parametrize("shape", [(4, 5), (300, 401)])
def test_a_stencil_reads_the_old_values(shape):
    agree(heat(3), sample(*shape))


@pytest.mark.parametrize("shape", [(12, 13), (300, 401)])
def test_more_steps_need_no_more_kernels(shape):
    few, many = (compile_graph(build(heat(steps), sample(*shape))) for steps in (48, 240))
    assert len(many.kernels) <= len(few.kernels)


def test_a_line_of_source_does_not_steer_the_code():
    def eliminate(x, line):
        for k in range(1, 9):
            current().location = Location("eliminate.py", line(k))
            (column,) = sizes.axes((k,))
            above, row = (ops.view(x, (k,), (i, column)) for i in (k - 1, k))
            x = ops.update(x, row - above * ops.reduce("add", row), (k, column))
        return x

    graphs = [build(lambda x, f=f: eliminate(x, f), sample(9, 9)) for f in (abs, bool)]
    apart, alike = ([kernel.body for kernel in compile_graph(x).kernels] for x in graphs)
    assert apart == alike


def test_what_was_read_before_a_write_keeps_its_value():
    def function(x):
        before = x * 2.0
        changed = ops.update(x, ops.full((3,), 0, x.dtype), sizes.axes((3,)))
        ops.write(x, changed)
        return before + changed, x

    agree(function, sample(67))


def test_only_writes_before_an_error_land():
    def function(x, index):
        ops.write(x, x + 1.0)
        taken = ops.take(x, ops.checked_index(index, 5, 0), 0)
        ops.write(x, ops.update(x + 1.0, taken, sizes.axes(taken.shape)))
        return []

    x, index = np.zeros(5, np.float32), np.array([0, 5])
    with pytest.raises(IndexError):
        compile_graph(build(function, x, index)).entry(x, index)
    np.testing.assert_array_equal(x, 1)


def test_loops_and_branches():
    def function(x, limit):
        def body(a, b, count):
            (chosen,) = ops.cond(ops.reduce("add", a) > 0.0, lambda: [a - x], lambda: [b * 0.5])
            return b, ops.update(chosen, ops.cast(count, x.dtype), (1,)), count + 1

        return ops.while_loop(lambda a, b, count: count < limit, body, [x, x + 1.0, limit * 0])

    for limit in (0, 5):
        agree(function, sample(67), np.array(limit))
