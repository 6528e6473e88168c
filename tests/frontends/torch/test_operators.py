"""Operators against eager PyTorch. Those of a family share a graph, which keeps tracing short."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional as F

from canela.frontends.torch.decompositions import decompositions
from canela.frontends.torch.translate import find_operator
from tests.frontends.torch.eager import assert_agrees, compiled, may_fall_back, normal

F64 = torch.float64
EDGES = torch.tensor([0.0, -0.0, 1, -1, 2.5, -2.5, 1e-40, torch.inf, -torch.inf, torch.nan])
NUMERATORS, DIVISORS = torch.tensor([7, -7, 7, -7, 0, 1]), torch.tensor([2, 2, -2, -2, 3, -1])
ROWS = torch.tensor([[0, 2, 1], [3, 3, 0]])


def double(*shape, seed=0):
    return normal(*shape, dtype=F64, seed=seed)


def test_every_real_core_operator_is_defined():
    # These never reach a back end: they are traced away, or resolved to sizes.
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    missing = set()
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            target = getattr(getattr(torch.ops.aten, packet), overload or "default")
            traced_away = target._schema.is_mutable or target.has_kernel_for_dispatch_key(composite)
            defined = find_operator(target) or target in decompositions()
            if torch.Tag.core in target.tags and not (defined or traced_away):
                missing.add(packet)
    assert missing == {"_fft_c2r", "_fft_r2c"}


def test_special_values():
    def function(x):
        y = x.flip(0)
        return (
            [x.sign(), x.round(), x.relu(), x.clamp(-1, 2), x.maximum(y), x % y, x.fmod(y), x // y],
            [x**0.5, x**-2, x.sigmoid(), x.max(), x.argmax(), x.sort(descending=True, stable=True)],
        )

    assert_agrees(function, EDGES)


def test_integers_follow_pytorch():
    def function(a, b):
        small = a.to(torch.int8)
        return (
            [a / b, a // b, a.div(b, rounding_mode="trunc"), a % b, a.fmod(b), a**b, a << 2],
            [small * 100, small.sum(), small.cumsum(0), (a > 0).sum(), (a > 0) + (b > 0), a.sqrt()],
            [a < 0.5, small + a.sum(), small + a, a * 1.5, (a * 1.5).to(torch.uint8), a.any()],
        )

    assert_agrees(function, NUMERATORS, DIVISORS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_compute_in_float32(dtype):
    def function(x, w):
        wide = x.float()
        return x @ w, x.softmax(-1), x * 0.1, x > 0.1, x + wide, x * wide.sum(), F.gelu(x), x.sum()

    assert_agrees(function, normal(4, 300, dtype=dtype), normal(300, 5, dtype=dtype))


def test_scaled_updates_in_place():
    def function(a, b, n):
        a.addcmul_(b, b, value=0.1).addcdiv_(b, b + 9, value=-2).add_(b, alpha=b[0])
        return n.addcmul_(n, n, value=3)

    assert_agrees(function, normal(5), normal(5, seed=1), NUMERATORS)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.full)])
def test_scales_that_round_to_a_whole_number(dynamic):
    def function(x):
        return (
            F.interpolate(x[0], scale_factor=1.2, mode="linear"),
            F.interpolate(x, scale_factor=(1.5, 1.2), mode="bilinear"),
            F.interpolate(x[None], scale_factor=1.2, mode="trilinear"),
            F.interpolate(x, scale_factor=(1.2, 2.2)),
            torch.ops.aten.upsample_linear1d.vec(x[0], None, False, [1.2]),
            torch.ops.aten.upsample_bilinear2d(x, [3, 8], False, 1.1, None),
            torch.ops.aten.upsample_nearest2d.vec(x, [4, 8], None),
            F.interpolate(x.detach(), scale_factor=(50, 1.2)),
            F.interpolate(x[0].detach(), scale_factor=1.2),
            F.interpolate(x, scale_factor=(0.7, 1.2), mode="bicubic"),
            F.interpolate(x.detach(), scale_factor=(0.7, 1.2), mode="bilinear", antialias=True),
        )

    ours = compiled(function, dynamic=dynamic)
    for width in (4, 7) if dynamic else (4,):
        assert_agrees(function, double(1, 2, 3, width), gradients=True, ours=ours)


@pytest.mark.parametrize("gradients", [False, pytest.param(True, marks=pytest.mark.full)])
def test_complex_tensors_are_made_and_multiplied(gradients):
    def function(x, angle):
        turn, z = torch.polar(x[0, 0].abs(), angle), torch.complex(x, angle)
        rotated = torch.view_as_real(torch.view_as_complex(x[..., :2]) * turn[:3])
        return turn, z, torch.complex(x.mT, x.mT * 2), rotated, (z * z.conj() - 2j * z).abs()

    with may_fall_back() if gradients else nullcontext():
        assert_agrees(function, double(2, 3, 4), double(4), gradients=gradients)


@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_the_slope_of_a_grid_at_the_centres_of_pixels(border):
    def function(x, grid):
        return F.grid_sample(x, grid, padding_mode=border, align_corners=True)

    steps = torch.arange(-6, 7, dtype=F64) / 4
    grid = torch.cartesian_prod(steps, steps)[None, None]
    assert_agrees(function, double(1, 2, 3, 5), grid, gradients=True)


def test_triangular_systems_in_a_batch():
    def function(a, b):
        return torch.linalg.solve_triangular(a, b, upper=True, left=False, unitriangular=True)

    assert_agrees(function, double(2, 3, 3), double(2, 3, 3, seed=1), gradients=True)


def test_cases_that_pytorch_s_definitions_miss():
    def function(x, position):
        return (
            [torch.linspace(4.3, -9, n, dtype=t) for n in (0, 1, 7) for t in (torch.int64, F64)],
            [torch.bucketize(x[0], x.detach().sort()[0]), x.put(position, x[1] * 2), x.angle()],
        )

    assert_agrees(function, double(5), torch.tensor(-2), gradients=True)


def test_antialiased_bytes_are_exact_and_saturate():
    def function(x):
        return [
            F.interpolate(x, size, mode=mode, antialias=True)
            for mode, size in (("bicubic", (20, 7)), ("bilinear", (4, 17)))
        ]

    assert_agrees(function, (normal(1, 3, 9, 11) * 200 + 128).clamp(0, 255).byte())


def activations(x):
    names = "relu gelu silu mish elu selu softplus hardswish leaky_relu tanh sigmoid glu"
    return [getattr(F, name)(x) for name in names.split()], F.gelu(x, approximate="tanh")


def views(x):
    y = x.clone()
    y[1:, ::2] = x[0, :3] * 2
    y.diagonal(1).neg_()
    strided = (x + 1).as_strided((2, 3), (1, 5), 2) * 2
    pieces = torch.cat([*x.split([1, 3])[::-1], x.repeat(2, 1)]), x.unfold(1, 3, 2).sum(-1)
    return y, strided, pieces, x.roll(2, 1), x.tril(-1), F.pad(x, (2, -1, 0, 1), value=3.0)


def indexing(x, rows):
    cube, mask = x[:, :, None] * x[:, None], x > 0
    return (
        [x[rows], cube[rows, :, -rows], cube[:, rows[0], rows[1]], x.gather(1, rows)],
        [x.index_put((rows,), x[0], accumulate=True), x.scatter_add(1, rows, x[:2, :3])],
        [x.scatter_reduce(1, rows, x[:2, :3], "mean", include_self=False)],
        [x.masked_scatter(mask, cube), x.index_select(1, rows[1]), F.embedding(rows, x, 3)],
    )


def reductions(x):
    return (
        [x.var(1), torch.std_mean(x, 0, correction=0), x.logsumexp(1)],
        [x.min(0), x.topk(2), x.median(1), x.cummax(1), x.cumsum(0), x.norm(dim=1), x.amax()],
    )


def losses(x, rows):
    labels = torch.tensor([1, -100, 5, 0])
    return (
        F.cross_entropy(x, labels, label_smoothing=0.1),
        F.binary_cross_entropy_with_logits(x, x.detach().sigmoid().flip(0)),
        F.smooth_l1_loss(x, x.flip(1)),
        [F.embedding_bag(rows, x, mode=mode) for mode in ("sum", "mean", "max")],
        [torch.cdist(x, x[:2] + 1, 3), F.pdist(x)],
    )


def normalisations(x, scale):
    return (
        F.layer_norm(x, (6,), x[0, 0, 0], x[0, 0, 1]),
        F.group_norm(x, 2, scale, scale * 2),
        F.batch_norm(x, None, None, scale, None, training=True),
        F.batch_norm(x, scale.detach(), scale.detach().exp(), scale, scale),
        F.instance_norm(x),
        F.rms_norm(x, (6,)),
    )


def convolutions(x, w):
    return (
        F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), 1, (1, 2), 2),
        F.conv_transpose2d(x, w, None, 2, 1, 1),
        F.conv1d(x[0], w[:, 0, :1].repeat(1, 5, 1), padding="same"),
    )


def pooling(x):
    return (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool3d(x, 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_max_pool2d(x, (2, 4), return_indices=True),
    )


def resampling(x):
    grid = x[:, :2].permute(0, 2, 3, 1)
    return (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 4), mode="bilinear", align_corners=True),
        F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        [F.pad(x, (2, 1, -1, 3), mode) for mode in ("reflect", "replicate")],
    )


def attention(x):
    hidden = torch.arange(5)[:, None] > torch.arange(5)  # The first query sees no key.
    keys, values = x[:, :2] * 0.5, x[:, 2:]
    return (
        F.scaled_dot_product_attention(x, keys, values, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x, x.flip(2), x, hidden, scale=0.3),
        F.scaled_dot_product_attention(x[0], x[1], x[0], hidden),
    )


MATRIX, IMAGES = double(4, 6), double(2, 4, 5, 6)
FAMILIES = {
    activations: [MATRIX],
    views: [MATRIX],
    indexing: [MATRIX, ROWS],
    reductions: [MATRIX],
    losses: [MATRIX, ROWS],
    normalisations: [IMAGES, double(4)],
    convolutions: [IMAGES, double(4, 2, 3, 3)],
    pooling: [IMAGES],
    resampling: [IMAGES],
    attention: [IMAGES],
}
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)


@each_family
def test_values_and_gradients(family):
    assert_agrees(family, *FAMILIES[family], gradients=True)


@pytest.mark.full
@each_family
def test_values_with_symbolic_sizes(family):
    assert_agrees(family, *FAMILIES[family], ours=compiled(family, dynamic=True))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, n: n // (n - n), RuntimeError),
        (lambda x, n: x[n + 4], IndexError),
        (lambda x, n: F.embedding(n - 3, x), IndexError),
        (lambda x, n: x.gather(0, n[None] - 1), RuntimeError),
        (lambda x, n: F.cross_entropy(x[:2], n * 4), (IndexError, RuntimeError)),
    ],
)
def test_what_eager_raises_is_raised(function, error):
    for version in (function, compiled(function)):
        with pytest.raises(error):
            version(MATRIX, torch.tensor([0, 2]))


def test_random_operators_have_their_distributions():
    def function(x):
        weights = torch.tensor([1.0, 0.0, 3.0])
        draws = torch.rand_like(x), torch.randn_like(x), torch.randint(2, 5, x.shape)
        return *draws, torch.bernoulli(x / 4), weights.multinomial(len(x), True), torch.randperm(9)

    torch.manual_seed(0)
    *draws, order = compiled(function)(torch.ones(20_000))
    moments = torch.tensor([torch.std_mean(x.double())[::-1] for x in draws])
    expected = [(0.5, 12**-0.5), (0, 1), (3, (2 / 3) ** 0.5), (0.25, 3**0.5 / 4), (1.5, 3**0.5 / 2)]
    torch.testing.assert_close(moments, torch.tensor(expected, dtype=F64), atol=0.03, rtol=0)
    assert sorted(order.tolist()) == list(range(9))
