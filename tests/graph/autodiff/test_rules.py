"""Each primitive's first and second derivatives, against PyTorch."""

import numpy as np
import pytest
import torch

from canela.catalogue import CATALOGUE
from canela.graph import library, ops
from canela.graph.library.factorisation import cholesky, transposed, triangular_solve
from canela.graph.nodes import Contract, Reduce
from tests.graph.interpreted import assert_matches, build, pullback, run

INDEX = np.array([2, 0, 2, 2, 1])
WITH_ZEROS = np.array([[2.0, 0, 3, -1, 4], [0, 5, 0, 2, 2], [1, 3, 3, -2, 0.5]])


def normal(*shapes):
    rng = np.random.default_rng(1)
    return [rng.normal(size=shape) for shape in shapes]


def updated(x, y):
    x = x.clone()
    x[1:, ::2] = y
    return x * x


def scattered(combine):
    return lambda x, y: ops.scatter(x, y, [ops.constant(INDEX)], combine)


def reduced_at(kind):
    return lambda x, y: x.scatter_reduce(0, torch.tensor(INDEX), y, kind)


def products_at(x, y):
    return torch.stack([x[k] * y[k == INDEX].prod() for k in range(len(x))])


CASES = {
    "where": (
        lambda x, y: ops.where(x > y, x * y, -x),
        lambda x, y: torch.where(x > y, x * y, -x),
        normal((3, 4), (4,)),
    ),
    "update": (
        lambda x, y: (z := ops.update(x, y, ops.slice_index(y.shape, (1, 0), (1, 2)))) * z,
        updated,
        normal((3, 4), (2, 2)),
    ),
    "concat": (
        lambda x, y: ops.concatenate([x, y * y, x], 1),
        lambda x, y: torch.cat([x, y * y, x], 1),
        normal((3, 4), (3, 2)),
    ),
    "gather": (
        lambda x: ops.take(x, ops.constant(INDEX), 1),
        lambda x: x[:, INDEX],
        normal((2, 4)),
    ),
    "assign": (scattered(None), lambda x, y: torch.cat([y[[1, 4, 3]], x[3:]]), normal(4, 5)),
    "add at": (scattered("add"), reduced_at("sum"), normal(4, 5)),
    "maximum at": (scattered("maximum"), reduced_at("amax"), normal(4, 5)),
    "multiply at": (scattered("multiply"), products_at, [*normal(4), WITH_ZEROS[1]]),
    "sort": (lambda x: ops.sort(x, 0), lambda x: x.sort(0).values, normal((5, 3))),
    "tied maximum": (lambda x: ops.reduce("maximum", x, [1]), lambda x: x.amax(1), [WITH_ZEROS]),
    "minimum": (lambda x: ops.reduce("minimum", x), lambda x: x.amin(), normal((2, 3))),
    "product": (
        lambda x: ops.reduce("multiply", x, [0, 2]),
        lambda x: x.prod(2).prod(0),
        normal((2, 3, 4)),
    ),
    "product of zeros": (
        lambda x: ops.reduce("multiply", x, [1]),
        lambda x: x.prod(1),
        [WITH_ZEROS],
    ),
    "cumsum": (lambda x: ops.scan("add", x, 0), lambda x: x.cumsum(0), normal((5, 2))),
    "cumprod": (lambda x: ops.scan("multiply", x, 1), lambda x: x.cumprod(1), [WITH_ZEROS]),
    "cummax": (lambda x: ops.scan("maximum", x, 0), lambda x: x.cummax(0).values, normal((9, 2))),
    "batched product": (ops.matmul, torch.matmul, normal((2, 1, 3, 4), (5, 4, 2))),
    "shared right": (ops.matmul, torch.matmul, normal((2, 5, 3, 4), (4, 2))),
    "shared left": (ops.matmul, torch.matmul, normal((3, 4), (5, 4, 2))),
    "empty product": (ops.matmul, torch.matmul, normal((3, 0), (0, 2))),
    "softmax": (lambda x: library.softmax(x, [0]), lambda x: x.softmax(0), normal((3, 3))),
    "log softmax": (
        lambda x: library.log_softmax(x, [1]),
        lambda x: x.log_softmax(1),
        normal((3, 4)),
    ),
    "not softmax": (
        lambda x: (e := ops.apply("exp", x)) / ops.reduce("add", e, [1]),
        lambda x: x.exp() / x.exp().sum(1),
        normal((3, 3)),
    ),
    "layer norm": (
        lambda x, scale, bias: library.layer_norm(x, [1], scale, bias),
        lambda x, scale, bias: torch.layer_norm(x, [4], scale, bias),
        normal((3, 4), 4, 4),
    ),
    "attention": (
        lambda q, k, v, mask: library.attention(q, k, v, mask, causal=True),
        lambda q, k, v, mask: torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask + torch.full((3, 5), -np.inf, dtype=torch.float64).triu(1)
        ),
        normal((2, 3, 4), (2, 5, 4), (2, 5, 6), (3, 5)),
    ),
    "top k": (lambda x: library.top_k(x, 2, 1)[0], lambda x: x.topk(2).values, normal((3, 5))),
    "cholesky": (
        lambda x: cholesky(ops.matmul(x, transposed(x))),
        lambda x: torch.linalg.cholesky(x @ x.mT),
        normal((2, 3, 7)),
    ),
    "triangular solve": (
        lambda a, b: triangular_solve(a + 3.0, b, left=False, upper=True),
        lambda a, b: torch.linalg.solve_triangular(a + 3, b, left=False, upper=True),
        normal((3, 3), (2, 4, 3)),
    ),
    "cond": (
        lambda x, y: sum(
            ops.cond(ops.reduce("add", x * x) > 0, lambda: [x * y, y], lambda: [x / 0.0, y])
        ),
        lambda x, y: x * y + y,
        normal(3, 3),
    ),
}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_pytorch(name, symbolic):
    ours, theirs, arrays = CASES[name]
    assert_matches(ours, theirs, *arrays, symbolic=symbolic)


