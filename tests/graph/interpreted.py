"""Builds functions of nodes into graphs, and compares them and their gradients with PyTorch's."""

import numpy as np
import torch

from canela.graph import ops
from canela.graph.autodiff import linearise
from canela.graph.builder import Builder, current
from canela.graph.interpreter import interpret
from canela.types import sizes


def build(function, arrays, symbolic=False):
    """With `symbolic`, each size above 1 is a symbol."""
    names = {n: sizes.symbol(f"s{n}", 2) for x in arrays for n in x.shape if n > 1 and symbolic}
    with Builder({symbol: n for n, symbol in names.items()}) as builder:
        inputs = [
            ops.parameter("x", tuple(names.get(n, n) for n in x.shape), x.dtype) for x in arrays
        ]
        outputs = function(*inputs)
        return builder.finish(outputs if isinstance(outputs, list | tuple) else [outputs])


def run(function, *arrays, symbolic=False):
    return interpret(build(function, arrays, symbolic), arrays)


def pullback(function):
    """`(cotangent, *arguments)` to the gradients of `function`."""

    def gradients(cotangent, *arguments):
        with Builder(parent=current()) as inner:
            graph = inner.finish(
                [function(*(ops.parameter("x", x.shape, x.dtype) for x in arguments))]
            )
        (output,), pull = linearise(graph, arguments, range(len(arguments)))
        return pull([ops.reshape(cotangent, output.shape)])

    return gradients


def assert_close(actual, expected):
    if isinstance(expected, torch.Tensor):
        expected = expected.detach().numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10, strict=True)


def _gradients(output, inputs, cotangent):
    if not output.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(output, inputs, cotangent, create_graph=True, materialize_grads=True)


def assert_matches(ours, theirs, *arrays, symbolic=False):
    """Compares values, gradients, and the gradients of a mix of those."""
    rng = np.random.default_rng(0)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = theirs(*tensors)
    assert_close(run(ours, *arrays, symbolic=symbolic)[0], expected)
    cotangent = rng.normal(size=expected.shape)
    tensors.insert(0, torch.tensor(cotangent, requires_grad=True))
    gradients = _gradients(expected, tensors[1:], tensors[0])
    found = run(pullback(ours), cotangent, *arrays, symbolic=symbolic)
    for actual, wanted in zip(found, gradients, strict=True):
        assert_close(actual, wanted)

    def mixed(*nodes):
        parts = pullback(ours)(*nodes)
        return sum(ops.reduce("add", part * (part + 1.0)) for part in parts)

    mix = sum((part * (part + 1)).sum() for part in gradients)
    found = run(pullback(mixed), np.array(1.0), cotangent, *arrays, symbolic=symbolic)
    for actual, wanted in zip(found, _gradients(mix, tensors, None), strict=True):
        assert_close(actual, wanted)
