from collections import namedtuple

import numpy as np
import pytest

import canela

X = np.array([0.5, -1.0, 2.0])
Layer = namedtuple("Layer", "weight bias")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-15, strict=True)


def test_gradients_have_the_containers_and_types_of_their_arguments():
    def loss(parameters, x, scale, *, shift):
        layer = parameters["layers"][0]
        return ((layer.weight * x + layer.bias + shift) * scale).sum()

    parameters = {"layers": [Layer(X.astype(np.float32), np.float32(1))], "unused": X, "no": None}
    value, (found, by_scale) = canela.value_and_grad(loss, (0, -1))(parameters, X, 2.0, shift=1)
    assert value == 2 * (X @ X + 6)
    assert_close(found["layers"][0].weight, 2 * X.astype(np.float32))
    assert_close(found["layers"][0].bias, np.float32(6))
    assert_close(found["unused"], np.zeros(3))
    assert found["no"] is None and by_scale == X @ X + 6


def test_aux_comes_back_beside_the_gradient():
    def loss(x):
        return (x * x).sum(), {"largest": x.argmax(), "name": "loss", "twice": 2 * x}

    gradient, aux = canela.grad(loss, has_aux=True)(X)
    (value, again), _ = canela.value_and_grad(loss, has_aux=True)(X)
    assert_close(gradient, 2 * X)
    assert_close(again["twice"], 2 * X)
    assert (value, aux["largest"], aux["name"]) == (X @ X, 2, "loss")


def test_gradients_pass_through_assignment_and_leave_the_arguments_alone():
    def loss(x, scratch):
        x[0] = 7
        x[1:] *= x[1:]
        scratch[::-1] += x
        return (scratch * np.arange(1, 4)).sum()

    x, scratch = X.copy(), np.zeros(3)
    assert_close(canela.grad(loss)(x, scratch), np.array([0, 4 * X[1], 2 * X[2]]))
    assert (x == X).all() and not scratch.any()


def test_gradients_nest_and_tell_an_argument_from_a_closure():
    assert canela.grad(canela.grad(canela.grad(lambda x: x * x * x * x)))(2.0) == 48
    assert canela.grad(lambda x: x * canela.grad(lambda y: x * y * y)(x))(3.0) == 54


def test_a_jitted_step_follows_changing_sizes_and_outside_arrays():
    weight = np.array([2.0])

    @canela.jit
    def step(x):
        return x - 0.25 * canela.grad(lambda y: (weight * (y[1:] - y[:-1]) ** 2).sum())(x)

    for count in (4, 5, 9):
        x, weight[0] = np.arange(count) ** 2.0, count
        slopes = 2 * count * np.diff(x)
        assert_close(step(x), x - 0.25 * (np.r_[0, slopes] - np.r_[slopes, 0]))
    assert step.compilations == 2


def test_a_mask_selects_what_gets_a_gradient():
    assert_close(canela.grad(lambda x: (x[x > 0] ** 2).sum())(X), np.array([1.0, 0, 4]))


def test_a_branch_that_is_not_taken_leaks_no_nan():
    def branching(x):
        return canela.cond(x > 0, lambda: np.sqrt(x), lambda: -x)

    assert [canela.grad(branching)(np.float64(x)) for x in (4, -1)] == [0.25, -1]


def test_half_types_get_half_gradients():
    x = X.astype(np.float16)
    assert_close(canela.grad(lambda x: (x * x).sum())(x), 2 * x)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_pullback_is_tied_to_the_values_of_its_own_call(count):
    x, weight = np.arange(count) + 1.0, np.full(count, 3.0)
    value, pullback, aux = canela.vjp(
        lambda x, y: ({"a": weight * x * x, "b": x[1:] * y}, x.size), x, 2.0, has_aux=True
    )
    original = x.copy()
    x[:], weight[:] = 0, 0
    by_x, by_y = pullback({"b": np.ones(count - 1), "a": np.ones(count)})
    assert_close(value["a"], 3 * original**2)
    assert_close(by_x, 6 * original + 2 * (original > 1))
    assert (by_y, aux) == (original[1:].sum(), count)


def test_one_function_has_pullbacks_at_many_sizes():
    def tail(x):
        return x[1:] * x[1:]

    pullbacks = {n: canela.vjp(tail, np.arange(float(n)))[1] for n in (3, 4, 6)}
    for n, pullback in pullbacks.items():
        assert_close(pullback(np.ones(n - 1))[0], 2.0 * np.arange(n))


@pytest.mark.parametrize("wrap", [lambda f: f, canela.jit])
def test_a_cotangent_must_be_like_the_value(wrap):
    pulled = wrap(lambda x, cotangent: canela.vjp(np.negative, x)[1](cotangent))
    assert_close(pulled(X, X)[0], -X)
    with pytest.raises(ValueError, match=r"shape \(2,\) does not fit a value of shape \(3,\)"):
        pulled(X, X[:2])
    with pytest.raises(TypeError, match="same containers"):
        wrap(lambda x: canela.vjp(lambda y: (y, y), x)[1](x))(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: canela.grad(np.sum)(np.arange(3)), TypeError, "argument 0.*integer type int64"),
        (lambda: canela.grad(np.negative)(2), TypeError, "argument 0.*integer"),
        (lambda: canela.grad(np.negative)(X), TypeError, r"scalar result.*shape \(3,\)"),
        (lambda: canela.grad(lambda x: (x, x))(1.0), TypeError, "scalar result.*has_aux"),
        (lambda: canela.grad(np.argmax)(X), TypeError, "float result, not int64"),
        (lambda: canela.grad(np.sum, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: canela.grad(np.sum, 1)(X), TypeError, "1 arguments are positional"),
        (lambda: canela.grad(X), TypeError, "only a function"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
