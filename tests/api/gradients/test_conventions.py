"""Gradients and Hessians at kinks, poles and singular matrices, against PyTorch and mpmath."""

from itertools import permutations

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import torch
from torch.nn import functional

import canela
from canela import image, intrinsics, linalg, nn

TIED = np.array([[0.0, 1, 1, -2], [0, 0, 0, 0], [1, -1, 3, 3], [2, 2, 2, 2]])
LOW, HIGH = np.array([0.0, -1, 1, -3]), np.array([1.0, 2, 2, 2])
ROWS = np.array([2, 0, 2, 1])


def same(name):
    return getattr(np, name), getattr(torch, name)


def of_rows(name):
    return tuple(lambda x, f=f: f(x, x[ROWS]) for f in same(name))


CASES = {
    "abs": same("abs"),
    "sign": same("sign"),
    "floor": same("floor"),
    "maximum": of_rows("maximum"),
    "minimum": of_rows("minimum"),
    "logaddexp": of_rows("logaddexp"),
    "modf": (lambda x: np.modf(x)[0], torch.frac),
    "remainder": (lambda x: x % 2, lambda x: x % 2),
    "clip": (lambda x: x.clip(0, 2), lambda x: x.clip(0, 2)),
    "clip between arrays": (
        lambda x: x.clip(LOW, HIGH),
        lambda x: x.clip(torch.tensor(LOW), torch.tensor(HIGH)),
    ),
    "max": (lambda x: x.max(1), lambda x: x.amax(1)),
    "min": (lambda x: x.min(), lambda x: x.amin()),
    "prod": (lambda x: x.prod(0), lambda x: x.prod(0)),
    "cumprod": (lambda x: x.cumprod(1), lambda x: x.cumprod(1)),
    "sort": (np.sort, lambda x: x.sort(stable=True).values),
    "logsumexp": (lambda x: scipy.special.logsumexp(x, 1), lambda x: x.logsumexp(1)),
    "nn.softmax": (nn.softmax, lambda x: x.softmax(-1)),
    "nn.log_softmax": (nn.log_softmax, lambda x: x.log_softmax(-1)),
    "nn.max_pool2d": (
        lambda x: nn.max_pool2d(x[None, None], 2, 1),
        lambda x: functional.max_pool2d(x[None, None], 2, 1),
    ),
    "nn.avg_pool2d": (
        lambda x: nn.avg_pool2d(x[None, None], 3, 2, 1),
        lambda x: functional.avg_pool2d(x[None, None], 3, 2, 1),
    ),
    "nn.global_avg_pool2d": (lambda x: nn.global_avg_pool2d(x[None, None]).sum(), torch.mean),
    "nn.conv2d": (
        lambda x: nn.conv2d(x[None, None], x[None, None, :2, :2]),
        lambda x: functional.conv2d(x[None, None], x[None, None, :2, :2]),
    ),
    "nn.attention": (
        lambda x: nn.attention(x, x.T, x, causal=True),
        lambda x: functional.scaled_dot_product_attention(x, x.T, x, is_causal=True),
    ),
    "image.resize": (
        lambda x: image.resize(x[None, None], (7, 3)),
        lambda x: functional.interpolate(x[None, None], (7, 3), mode="bilinear"),
    ),
    "linalg.triangular_solve": (
        lambda x: linalg.triangular_solve(x + 1, x),
        lambda x: torch.linalg.solve_triangular(x + 1, x, upper=False),
    ),
    "intrinsics.top_k": (
        lambda x: intrinsics.top_k(x, 2)[0],
        lambda x: x.sort(descending=True, stable=True).values[:, :2],
    ),
    "intrinsics.pop_smallest": (
        lambda x: np.tanh(intrinsics.pop_smallest(x)[1].clip(-9, 9)),
        lambda x: x.scatter(1, x.argmin(1, keepdim=True), 9.0).tanh(),
    ),
    "intrinsics.index_add": (
        lambda x: intrinsics.index_add(x, ROWS, x * x),
        lambda x: x.index_add(0, torch.tensor(ROWS), x * x),
    ),
    "pinv of deficient rank": (np.linalg.pinv, torch.linalg.pinv),
    "inv": (
        lambda x: np.linalg.inv(x + np.eye(4)),
        lambda x: torch.linalg.inv(x + torch.eye(4)),
    ),
}
FIRST_ONLY = {
    "norm": (lambda x: np.linalg.norm(x, axis=1), lambda x: torch.linalg.norm(x, dim=1)),
    "3-norm": (lambda x: np.linalg.norm(x, 3, 1), lambda x: torch.linalg.norm(x, 3, 1)),
    "1-norm": (lambda x: np.linalg.norm(x, 1, 1), lambda x: torch.linalg.norm(x, 1, 1)),
    "std": (lambda x: x.std(1), lambda x: x.std(1, correction=0)),
    "complex abs": (lambda x: abs(x + 1j * x.T), lambda x: abs(x + 1j * x.T)),
    "angle": (lambda x: np.angle(x + 1j * x.T), lambda x: torch.angle(x + 1j * x.T)),
    "copysign": of_rows("copysign"),
    "arctan2": of_rows("arctan2"),
    "sqrt": same("sqrt"),
    "log": same("log"),
    "arcsin": same("arcsin"),
    "reciprocal": same("reciprocal"),
    "power": (lambda x: abs(x) ** abs(x[ROWS]),) * 2,
    "half powers": (lambda x: abs(x) ** 1.5, lambda x: abs(x) ** 1.5),
    "xlogy": (
        lambda x: scipy.special.xlogy(x, LOW + 3),
        lambda x: torch.xlogy(x, torch.tensor(LOW + 3)),
    ),
    "eigvalsh": (
        lambda x: np.linalg.eigvalsh(x + x.T),
        lambda x: torch.linalg.eigvalsh(x + x.T),
    ),
}
"""PyTorch has no second derivative at these points, or only NaN."""
QUICK = ["maximum", "clip between arrays", "norm"]


