"""The compiled library calls and their gradients, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import canela
from canela import nn

IMAGE = (2, 4, 9, 7)


def channels_last(function):
    return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


CASES = {
    "conv": (
        lambda x, w: nn.conv2d(x, w, padding=1),
        lambda x, w: F.conv2d(x, w, padding=1),
        IMAGE,
        (5, 4, 3, 3),
    ),
    "grouped conv": (
        lambda x, w: nn.conv2d(x, w, (2, 1), (2, 0), (1, 2), 2),
        lambda x, w: F.conv2d(x, w, None, (2, 1), (2, 0), (1, 2), 2),
        IMAGE,
        (6, 2, 3, 2),
    ),
    "depthwise conv": (
        lambda x, w: nn.conv2d(x, w, 2, ((0, 1), 1), groups=7, layout="NHWC"),
        channels_last(lambda x, w: F.conv2d(F.pad(x, (1, 1, 0, 1)), w, stride=2, groups=7)),
        IMAGE,
        (7, 1, 3, 3),
    ),
    "empty batch": (nn.conv2d, F.conv2d, (0, 2, 3, 3), (4, 2, 2, 2)),
    "max pool": (lambda x: nn.max_pool2d(x, 2), lambda x: F.max_pool2d(x, 2), IMAGE),
    "overlapping max pool": (
        lambda x: nn.max_pool2d(x, 3, 2, 1, "NHWC"),
        channels_last(lambda x: F.max_pool2d(x, 3, 2, 1)),
        IMAGE,
    ),
    "average": (lambda x: nn.avg_pool2d(x, 3, 2, 1), lambda x: F.avg_pool2d(x, 3, 2, 1), IMAGE),
    "average of the input alone": (
        lambda x: nn.avg_pool2d(x, (3, 2), 1, 1, count_padding=False),
        lambda x: F.avg_pool2d(x, (3, 2), 1, 1, count_include_pad=False),
        IMAGE,
    ),
    "global average": (nn.global_avg_pool2d, lambda x: F.adaptive_avg_pool2d(x, 1), IMAGE),
    "softmax": (
        lambda x: nn.softmax(x, (1, -1)),
        lambda x: (x - x.logsumexp((1, 3), True)).exp(),
        IMAGE,
    ),
    "empty softmax": (nn.softmax, lambda x: x.softmax(-1), (3, 0)),
    "log softmax": (lambda x: nn.log_softmax(x, 0), lambda x: x.log_softmax(0), (5, 3)),
    "causal attention": (
        lambda q, k, v: nn.attention(q, k, v, causal=True),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        *[(2, 3, 5, 4)] * 3,
    ),
    "masked attention": (
        lambda q, k, v: nn.attention(q, k, v, np.arange(7) % 3 > 0, scale=0.3),
        lambda q, k, v: F.scaled_dot_product_attention(
            q, k, v, torch.arange(7)[None] % 3 > 0, scale=0.3
        ),
        (2, 5, 4),
        (2, 7, 4),
        (2, 7, 3),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(name):
    ours, theirs, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    value = theirs(*tensors)
    cotangent = rng.standard_normal(value.shape, np.float32)
    expected = [value, *torch.autograd.grad(value, tensors, torch.tensor(cotangent))]

    @canela.jit
    def both(*arrays):
        value, pullback = canela.vjp(ours, *arrays)
        return value, *pullback(cotangent)

    for found, wanted in zip(both(*arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach().float(), 1e-5, 1e-5, strict=True)


def test_padding_never_wins_a_maximum():
    x = np.full((1, 1, 3, 3), -7, np.int8)
    np.testing.assert_array_equal(nn.max_pool2d(x, 3, 1, 1), x, strict=True)


def test_half_types_round_once():
    x = np.linspace(-3, 3, 3000).astype(np.float16)
    expected = torch.tensor(x).double().softmax(0).numpy()
    np.testing.assert_array_max_ulp(nn.softmax(x), expected.astype(np.float16), 1)


X, W = np.zeros((1, 4, 5, 5)), np.zeros((6, 3, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(X, W), r"\(1,4,5,5\) and filter \(6,3,3,3\).* 4 and 3 input channels"),
        (lambda: nn.conv2d(X, W[:, :1], groups=4), r"\(1,4,5,5\).*\(6,1,3,3\).* 4 groups"),
        (lambda: nn.conv2d(X[:, :3], W, dilation=3), r"\(1,3,5,5\).*\(6,3,3,3\).*5 is below"),
        (lambda: nn.conv2d(X[0], W), "must both have 4 axes"),
        (lambda: nn.conv2d(X, W, stride=0), "stride must be positive"),
        (lambda: nn.conv2d(X, W, padding=-1), "padding cannot be negative"),
        (lambda: nn.conv2d(X, W, layout="CHWN"), "layout must be"),
        (lambda: nn.max_pool2d(X, 6), r"\(1,4,5,5\) and window \(6,6\)"),
        (lambda: nn.max_pool2d(X, 2, padding=2), "nothing in it"),
        (lambda: nn.avg_pool2d(X, (1, 2, 3)), "window must be an int or a pair"),
        (lambda: nn.softmax(X, 4), "axis 4 is out of bounds"),
        (lambda: nn.attention(X, W, W), r"\(1,4,5,5\), key \(6,3,3,3\).*depths 5 and 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
