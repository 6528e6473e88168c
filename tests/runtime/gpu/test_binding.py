import numpy as np
import pytest

from canela.plan.steps import Plan
from canela.runtime.gpu.binding import Binder
from canela.types.sizes import symbol
from tests.runtime.gpu.doubles import parameter

n, step = symbol("n", 2, 100), symbol("step", None)


def bind(parameters, *arguments, guards=()):
    bound = Binder(Plan(tuple(parameters), guards, (), (), ())).bind(arguments)
    return bound and bound[1].values


def ones(*shape):
    return np.ones(shape, np.int64)


def test_sizes_and_strides_set_their_symbols():
    parameters = parameter((2 * n,)), parameter((n,), (step,))
    assert bind(parameters, ones(8), ones(12)[::-3]) == {n: 4, step: -3}


@pytest.mark.parametrize(
    "arguments",
    [
        (ones(4),),
        (ones(4), ones(5)),
        (ones(4), ones(4, 1)),
        (ones(4), ones(8)[::2]),
        (ones(4), np.ones(4)),
        (ones(4), np.ones(4, ">i8")),
        (ones(4), [1, 1, 1, 1]),
        (ones(4), np.ma.ones(4, np.int64)),
        (ones(4), np.zeros(4, "i8,i1")["f0"]),
        (ones(1), ones(1)),
        (ones(101), ones(101)),
        (ones(7), ones(7)),
    ],
)
def test_arguments_that_do_not_fit_are_turned_away(arguments):
    parameters, even = [parameter((n,)), parameter((n,))], -(n % 2)
    assert bind(parameters, ones(4), ones(4), guards=(even,)) == {n: 4}
    assert bind(parameters, *arguments, guards=(even,)) is None


def test_the_stride_of_an_axis_of_one_or_of_an_empty_array_is_free():
    assert bind([parameter((1, 3))], ones(4, 5)[:1, :3]) == {}
    assert bind([parameter((0, 3))], ones(4, 6)[:0, ::2]) == {}


def test_a_scalar_sets_its_symbol():
    named = [parameter((), symbol=n)]
    assert bind(named, 5) == bind(named, np.int64(5)) == bind(named, np.array(5)) == {n: 5}
    assert [bind(named, value) for value in (5.0, True, 2**63, ones(2), 1)] == [None] * 5
    assert bind([*named, parameter((n,))], 5, ones(6)) is None


def test_a_written_argument_must_be_writable_and_alone():
    parameters, x = [parameter((4,), written=True), parameter((4,)), parameter((4,))], ones(12)
    assert bind(parameters, x[:4], x[4:8], x[6:10]) == {}
    assert bind(parameters, x[:4], x[3:7], x[8:]) is None
    assert bind(parameters, x[6:10], x[:4], x[3:7]) is None
    assert bind(parameters, np.broadcast_to(ones(4), 4), x[:4], x[:4]) is None
    assert bind([parameter((), written=True)], 3) is None
