import numpy as np
import pytest
import scipy.linalg

import canela
from tests.targets.cuda.simulation.driver import CALLS
from tests.targets.cuda.simulation.process import simulated


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(got, want):
    tolerance = 1e-12 if got.dtype == np.float64 else 1e-5
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0))


def products(a, b, m, v):
    return (
        a @ b, a.mT @ a, a @ a.mT, b.mT @ a.mT, a @ m, a @ m[:, :4].T.T, m.T @ a.mT, m.T @ b,
        m @ m.T, a @ v, v @ b, a.reshape(-1, 5) @ m,
    )  # fmt: skip


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@simulated
def test_products_in_every_layout_go_to_cublas(dtype):
    compiled = canela.jit(products, target="cuda")
    for batch in (2, 3, 6):
        arguments = normal((batch, 4, 5), (batch, 5, 3), (5, 7), 5, dtype=dtype)
        CALLS.clear()
        for got, want in zip(compiled(*arguments), products(*arguments), strict=True):
            assert got.dtype == dtype
            assert_close(got, want)
        assert CALLS["gemm"] == 12


@simulated
def test_transposes_broadcasts_and_reshapes_cost_no_kernel():
    def layer(x, w):
        return (x @ w.T).reshape(2, 12, 3).mT @ x.reshape(2, 12, 5)

    x, w = normal((4, 6, 5), (3, 5))
    compiled = canela.jit(layer, target="cuda")
    assert not compiled.compile(x, w).kernels
    assert "cuBLAS gemm, called 2 times" in str(compiled.explain(x, w))
    assert_close(compiled(x, w), layer(x, w))


@simulated
def test_a_product_whose_sizes_turn_out_empty():
    def gram(x):
        kept = x[x[:, 0] > 0]
        return kept.T @ kept, kept @ kept.T

    compiled = canela.jit(gram, target="cuda")
    (x,) = normal((9, 3))
    for argument in (x, -abs(x)):
        for got, want in zip(compiled(argument), gram(argument), strict=True):
            assert_close(got, want)


@simulated
def test_generated_kernels_serve_other_types_and_on_request():
    x = np.arange(12).reshape(3, 4)
    for target, argument in (("cuda", x), ("cuda:generated", x.astype(np.float32))):
        compiled = canela.jit(lambda x: x @ x.T, target=target)
        np.testing.assert_array_equal(compiled(argument), argument @ argument.T, strict=True)
        assert "external call" not in str(compiled.explain(argument)) and not CALLS["gemm"]


@pytest.mark.parametrize(("batch", "dtype"), [((), np.float32), ((2, 3), np.float64)])
@simulated
def test_cholesky_and_triangular_systems(batch, dtype):
    def solve(a, b):
        factor = np.linalg.cholesky(a)
        return factor, canela.linalg.triangular_solve(factor, b)

    root, b = normal((*batch, 5, 5), (*batch, 5, 3), dtype=dtype)
    a = root @ root.mT + 5 * np.eye(5, dtype=dtype)
    compiled, want = canela.jit(solve, target="cuda"), np.linalg.cholesky(a)
    for _ in range(3):
        factor, x = compiled(np.where(np.tri(5, dtype=bool), a, np.nan), b)
        assert_close(factor, want)
        assert_close(x, scipy.linalg.solve_triangular(want, b, lower=True))
    assert CALLS["potrf"] == 3 and CALLS["trsm"]
    a.reshape(-1)[-1] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        compiled(a, b)


ALL = {"Forward", "BackwardData", "BackwardFilter"}


@pytest.mark.parametrize(
    ("image", "filters", "options", "directions"),
    [
        ((2, 4, 8, 7), (6, 2, 3, 2), {"stride": (2, 3), "padding": (1, 0), "groups": 2}, ALL),
        ((2, 3, 6, 5), (4, 3, 3, 3), {"padding": 1}, {"Forward", "BackwardFilter"}),
        ((1, 3, 9, 9), (2, 3, 2, 3), {"stride": 2, "dilation": 2}, {"Forward"}),
    ],
)
@simulated
def test_convolutions_and_their_gradients_go_to_cudnn(image, filters, options, directions):
    import torch

    def both(x, w, cotangent):
        y, pull = canela.vjp(lambda x, w: canela.nn.conv2d(x, w, **options), x, w)
        return y, *pull(cotangent)

    x, w = normal(image, filters)
    tensors = [torch.tensor(each, requires_grad=True) for each in (x, w)]
    y = torch.conv2d(*tensors, **options)
    (cotangent,) = normal(y.shape)
    expected = y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(cotangent))
    compiled = canela.jit(both, target="cuda")
    for _ in range(2):
        for got, want in zip(compiled(x, w, cotangent), expected, strict=True):
            assert_close(got, want.numpy())
    assert {name for name in ALL if CALLS[name]} == directions and CALLS["replay"]
