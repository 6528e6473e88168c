"""What is not selected contributes exactly zero, through any chain, and nothing else is hidden.

NumPy says what is selected: an element is if moving it moves the result.
"""

import numpy as np
import pytest
import scipy.special

import canela
from canela import nn
from canela.graph import nodes as op
from canela.graph.rewrite import all_nodes

N = 4
RNG = np.random.default_rng(0)
X, W, SCALES = RNG.uniform(0.5, 1.5, (3, N, N))
MASK = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]], bool)
ORDER = np.array([2, 0, 2, 1])


def assigned(key, x, values):
    y = x.copy()
    y[key] = values
    return y


def combined(ufunc, x, w):
    y = w.copy()
    ufunc.at(y, ORDER, x)
    return y


def convolved(x, w, **options):
    return nn.conv2d(x[None, None], w[None, None, :2, :2], **options)[0, 0]


CHAINS = {
    "nothing": lambda x, w: x,
    "maps": lambda x, w: np.tanh(x * w) / (x + 1) + x**2,
    "narrower": lambda x, w: np.sin(x.astype(np.float32)).astype(float),
    "complex": lambda x, w: np.log(x + 1j * w).imag,
    "transpose": lambda x, w: x.T * w,
    "reshape": lambda x, w: (x.reshape(2, 8).T * 2).reshape(N, N),
    "roll": lambda x, w: np.roll(x, 1, 1) * np.flip(x, 0),
    "broadcast": lambda x, w: x[1] * w + x[:, :1],
    "pad": lambda x, w: np.pad(x[1:3, ::2], 1, "edge") * w,
    "join": lambda x, w: np.concatenate([x[2:] * w[2:], np.exp(x[:2])]),
    "stencil": lambda x, w: assigned(np.s_[1:-1], x, x[2:] * x[:-2]),
    "overwrite": lambda x, w: assigned(np.s_[:, 2], x * x, w[0]),
    "windows": lambda x, w: np.lib.stride_tricks.sliding_window_view(np.tile(x, 2), 2, 1)[
        :, :N
    ].prod(-1),
    "gather": lambda x, w: x[ORDER] * w[:, ORDER],
    "scatter": lambda x, w: assigned(ORDER, w * x, x),
    "add at": lambda x, w: combined(np.add, x, w),
    "multiply at": lambda x, w: combined(np.multiply, x, w),
    "maximum at": lambda x, w: combined(np.maximum, x, w),
    "sort": lambda x, w: np.sort(x, 1),
    "row sum": lambda x, w: w * x.sum(1, keepdims=True),
    "column product": lambda x, w: w * x.prod(0),
    "row maximum": lambda x, w: w * x.max(1, keepdims=True),
    "maximum": lambda x, w: np.maximum(x, w) ** 2,
    "rectifier": lambda x, w: np.maximum(x, 1) @ w,
    "clip": lambda x, w: np.clip(x, 0.8, 1.2) * w,
    "cumsum": lambda x, w: x.cumsum(0),
    "cumprod": lambda x, w: x.cumprod(0),
    "running maximum": lambda x, w: np.maximum.accumulate(x, 1),
    "running logaddexp": lambda x, w: np.logaddexp.accumulate(x, 1),
    "softmax": lambda x, w: scipy.special.softmax(x, 1),
    "log softmax": lambda x, w: nn.log_softmax(x, 0),
    "logsumexp": lambda x, w: scipy.special.logsumexp(x, 1, w, True) * w,
    "standardise": lambda x, w: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
    "left factor": lambda x, w: x @ w,
    "right factor": lambda x, w: w @ x,
    "shared factor": lambda x, w: (x.reshape(2, 2, N) @ w).reshape(N, N),
    "batch of factors": lambda x, w: (x.reshape(N, 2, 2) @ w.reshape(N, 2, 2)).reshape(N, N),
    "two layers": lambda x, w: np.tanh(np.maximum(x @ w - 4, 0) @ w / 9),
    "convolution": lambda x, w: convolved(x, w, padding=((0, 1), (0, 1))),
    "strided convolution": lambda x, w: np.tile(convolved(x, w, stride=3, padding=1), (2, 2)),
    "depthwise": lambda x, w: nn.conv2d(
        x.reshape(1, N, 1, N), w[:, None, None, :3], padding=(0, 1), groups=N
    ).reshape(N, N),
    "pool": lambda x, w: nn.max_pool2d(x[None, None], 2, 1, ((0, 1), (0, 1)))[0, 0],
    "triangular": lambda x, w: canela.linalg.triangular_solve(x + 2 * np.eye(N), w),
    "right-hand sides": lambda x, w: canela.linalg.triangular_solve(w + 2 * np.eye(N), x),
    "determinants": lambda x, w: np.linalg.det(x.reshape(N, 2, 2))[:, None] * w,
    "solve": lambda x, w: np.linalg.solve(w + 3 * np.eye(N), x),
    "cond": lambda x, w: canela.cond(w[0, 0] > 0, lambda: x[:2].repeat(2, 0) * w, lambda: x),
    "cond not taken": lambda x, w: canela.cond(w[0, 0] < 0, lambda: x, lambda: x[0] * w),
}
SELECTORS = {
    "where": lambda y, mask: np.where(mask, y, 0),
    "mask": lambda y, mask: y[mask],
    "rows": lambda y, mask: y[mask.any(1)],
    "slice": lambda y, mask: y[:2, 1:3],
    "element": lambda y, mask: y[2, 1],
    "gather": lambda y, mask: y[np.arange(N), mask.argmax(1)][::2],
    "masked assignment": lambda y, mask: assigned(~mask, y, 1),
    "piecewise": lambda y, mask: np.piecewise(y, [mask], [np.square, 1]),
    "where=": lambda y, mask: np.exp(y / 9, where=mask, out=np.zeros((N, N))),
    "sum where=": lambda y, mask: y.sum(0, where=mask),
    "max": lambda y, mask: (y * SCALES).max(),
}