def two_derivatives(function, x, direction):
    """The gradient, and the Hessian times the direction."""

    @canela.jit
    def both(x):
        slope = canela.grad(function)
        return slope(x), canela.grad(lambda x: (slope(x) * direction).sum())(x)

    return both(x)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if x in QUICK else [pytest.mark.full]) for x in CASES | FIRST_ONLY],
)
def test_ties_and_zeros_get_pytorchs_derivatives(name):
    ours, theirs = (CASES | FIRST_ONLY)[name]
    rng, x = np.random.default_rng(0), torch.tensor(TIED, requires_grad=True)
    weights, direction = rng.uniform(1, 2, theirs(x).shape), rng.normal(size=TIED.shape)
    loss = (theirs(x) * torch.tensor(weights)).sum() + (x * x).sum()
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    found = two_derivatives(lambda x: (ours(x) * weights).sum() + (x * x).sum(), TIED, direction)
    np.testing.assert_allclose(found[0], first.detach(), 1e-10, 1e-11)
    if name in CASES:
        (second,) = torch.autograd.grad(first, x, torch.tensor(direction))
        np.testing.assert_allclose(found[1], second, 1e-10, 1e-11)


def test_every_function_of_canelas_own_is_covered():
    in_the_catalogue = set(canela.catalogue.CATALOGUE)
    no_float_result = {"find_last", "find_first", "count_less", "count_greater", "expand"}
    for module in (nn, image, linalg, intrinsics):
        prefix = module.__name__.removeprefix("canela.")
        names = set(module.__all__) - in_the_catalogue - no_float_result
        assert {f"{prefix}.{name}" for name in names} <= set(CASES)


def leibniz(a):
    def sign(order):
        return (-1) ** sum(i > j for k, i in enumerate(order) for j in order[k:])

    orders = permutations(range(len(a)))
    return sum(sign(order) * a[range(len(a)), order].prod() for order in orders)


@pytest.mark.parametrize(
    ("size", "unit"),
    [(2, 0), (4, 0)]
    + [pytest.param(*case, marks=pytest.mark.full) for case in [(1, 0), (3, 0), (5, 0)]]
    + [pytest.param(size, 1j, marks=pytest.mark.full) for size in (2, 3, 4)],
)
def test_determinants_of_every_rank(size, unit):
    rng = np.random.default_rng(size)
    left, right, direction, extra = rng.integers(-2, 3, (4, size, size)).astype(float)
    stack = np.stack([left[:, :rank] @ right[:rank] for rank in range(size + 1)])
    turn = np.eye(size) + unit * extra

    def blend(z):
        return z.real + 2 * z.imag if unit else z

    found = two_derivatives(lambda a: blend(np.linalg.det(turn @ a)).sum(), stack, direction)
    for matrix, *derivatives in zip(stack, *found, strict=True):
        a = torch.tensor(matrix, requires_grad=True)
        value = blend(leibniz(torch.tensor(turn) @ (a + 0 * unit)))
        (first,) = torch.autograd.grad(value, a, create_graph=True)
        (second,) = torch.autograd.grad((first * torch.tensor(direction) + 0 * a).sum(), a)
        np.testing.assert_allclose(derivatives, torch.stack([first, second]).detach(), 1e-10, 1e-9)


@pytest.mark.parametrize("size", [2, pytest.param(5, marks=pytest.mark.full)])
def test_a_rule_works_in_a_branch_and_in_a_saved_pullback(size):
    def function(a):
        return canela.cond(a[0, 0] > 0, lambda: np.linalg.det(a), lambda: a.sum())

    a = (np.eye(size) + np.tri(size)).astype(np.float32)
    expected = np.linalg.det(a) * np.linalg.inv(a).T
    np.testing.assert_allclose(canela.vjp(function, a)[1](1)[0], expected, 1e-6, 1e-6, strict=True)


@pytest.mark.full
@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_a_pseudo_inverse_that_drops_a_large_singular_value(shape):
    rng = np.random.default_rng(0)
    (a, direction), weights = rng.normal(size=(2, *shape)), rng.normal(size=shape[::-1])
    values = np.linalg.svdvals(a)
    cutoff = values[1:].mean() / values[0]

    def exact(t):
        u, s, v = mp.svd_r(mp.matrix(a) + t * mp.matrix(direction))
        inverse = v.T * mp.diag([1 / s[0], 1 / s[1], 0]) * u.T
        return sum(inverse[index] * weights[index] for index in np.ndindex(weights.shape))

    found = two_derivatives(lambda a: (np.linalg.pinv(a, cutoff) * weights).sum(), a, direction)
    expected = [float(mp.diff(exact, 0, order)) for order in (1, 2)]
    np.testing.assert_allclose([(x * direction).sum() for x in found], expected, 1e-9)


def test_interpolation_at_knots():
    knots, values = np.array([0.0, 1, 3]), np.array([1.0, 4, 2])
    x = np.array([-1, 0, 0.5, 1, 3, 4])
    by_x, by_values = canela.grad(lambda x, y: np.interp(x, knots, y).sum(), (0, 1))(x, values)
    assert by_x.tolist() == [0, 3, 3, -1, -1, 0]
    assert by_values.tolist() == [np.interp(x, knots, unit).sum() for unit in np.eye(3)]
