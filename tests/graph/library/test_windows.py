"""Convolution and pooling: values, and first and second gradients, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from canela.graph import library, ops
from canela.graph.nodes import Scatter
from tests.graph.interpreted import assert_matches, build, pullback, run


def draw(rng, low, high, count):
    return [int(n) for n in rng.integers(low, high + 1, count)]


@pytest.mark.parametrize("seed", range(24))
def test_convolution_matches_pytorch(seed):
    rng, rank, last = np.random.default_rng(seed), 1 + seed % 3, seed % 2 == 0
    window, stride, dilation = (draw(rng, 1, high, rank) for high in (3, 3, 2))
    groups, inputs, outputs = draw(rng, 1, 3, 3)
    padding = [tuple(draw(rng, 0, 3, 2)) for _ in range(rank)]
    x = rng.normal(size=(2, groups * inputs, *draw(rng, 5, 7, rank)))
    w = rng.normal(size=(groups * outputs, inputs, *window))

    def theirs(x, w, bias):
        padded = F.pad(x.movedim(-1, 1) if last else x, [n for p in padding[::-1] for n in p])
        y = getattr(F, f"conv{rank}d")(padded, w, bias, stride, 0, dilation, groups)
        return y.movedim(1, -1) if last else y

    assert_matches(
        lambda x, w, b: library.convolution(x, w, stride, padding, dilation, groups, b, last),
        theirs,
        np.moveaxis(x, 1, -1) if last else x,
        w,
        rng.normal(size=len(w)),
        symbolic=seed % 4 == 0 and rank < 3,
    )


@pytest.mark.parametrize("seed", range(12))
def test_transposed_convolution_matches_pytorch(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    window, stride, dilation = (draw(rng, 1, high, rank) for high in (3, 3, 2))
    groups, inputs, outputs = draw(rng, 1, 3, 3)
    padding, extra = draw(rng, 0, 1, rank), [int(rng.integers(step)) for step in stride]
    assert_matches(
        lambda x, w: library.transposed_convolution(
            x, w, stride, [(p, p) for p in padding], dilation, groups, output_padding=extra
        ),
        lambda x, w: getattr(F, f"conv_transpose{rank}d")(
            x, w, None, stride, padding, extra, groups, dilation
        ),
        rng.normal(size=(2, groups * inputs, *draw(rng, 3, 5, rank))),
        rng.normal(size=(groups * inputs, outputs, *window)),
    )


@pytest.mark.parametrize("seed", range(36))
def test_pooling_matches_pytorch_with_ties(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    window, stride, dilation = (draw(rng, 1, high, rank) for high in (4, 3, 1 + seed % 2))
    padding = [int(rng.integers(size // 2 + 1)) for size in window]
    pairs, (ceil_mode, counted) = [(p, p) for p in padding], map(bool, draw(rng, 0, 1, 2))
    x = rng.integers(-3, 2, (2, 3, *draw(rng, 7, 9, rank))).astype(float)
    symbolic = seed % 5 == 0 and rank < 3
    maximum, average = getattr(F, f"max_pool{rank}d"), getattr(F, f"avg_pool{rank}d")
    assert_matches(
        lambda x: library.max_pool(x, window, stride, pairs, dilation, ceil_mode),
        lambda x: maximum(x, window, stride, padding, dilation, ceil_mode),
        x,
        symbolic=symbolic,
    )
    assert_matches(
        lambda x: library.average_pool(x, window, stride, pairs, None, ceil_mode, False, counted),
        lambda x: average(x, window, stride, padding, ceil_mode, counted),
        x,
        symbolic=symbolic,
    )
    where = run(
        lambda x: library.max_pool_positions(x, window, stride, pairs, dilation, ceil_mode), x
    )
    _, expected = maximum(torch.tensor(x), window, stride, padding, dilation, ceil_mode, True)
    np.testing.assert_array_equal(np.ravel_multi_index(where, x.shape[2:]), expected)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
@pytest.mark.parametrize("pool", [library.max_pool, library.average_pool])
def test_pooling_gradients_need_no_scatter(pool, window, stride, padding, symbolic):
    def total(x):
        return ops.reduce("add", pool(x, [window] * 2, [stride] * 2, [(padding, padding)] * 2))

    graph = build(pullback(total), [np.array(1.0), np.zeros((2, 3, 8, 9))], symbolic)
    assert not any(isinstance(node.op, Scatter) for node in graph.nodes)
