"""Seeded chains of operators on sizes of 0 and 1: fixed, dynamic, and read from the data."""

import random

import pytest
import torch
from torch.nn import functional as F

from tests.frontends.torch.eager import compiled, may_fall_back, normal, observed


def _positions(x, axis):
    return torch.arange(x.shape[axis]).flip(0)


def _written(x, axis):
    y = x.clone()
    y.movedim(axis, 0)[1:] *= 2
    return y


def _as_image(function):
    """The axis is the batch, the channels or the width."""

    def step(x, axis):
        return function(x.unsqueeze(2)).flatten(2)

    return step


def _heads(x, axis):
    q = x.movedim(axis, 1)[None]
    return F.scaled_dot_product_attention(q.new_ones(1, q.shape[1], 1, q.shape[3]), q, q)[0]


# Each takes a tensor of three axes and one of those, and gives another such tensor.
STEPS = {
    "sum": lambda x, k: x.sum(k, keepdim=True),
    "mean": lambda x, k: x.mean(k, keepdim=True),
    "prod": lambda x, k: x.detach().prod(k, keepdim=True) + x,
    "amax": lambda x, k: x.amax(k, keepdim=True),
    "max": lambda x, k: x.max(k, keepdim=True).values,
    "argmin": lambda x, k: x.argmin(k, keepdim=True) * x,
    "any": lambda x, k: (x > 0).any(k, keepdim=True) * x + (x > 0).all(),
    "var": lambda x, k: x.var(k, keepdim=True, correction=0),
    "norm": lambda x, k: (x + 1).norm(dim=k, keepdim=True),
    "logsumexp": lambda x, k: x.logsumexp(k, keepdim=True),
    "median": lambda x, k: x.detach().median(k, keepdim=True).values + x,
    "whole median": lambda x, k: x.detach().median() + x.sum(k, keepdim=True),
    "softmax": lambda x, k: x.softmax(k),
    "log_softmax": lambda x, k: x.log_softmax(k),
    "safe_softmax": lambda x, k: torch.ops.aten._safe_softmax(x, k),
    "cumsum": lambda x, k: x.cumsum(k),
    "cummax": lambda x, k: x.cummax(k).values,
    "logcumsumexp": lambda x, k: x.logcumsumexp(k),
    "sort": lambda x, k: x.sort(dim=k, stable=True).values,
    "topk": lambda x, k: x.detach().topk(1, k).values + x,
    "layer_norm": lambda x, k: F.layer_norm(x, x.shape[k:]),
    "group_norm": lambda x, k: F.group_norm(x, 1),
    "batch_norm": lambda x, k: F.batch_norm(x, None, None, training=True),
    "normalize": lambda x, k: F.normalize(x + 1, dim=k),
    "product": lambda x, k: x.movedim(k, 2) @ x.movedim(k, 1).cos().flatten(2),
    "baddbmm": lambda x, k: torch.baddbmm(x.sum(), x.movedim(k, 1), x.movedim(k, 1).mT),
    "attention": _heads,
    "cdist": lambda x, k: torch.cdist(x.movedim(k, 2), x.movedim(k, 2).cos(), 1),
    "head": lambda x, k: x.movedim(k, 0)[:1],
    "tail": lambda x, k: x.movedim(k, 0)[1:],
    "last two": lambda x, k: x.movedim(k, 0)[-2:],
    "stepped": lambda x, k: x.movedim(k, 0)[::2],
    "select": lambda x, k: x.select(k, -1).unsqueeze(k),
    "squeeze": lambda x, k: x.squeeze(k).sum(0, keepdim=True).flatten()[None, None],
    "flatten": lambda x, k: x.flatten()[None, :, None].movedim(1, k),
    "permute": lambda x, k: x.movedim(k, k - 1) * 2,
    "flip": lambda x, k: x.flip(k),
    "roll": lambda x, k: x.roll(1, k),
    "cat": lambda x, k: torch.cat([x, x.sum(k, keepdim=True), x * 2], k),
    "repeat": lambda x, k: x.repeat(2, 1, 1).repeat_interleave(2, k),
    "diff": lambda x, k: x.diff(dim=k),
    "diagonal": lambda x, k: x.diagonal(k - 1, 0, 2)[None] * 2,
    "tril": lambda x, k: x.tril(k - 1),
    "unfold": lambda x, k: x.unfold(k, 1, 2).sum(-1),
    "pad": lambda x, k: F.pad(x.movedim(k, 2), (1, 2), value=3.0),
    "replicate": lambda x, k: F.pad(x, (1, 2), "replicate"),
    "broadcast": lambda x, k: x * x.sum(k, keepdim=True),
    "write": _written,
    "index_select": lambda x, k: x.index_select(k, _positions(x, k)),
    "index": lambda x, k: x.movedim(k, 0)[torch.tensor([0, -1])],
    "index_add": lambda x, k: x.index_add(k, _positions(x, k), x.cos()),
    "gather": lambda x, k: x.gather(k, torch.zeros_like(x, dtype=torch.int64)),
    "scatter": lambda x, k: x.scatter_reduce(k, (x * 0).long(), x.cos(), "mean"),
    "mask": lambda x, k: x[x > 0.1][None, :, None].movedim(1, k),
    "nonzero": lambda x, k: (x > 0.1).nonzero()[None] * x.sum(),
    "masked_scatter": lambda x, k: x.masked_scatter(x > 0.1, x.cos()),
    "searchsorted": lambda x, k: torch.searchsorted(x.detach().flatten().sort()[0], x.cos()) * x,
    "remainder": lambda x, k: x.sum().long() % (x.long().abs() + 1) + x,
    "embedding": lambda x, k: F.embedding(_positions(x, 0), x.sum(2))[None],
    "cross_entropy": lambda x, k: F.cross_entropy(x.sum(2), _positions(x, 0) * 0)[None, None, None],
    "convolution": lambda x, k: F.conv1d(x, x.new_ones(2, x.shape[1], 3), padding=1),
    "max_pool": _as_image(lambda x: F.max_pool2d(x, (1, 2), ceil_mode=True)),
    "avg_pool": _as_image(lambda x: F.avg_pool2d(x, (1, 3), 1, (0, 1))),
    "adaptive": _as_image(lambda x: F.adaptive_avg_pool2d(x, (1, 2))),
    "interpolate": lambda x, k: F.interpolate(x, scale_factor=2, mode="linear"),
}
KINDS = ("fixed", "dynamic", "filtered")


