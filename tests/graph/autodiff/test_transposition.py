"""The gradient of any chain of views is `np.add.at` through the same chain."""

import numpy as np
import pytest

from canela.graph import builder, ops
from canela.graph.nodes import Scatter
from canela.types import sizes
from tests.graph.interpreted import assert_close, build, pullback, run


def along_first(count, position):
    def view(x):
        shape = (count(x.shape[0]), *x.shape[1:])
        first, *rest = sizes.axes(shape)
        return ops.view(x, shape, (position(first, x.shape[0]), *rest))

    return view


def windows(x, taps=2, stride=1, dilation=1):
    shape = ((x.shape[0] - (taps - 1) * dilation - 1) // stride + 1, taps, *x.shape[1:])
    output, tap, *rest = sizes.axes(shape)
    return ops.view(x, shape, (output * stride + tap * dilation, *rest))


def diagonal(x):
    shape = (sizes.minimum(*x.shape[:2]), *x.shape[2:])
    return ops.view(x, shape, (sizes.axes(shape)[0], *sizes.axes(shape)))


PLAIN = {
    "transpose": lambda x: ops.move_axis(x, 0, x.ndim - 1),
    "flatten": lambda x: ops.reshape(x, (1, x.size)),
    "swap sizes": lambda x: ops.reshape(x, x.shape[::-1]),
    "broadcast": lambda x: ops.broadcast_to(x, (2, *x.shape)),
    "flip": lambda x: ops.flip(x, x.ndim - 1),
    "slice": lambda x: ops.slice_axis(x, 0, x.shape[0] // 3, x.shape[0] - x.shape[0] // 3),
    "step": lambda x: ops.slice_axis(x, 0, 0, (x.shape[0] + 1) // 2, 2),
    "diagonal": lambda x: diagonal(ops.expand_dims(x, [0]) if x.ndim < 2 else x),
    "repeat": along_first(lambda n: 3 * n, lambda a, n: a // 3),
    "tile": along_first(lambda n: 2 * n, lambda a, n: a % n),
    "roll": along_first(lambda n: n, lambda a, n: (a + 1) % n),
    "edge": along_first(
        lambda n: n + 4, lambda a, n: sizes.minimum(sizes.maximum(a - 2, 0), n - 1)
    ),
    "windows": lambda x: windows(x) if builder.at_least(x.shape[0], 2) else x,
}
AWKWARD = {
    "reflect": along_first(lambda n: 2 * n - 1, lambda a, n: sizes.maximum(a - n + 1, n - 1 - a)),
    "resample": along_first(lambda n: n, lambda a, n: 2 * a // 3),
    "dilated": lambda x: windows(x, 2, 2, 3),
}


def check(function, shape, symbolic):
    x = np.arange(float(np.prod(shape))).reshape(shape)
    (places,) = run(function, x)
    cotangent = np.random.default_rng(0).normal(size=places.shape)
    expected = np.bincount(places.astype(int).ravel(), cotangent.ravel(), x.size).reshape(shape)

    def weighted(x):
        y = function(x)
        return ops.reduce("add", y * ops.reshape(ops.constant(cotangent), y.shape)) + ops.reduce(
            "add", x
        )

    graph = build(pullback(weighted), [np.array(1.0), x], symbolic)
    assert_close(run(pullback(weighted), np.array(1.0), x, symbolic=symbolic)[0], expected + 1)
    return graph


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", PLAIN)
def test_everyday_views_need_no_scatter(name, symbolic):
    graph = check(PLAIN[name], (6, 4, 3), symbolic)
    assert not any(isinstance(node.op, Scatter) for node in graph.nodes)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", AWKWARD)
def test_other_views_are_right_too(name, symbolic):
    check(AWKWARD[name], (7, 2), symbolic)


@pytest.mark.parametrize("name", ["roll", "tile", "repeat", "flip", "step"])
def test_a_symbolic_size_of_zero_makes_no_size_negative(name):
    def gradient(x):
        def view(x):
            return PLAIN[name](ops.slice_axis(x, 0, 3, x.shape[0] - 3))

        return pullback(view)(view(x), x)

    x = np.ones(3)
    shapes = [node.shape for node in build(gradient, [x], symbolic=True).nodes]
    assert min(sizes.substitute(n, {sizes.symbol("s3", 2): 3}) for s in shapes for n in s) >= 0
    assert_close(run(gradient, x, symbolic=True)[0], np.zeros(3))


def test_splitting_heads_and_joining_them_needs_no_scatter():
    def heads(x):
        split = ops.transpose(ops.reshape(x, (*x.shape[:2], 2, 3)), (0, 2, 1, 3))
        return ops.reshape(split, (x.shape[0] * 2, x.shape[1] * 3))

    assert not any(isinstance(node.op, Scatter) for node in check(heads, (4, 5, 6), False).nodes)


@pytest.mark.parametrize("seed", range(150))
def test_random_chains_of_views(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(list(PLAIN), rng.integers(2, 5))

    def chain(x):
        for name in names:
            x = PLAIN[name](x)
        return x

    check(chain, tuple(int(n) for n in rng.integers(1, 7, rng.integers(1, 4))), seed % 2)
