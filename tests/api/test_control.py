"""`canela.cond` and `canela.while_loop`, against Python's own `if` and `while`."""

import numpy as np
import pytest

import canela
from tests.arrays.agreement import assert_call_agrees, sample


def assert_same(function, reference, *builders):
    compiled = canela.jit(function)
    for build in builders:
        assert_call_agrees(compiled, reference, build)
        assert_call_agrees(function, reference, build)


def test_cond_runs_only_the_chosen_branch():
    def function(x, i):
        found = canela.cond(
            i[0] < len(x), lambda y: {"value": y[i] * 2}, lambda y: {"value": -y[:1]}, x
        )
        return found["value"]

    def reference(x, i):
        return x[i] * 2 if i[0] < len(x) else -x[:1]

    assert_same(function, reference, *(lambda i=i: [sample(5), np.array([i])] for i in (2, 9, -9)))


def test_a_python_number_takes_the_other_branchs_type():
    compiled = canela.jit(lambda x: canela.cond(x[0] > 0, lambda: 1, lambda: x[1]))
    results = [compiled(np.array([sign, 5], np.float32)) for sign in (1, -1)]
    assert [(type(r), r) for r in results] == [(np.float32, 1), (np.float32, 5)]


def test_while_loop_with_a_counter_and_writes_to_its_state():
    def step(state):
        i, total, y = state
        y[i] = y[i - 1] + i
        return i + 1, total + y[i], y

    def function(x):
        return canela.while_loop(lambda state: state[0] < len(x), step, (1, 0.0, x))

    def reference(x):
        state = (1, 0.0, x.copy())
        while state[0] < len(x):
            state = step(state)
        return state

    assert_same(function, reference, *(lambda n=n: [sample(n, np.float32)] for n in (5, 9, 12)))


def test_nested_control_flow():
    def step(state):
        n, count = state
        return canela.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    collatz = canela.jit(lambda x: canela.while_loop(lambda s: s[0] != 1, step, (x[0], 0))[1])
    assert [collatz(np.array([n])) for n in (1, 6, 27)] == [0, 8, 111]


@pytest.mark.parametrize("other", [lambda x: x.astype(int), lambda x: (x, x), lambda x: x[0]])
def test_branches_must_agree(other):
    with pytest.raises(TypeError, match="both branches"):
        canela.jit(lambda x: canela.cond(x[0] > 0, lambda y: y, other, x))(np.ones(3))


def test_branches_may_differ_in_size_and_change_what_is_outside_them():
    def function(x):
        count = 0

        def clear():
            nonlocal count
            count += 1
            x.fill(0)
            return x[1:]

        return canela.cond(x[0] > 0, clear, lambda: x), count

    assert_same(function, function, lambda: [np.ones(3)], lambda: [-np.ones(3)])