def runs():
    """Each chain meets three selectors, and each selector many chains."""
    selectors = list(SELECTORS)
    quick = {("maps", "where"), ("left factor", "mask"), ("cumprod", "slice"), ("cond", "where")}
    for position, chain in enumerate(CHAINS):
        turns = (selectors[(position + 4 * k) % len(selectors)] for k in range(2))
        for selector in dict.fromkeys(["where", *turns, *(s for c, s in quick if c == chain)]):
            marks = [] if (chain, selector) in quick else [pytest.mark.full]
            yield pytest.param(chain, selector, marks=marks)


def slopes(function, x, step=1e-3):
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([function(x + v) - function(x - v) for v in moves], x.shape) / (2 * step)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("chain", "selector"), list(runs()))
def test_only_what_is_selected_contributes(chain, selector):
    def loss(x, w=W, mask=MASK):
        return (SELECTORS[selector](CHAINS[chain](x, w), mask) ** 2).sum()

    def steep(pole, x, w, mask):
        return loss(x + np.sqrt(pole), w, mask)

    def curvature(*arguments):
        return (canela.grad(steep, 1)(*arguments) * SCALES).sum()

    @canela.jit
    def gradients(*arguments):
        return [canela.grad(f, (0, 1, 2))(*arguments) for f in (steep, curvature)]

    expected = slopes(loss, X, 1e-3 if chain == "narrower" else 1e-6)
    unselected = expected == 0
    first, second = gradients(np.zeros((N, N)), X, W, MASK)
    np.testing.assert_allclose(first[1], expected, 1e-3 if chain == "narrower" else 1e-5, 1e-6)
    np.testing.assert_array_equal(first[0][unselected], 0)
    np.testing.assert_array_equal(second[0][unselected], 0)
    assert not np.isfinite(first[0][~unselected]).any()
    for poison in (np.nan, np.inf, -np.inf):
        spoilt = np.where(unselected, poison, X)
        if outcome(loss, spoilt) == loss(X):
            found = gradients(np.zeros((N, N)), spoilt, W, MASK)
            for order, clean in zip(found, (first, second), strict=True):
                np.testing.assert_allclose(order[1:], clean[1:], 1e-12, 1e-12)