def test_a_shared_matrix_gets_one_product_and_no_batch_of_gradients():
    graph = build(lambda *x: pullback(ops.matmul)(*x)[1], normal((5, 3, 2), (5, 3, 4), (4, 2)))
    assert [node.shape for node in graph.nodes if isinstance(node.op, Contract)] == [(4, 2)]


@pytest.mark.parametrize("function", [library.softmax, library.log_softmax])
def test_the_gradient_of_softmax_takes_one_more_reduction(function):
    graph = build(pullback(lambda x: function(x, [1])), normal((3, 4), (3, 4)))
    assert sum(isinstance(node.op, Reduce) for node in graph.nodes) == 3


ARGUMENTS = {
    name: prototype.arguments
    for name, intrinsic in CATALOGUE.items()
    for prototype in intrinsic.prototypes
    if prototype.result == np.float64 and prototype.result in prototype.arguments
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_float_intrinsic_differentiates_twice(name):
    """Against central differences, at points away from every step and kink."""
    points = np.array([[0.3, 0.83], [0.71, 0.19], [0.4, 0.6]]) + (name == "arccosh")
    floats = [points[k] for k, dtype in enumerate(ARGUMENTS[name]) if dtype == np.float64]

    def value(*nodes):
        given = iter(nodes)
        operands = [
            next(given) if dtype == np.float64 else ops.constant([1, 0], dtype)
            for dtype in ARGUMENTS[name]
        ]
        return ops.apply(name, *operands)

    def slope(*nodes):
        return sum(pullback(value)(ops.constant([1.0, 1.0]), *nodes))

    for function in (value, slope):
        for k, found in enumerate(run(pullback(function), np.ones(2), *floats)):
            above, below = (
                run(function, *floats[:k], floats[k] + step, *floats[k + 1 :])[0]
                for step in (1e-6, -1e-6)
            )
            np.testing.assert_allclose(found, (above - below) / 2e-6, 1e-6, 1e-8)
