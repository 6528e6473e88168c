"""Kernels from other fields, with awkward sizes, axes and types, in the form of `workloads`."""

import numpy as np

from benchmarks.race import normal


def cast(xp, x, name):
    return x.to(getattr(xp, name)) if xp.__name__ == "torch" else x.astype(name)


def integers(*shapes, high, dtype):
    def build():
        rng = np.random.default_rng(0)
        return [rng.integers(0, high, shape).astype(dtype) for shape in shapes]

    return build


def greyscale(xp, image):
    r, g, b = (cast(xp, image[..., k], "float32") for k in range(3))
    return cast(xp, 0.299 * r + 0.587 * g + 0.114 * b + 0.5, "uint8")


def sobel(xp, x):
    across = x[:-2] + 2 * x[1:-1] + x[2:]
    down = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    gx, gy = across[:, 2:] - across[:, :-2], down[2:] - down[:-2]
    return xp.sqrt(gx * gx + gy * gy)


def downsample(xp, image):
    height, width, channels = image.shape
    return xp.mean(image.reshape(height // 2, 2, width // 2, 2, channels), axis=(1, 3))


def fir_filter(xp, signal, taps):
    return sum(taps[k] * signal[k : signal.shape[0] - 10 + k] for k in range(11))


def power_spectrum(xp, pairs):
    return 10 * xp.log10(xp.sum(pairs * pairs, axis=-1) + 1e-12)


def moments(xp, x):
    centred = x - xp.mean(x)
    square = centred * centred
    return xp.mean(square), xp.mean(square * centred), xp.mean(square * square)


def kernel_density(xp, grid, samples):
    gap = (grid[:, None] - samples[None, :]) / 0.3
    return xp.mean(xp.exp(-0.5 * gap * gap), axis=1)


def value_range(xp, x):
    return xp.amax(x, axis=1) - xp.amin(x, axis=1)


def black_scholes(xp, spot, strike, years):
    def cdf(d):
        k = 1 / (1 + 0.2316419 * xp.abs(d))
        series = k * (
            0.31938153
            + k * (-0.356563782 + k * (1.781477937 + k * (k * 1.330274429 - 1.821255978)))
        )
        tail = 0.3989422804014327 * xp.exp(-0.5 * d * d) * series
        return xp.where(d > 0, 1 - tail, tail)

    spot, strike, years = xp.abs(spot) + 50, xp.abs(strike) + 50, xp.abs(years) + 0.1
    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(spot / strike) + 0.065 * years) / spread
    return spot * cdf(d) - strike * xp.exp(-0.02 * years) * cdf(d - spread)


def asian_option(xp, shocks):
    paths = 100 * xp.exp(xp.cumsum(0.0001 + 0.01 * shocks, axis=1))
    return xp.mean(xp.clip(xp.mean(paths, axis=1) - 100, 0, None))


def gravity(xp, positions, masses):
    gap = positions[None, :, :] - positions[:, None, :]
    square = xp.sum(gap * gap, axis=-1) + 0.01
    return xp.sum(gap * (masses / (square * xp.sqrt(square)))[:, :, None], axis=1)


def unit_vectors(xp, v):
    return v / xp.sqrt(xp.sum(v * v, axis=-1, keepdims=True))


def laplacian_3d(xp, u):
    c = slice(1, -1)
    sides = u[2:, c, c] + u[:-2, c, c] + u[c, 2:, c] + u[c, :-2, c] + u[c, c, 2:] + u[c, c, :-2]
    return sides - 6 * u[c, c, c]


def symmetrise(xp, a):
    return 0.5 * (a + a.T)


def life(xp, board):
    rows = board[:-2] + board[1:-1] + board[2:]
    count = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    return (count == 3) | ((count == 4) & (board[1:-1, 1:-1] == 1))


def hash_mix(xp, keys):
    keys = (keys ^ (keys >> 16)) * 73244475
    keys = (keys ^ (keys >> 16)) * 73244475
    return (keys ^ (keys >> 16)) & 1023


def group_norm(xp, x, gain):
    groups = x.reshape(x.shape[0], 32, -1)
    centred = groups - xp.mean(groups, axis=-1, keepdims=True)
    scaled = centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)
    return scaled.reshape(x.shape) * gain[:, None, None]


def channel_softmax(xp, x):
    e = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    return e / xp.sum(e, axis=1, keepdims=True)


def quantise_blocks(xp, x):
    blocks = x.reshape(-1, 32)
    scale = xp.amax(xp.abs(blocks), axis=-1, keepdims=True) / 127
    return cast(xp, xp.round(blocks / scale), "int8"), scale


def lstm_gates(xp, gates, cell):
    i, f, g, o = (gates[:, k * 257 : (k + 1) * 257] for k in range(4))
    cell = cell / (1 + xp.exp(-f)) + xp.tanh(g) / (1 + xp.exp(-i))
    return xp.tanh(cell) / (1 + xp.exp(-o)), cell


WORKLOADS = {
    fn.__name__: (fn, inputs)
    for fn, inputs in [
        (greyscale, integers((1081, 1921, 3), high=256, dtype=np.uint8)),
        (sobel, normal((1501, 2003))),
        (downsample, normal((1080, 1920, 3))),
        (fir_filter, normal(300_007, 11)),
        (power_spectrum, normal((999, 1025, 2))),
        (moments, normal(20_000_003, dtype=np.float64)),
        (kernel_density, normal(1001, 5003, dtype=np.float64)),
        (value_range, normal((37, 365, 301))),
        (black_scholes, normal(*[500_009] * 3, dtype=np.float64)),
        (asian_option, normal((10_007, 253), dtype=np.float64)),
        (gravity, normal((1500, 3), 1500)),
        (unit_vectors, normal((1_000_003, 3))),
        (laplacian_3d, normal((131, 133, 135), dtype=np.float64)),
        (symmetrise, normal((2001, 2001))),
        (life, integers((3001, 3001), high=2, dtype=np.uint8)),
        (hash_mix, integers(100_003, high=2**31, dtype=np.int32)),
        (group_norm, normal((2, 320, 63, 63), 320)),
        (channel_softmax, normal((4, 21, 129, 129))),
        (quantise_blocks, normal((1024, 4096))),
        (lstm_gates, normal((64, 1028), (64, 257))),
    ]
}