def outcome(function, x):
    try:
        return function(x)
    except np.linalg.LinAlgError:
        return None


def gradient_of(function, x):
    return canela.grad(lambda x: function(x).sum())(np.array(x, float))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(x[x > 0]),
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        lambda x: assigned(x > 0, 0 * x, np.sqrt(x[x > 0])),
        lambda x: np.piecewise(x, [x > 0], [np.sqrt, 0]),
        lambda x: np.sqrt(x, where=x > 0, out=np.zeros(3)),
        lambda x: np.fmax(np.sqrt(x), 1),
        lambda x: np.nanmax(np.sqrt(x)),
    ],
)
def test_a_root_of_the_positive_elements(function):
    assert gradient_of(function, [4, -1, 0]).tolist() == [0.25, 0, 0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.where(x < 1, np.sqrt(x), 0), [0, np.nan, np.inf]),
        (lambda x: np.sqrt(x) ** 2, [1, np.nan, np.nan]),
        (lambda x: np.sqrt(x) * np.where(x > 0, 1.0, 0.0), [0.25, np.nan, np.nan]),
        (lambda x: np.maximum(np.sqrt(x), 1), [0.25, np.nan, 0]),
        (lambda x: np.minimum(np.exp(x * 400), 2), [0, 400 * np.exp(-400), 400]),
    ],
)
def test_a_true_nan_or_infinity_shows(function, expected):
    np.testing.assert_allclose(gradient_of(function, [4, -1, 0]), expected, 1e-14)


def test_a_rectifier_drops_an_infinite_sample():
    samples = np.array([[1, 2], [-np.inf, 1]])
    assert gradient_of(lambda w: np.maximum(samples @ w, 0), [1, 1]).tolist() == [1, 2]


def test_missing_rows_are_left_out_at_every_size():
    @canela.jit
    def gradient(w, x):
        def loss(w):
            return (np.tanh(x @ w)[1:] ** 2)[~np.isnan(x[1:, 0])].sum()

        return canela.grad(loss)(w)

    for count in (5, 7, 12):
        x = RNG.normal(size=(count, N))
        x[0, 2] = x[3] = np.nan
        y = np.tanh((clean := np.delete(x, [0, 3], 0)) @ W)
        np.testing.assert_allclose(gradient(W, x), clean.T @ (2 * y * (1 - y * y)), 1e-12)


@pytest.mark.parametrize("sizes", [[8], [8, 6]])
def test_an_ordinary_network_copies_no_factor_to_guard_it(sizes, monkeypatch):
    def loss(parameters, images, labels):
        filters, hidden, classes = parameters
        x = np.maximum(nn.conv2d(images, filters, padding=1), 0)
        x = nn.max_pool2d(x, 2).reshape(len(images), -1)
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        x = x @ hidden
        x = (np.tanh(x[:, :5]) * x[:, 5:]).clip(0, 6)
        return -nn.log_softmax(x @ classes)[np.arange(len(labels)), labels].mean()

    graphs, prepare = [], canela.pipeline.simplify
    monkeypatch.setattr(
        canela.pipeline, "simplify", lambda graph: graphs.append(graph) or prepare(graph)
    )
    parameters = [RNG.normal(size=shape) for shape in [(2, 1, 3, 3), (8, 10), (5, 3)]]
    step = canela.jit(canela.grad(loss))
    for count in sizes:
        step.compile(parameters, np.ones((count, 1, 4, 4)), np.zeros(count, int))
    masks = [x for x in all_nodes(graphs[-1]) if x.dtype == bool and x.ndim]
    assert masks and not [x for x in masks if isinstance(x.op, op.Reduce | op.Scatter | op.Update)]