def _case(kind, seed):
    """A function and the arguments of its calls. The seed picks the first step in turn."""
    choose = random.Random(f"{kind} {seed}")
    names = [list(STEPS)[seed % len(STEPS)], *choose.sample(list(STEPS), choose.randint(0, 1))]
    chain, varied = [(name, choose.randrange(3)) for name in names], choose.randrange(3)
    if choose.random() < 0.5:
        varied = chain[0][1]

    def function(x, keep):
        if kind == "filtered":
            x = x.movedim(varied, 0)[keep].movedim(0, varied)
        for name, axis in chain:
            x = STEPS[name](x, axis)
        return x

    shape, calls = [choose.choice((1, 2, 2, 3, 3, 4, 4, 0)) for _ in range(3)], []
    for size in {"fixed": [0, 1], "dynamic": [3, 2, 1, 0], "filtered": [3, 0, 1]}[kind]:
        shape[varied] = 5 if kind == "filtered" else size
        calls.append((normal(*shape, dtype=torch.float64), torch.arange(5).flip(0) < size))
    return function, calls, choose.random() < 0.5, f"{chain}, varying axis {varied}"


def _outcome(function, arguments, gradients):
    try:
        return observed(function, arguments, gradients)
    except Exception as error:
        return error


def _disagreements(function, version, calls, gradients):
    """By the position of the call. Where eager mode raises, any error will do."""
    found = {}
    for position, arguments in enumerate(calls):
        actual, expected = (_outcome(f, arguments, gradients) for f in (version, function))
        if isinstance(actual, Exception) != isinstance(expected, Exception):
            found[position] = f"{actual!r:.300} is not {expected!r:.200}"
        elif not isinstance(actual, Exception):
            try:
                torch.testing.assert_close(actual, expected, equal_nan=True)
            except AssertionError as error:
                found[position] = str(error)
    return found


def check(kind, seed):
    """What PyTorch's own tracing gets wrong, or refuses, is no fault of a back end.

    Gives the number of calls that were compared and agreed.
    """
    function, calls, gradients, description = _case(kind, seed)
    dynamic = kind == "dynamic"
    with may_fall_back():
        ours = _disagreements(function, compiled(function, dynamic=dynamic), calls, gradients)
        agreed = len(calls) - len(ours)
        if ours:
            torch._dynamo.reset()
            traced = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
            excused = _disagreements(function, traced, calls, gradients)
            ours = {position: x for position, x in ours.items() if position not in excused}
    shown = {(*calls[k][0].shape, int(calls[k][1].sum())): x for k, x in ours.items()}
    assert not ours, f"{description}, {gradients=}: {shown}"
    return agreed


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "safe_softmax", "whole median"])
def test_a_filter_may_keep_nothing(name):
    def function(x, limit):
        return STEPS[name](x[x[:, 0, 0] > limit], 0)

    ours, x = compiled(function), normal(4, 2, 3, dtype=torch.float64)
    for limit in (x.max(), x[:, 0, 0].topk(2).values[1], x.min()):
        torch.testing.assert_close(ours(x, limit), function(x, limit), equal_nan=True)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(len(STEPS)))
@pytest.mark.parametrize("kind", KINDS)
def test_chains_agree_with_eager(kind, seed):
    if not check(kind, seed):
        pytest.skip("PyTorch cannot trace this chain")
