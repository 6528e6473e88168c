"""Matrix products, convolution, pooling, factorisation and substitution."""

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F

import canela
from canela import nn
from canela.graph import ops
from canela.graph.library import fourier
from canela.types import dtypes
from tests.conformance.targets import on_every_target
from tests.graphs import agree, sample

SHAPES = [
    ((67, 300), (300, 35)),
    ((1, 300), (300, 70)),
    ((3, 37, 20), (3, 20, 5)),
    ((70, 600), (600, 1)),
    ((9, 3), (3, 5)),
    ((3, 130, 17), (17, 400)),
    ((5, 0), (0, 7)),
]


@on_every_target(SHAPES, emulated=2, sycl=7)
def test_products_with_an_epilogue(target, case):
    def layer(a, b, turned, bias):
        other = ops.move_axis(turned, b.ndim - 1, b.ndim - 2)
        return ops.apply("maximum", ops.matmul(a, b) + bias, 0.0), ops.matmul(a, other)

    a, b = sample(*case[0]), sample(*case[1], seed=1)
    agree(layer, a, b, b.mT.copy(), sample(b.shape[-1]), tolerance=2e-6, target=target)


@on_every_target()
def test_products_in_other_types(target):
    types = (bool, dtypes.INT8, dtypes.INT64, dtypes.BFLOAT16, dtypes.FLOAT64)
    arrays = [(sample(23, 23, dtype=np.int8) % 3).astype(dtype) for dtype in types]
    agree(lambda *xs: [ops.matmul(x, x) for x in xs], *arrays, symbolic=[False], target=target)


@on_every_target()
def test_an_infinity_stays_in_its_own_row_and_column(target):
    a, b = sample(21, 19), sample(19, 22)
    a[20, 18], b[18, 21] = np.inf, np.nan
    agree(ops.matmul, a, b, tolerance=2e-6, symbolic=[False], target=target)


WINDOWS = {
    "strided": (
        lambda x, w: nn.max_pool2d(nn.conv2d(x, w, 2, 1), 3, 2, 1),
        lambda x, w: F.max_pool2d(F.conv2d(x, w, None, 2, 1), 3, 2, 1),
        (5, 4, 3, 3),
    ),
    "grouped": (
        lambda x, w: nn.avg_pool2d(nn.conv2d(x, w, 1, 2, 2, 2), 2),
        lambda x, w: F.avg_pool2d(F.conv2d(x, w, None, 1, 2, 2, 2), 2),
        (6, 2, 3, 2),
    ),
    "depthwise": (
        lambda x, w: nn.conv2d(x, w, groups=4),
        lambda x, w: F.conv2d(x, w, groups=4),
        (4, 1, 5, 5),
    ),
}


@on_every_target(list(WINDOWS), emulated=3, sycl=3)
def test_convolution_and_pooling_with_their_gradients(target, case):
    ours, theirs, filters = WINDOWS[case]
    x, w = sample(2, 4, 13, 11, dtype=np.float64), sample(*filters, dtype=np.float64)
    both = canela.value_and_grad(lambda x, w: np.sum(ours(x, w) ** 2), (0, 1))
    value, gradients = canela.jit(both, target=target)(x, w)
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    loss = theirs(*tensors).square().sum()
    np.testing.assert_allclose(value, loss.item(), 1e-12)
    for got, want in zip(gradients, torch.autograd.grad(loss, tensors), strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-10)


@on_every_target([37, 1, 150], emulated=2, sycl=3)
def test_cholesky_and_triangular_solve(target, case):
    def solve(a, b):
        factor = np.linalg.cholesky(a)
        return factor, canela.linalg.triangular_solve(factor, b, transpose_a=True)

    x, b = sample(3, case, case + 5, dtype=np.float64), sample(3, case, 4, dtype=np.float64)
    a, compiled = x @ x.mT + np.eye(case), canela.jit(solve, target=target)
    factor, solved = compiled(a, b)
    wanted = np.linalg.cholesky(a)
    np.testing.assert_allclose(factor, wanted, 0, 1e-12)
    np.testing.assert_allclose(solved, scipy.linalg.solve_triangular(wanted.mT, b), 0, 1e-11)
    a[1, -1, -1] = -1
    np.testing.assert_raises(np.linalg.LinAlgError, compiled, a, b)


@on_every_target([24, 70], emulated=2)
def test_fourier_transforms(target, case):
    def there_and_back(x):
        z = fourier.transform(fourier.transform_real(x, -1), 1)
        return z.real, z.imaginary, fourier.transform_to_real(z, case, 1)

    agree(there_and_back, sample(5, case), tolerance=2e-6, symbolic=[False], target=target)
