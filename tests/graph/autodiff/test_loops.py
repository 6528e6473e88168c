"""Gradients through loops and branches, against PyTorch's on the same Python."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import canela
from canela.graph import ops
from canela.graph.autodiff import linearise
from canela.graph.builder import Builder, current
from canela.graph.interpreter import interpret
from canela.pipeline import compile_graph
from canela.types.dtypes import FLOAT64
from tests.graphs import build
from tests.plan import loop_programs
from tests.plan.loop_programs import CASES, at, put, real


def gradient(function):
    """Of the sum of the sines of its float results, for its float arguments."""

    def differentiated(*arguments):
        with Builder(parent=current()) as inner:
            inner.is_differentiated = True
            results = function(*(ops.parameter("x", x.shape, x.dtype) for x in arguments))
            sines = (ops.apply("sin", x) for x in results if x.dtype == FLOAT64)
            graph = inner.finish([sum(ops.reduce("add", x) for x in sines)])
        chosen = [k for k, x in enumerate(arguments) if x.dtype == FLOAT64]
        return linearise(graph, arguments, chosen)[1]([ops.constant(1.0)])

    return differentiated


def by_differences(plain, arguments):
    def total(arguments):
        results = map(np.asarray, plain(*(x.copy() for x in arguments)))
        return sum(np.sin(x).sum() for x in results if x.dtype == FLOAT64)

    for x in (x for x in arguments if x.dtype == FLOAT64):
        slopes = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            for step in (1e-6, -1e-6):
                x[index], kept = x[index] + step, x[index]
                slopes[index] += total(arguments) / (2 * step)
                x[index] = kept
        yield slopes


def clipped_filter(x, gain):
    def step(i, y):
        new = at(y, i) * gain + at(x, i + 1)
        return ops.cond(new > 0.0, lambda: [put(y, [i + 1], ops.apply("sqrt", new))], lambda: [y])

    return ops.loop(x.shape[0] - 1, step, [x * x])


def plain_clipped_filter(x, gain):
    y = x * x
    for i in range(len(x) - 1):
        if (new := y[i] * gain + x[i + 1]) > 0:
            y[i + 1] = np.sqrt(new)
    return [y]


def swapping(u):
    return ops.loop(5, lambda _, u, v: [loop_programs.smoothed(u * u, v), u], [u, u * 0.5])[:1]


def plain_swapping(u):
    u, v = u.copy(), u * 0.5
    for _ in range(5):
        v[1:-1] = (u[:-2] ** 2 + u[2:] ** 2) * 0.5
        u, v = v, u
    return [u]


_SYSTEM = real(5, 5) + 3 * np.eye(5)
PROGRAMS = {
    "lower_solve": (_SYSTEM, real(5)),
    "first_crossing": CASES[loop_programs.first_crossing][1],
    "sparse_product": CASES[loop_programs.sparse_product][0],
    "growing": (real(8),),
    "particle": (real(3), real(3, seed=1)),
    "eliminate": (_SYSTEM,),
    "clipped_filter": (real(12), np.array(0.3)),
    "swapping": (real(9) / 2,),
}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gradient_is_the_slope_of_the_plain_program(name, symbolic):
    names, arguments = vars(loop_programs) | globals(), PROGRAMS[name]
    graph = build(gradient(names[name]), *arguments, symbolic=symbolic)
    expected = list(by_differences(names[f"plain_{name}"], [x.copy() for x in arguments]))
    for found in (interpret(graph, arguments), compile_graph(graph).entry(*arguments)):
        for got, want in zip(found, expected, strict=True):
            assert_allclose(got, want, rtol=1e-6, atol=1e-7)


def pendulum(xp, loop, start, length, steps):
    def step(state):
        k, angle, speed = state
        speed = speed - 0.001 * xp.sin(angle) / length
        return k + 1, angle + 0.001 * speed, speed

    return (loop(lambda state: state[0] < steps, step, (0, start, start * 0))[1] ** 2).sum()


def python_loop(condition, body, state):
    while condition(state):
        state = body(state)
    return state


def test_ten_thousand_steps_of_a_simulation():
    start, length = real(4), np.array(0.7)
    found = canela.grad(lambda *x: pendulum(np, canela.while_loop, *x, 10_000), (0, 1))(
        start, length
    )
    tensors = [torch.tensor(x, requires_grad=True) for x in (start, length)]
    expected = torch.autograd.grad(pendulum(torch, python_loop, *tensors, 10_000), tensors)
    for got, want in zip(found, expected, strict=True):
        assert_allclose(got, want, rtol=1e-10)


def test_a_second_derivative_passes_through_a_loop():
    start = real(4)

    def ours(length):
        return pendulum(np, canela.while_loop, start, length, 50)

    def theirs(length):
        return pendulum(torch, python_loop, torch.tensor(start), length, 50)

    expected = torch.autograd.functional.hessian(theirs, torch.tensor(0.7, dtype=torch.float64))
    assert_allclose(canela.grad(canela.grad(ours))(0.7), expected, rtol=1e-10)


def test_a_long_filter_keeps_only_the_elements_that_it_reads():
    """To tape or copy the array in each pass would take 720 GB."""
    x, gain = real(300_000), np.array(0.3)
    found, _ = compile_graph(build(gradient(clipped_filter), x, gain)).entry(x, gain)
    expected, _ = by_differences(plain_clipped_filter, [x[:60].copy(), gain])
    assert_allclose(found[:20], expected[:20], rtol=1e-6, atol=1e-7)


def test_what_the_last_pass_leaves_unused_leaks_no_nan():
    def f(x):
        def step(state):
            k, _, y = state
            return k + 1, y, np.sqrt(y) - 1

        return canela.while_loop(lambda state: state[0] < 3, step, (0, x, x))[1]

    assert canela.grad(f)(np.float64(4)) == 0.25 * 0.5
