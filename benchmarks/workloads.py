"""Twelve array programs as their users write them.

Each takes the array namespace first, so one text runs on NumPy, jax.numpy and torch.
"""

import numpy as np

from benchmarks.race import normal


def bias_gelu(xp, x, bias):
    h = x + bias
    return 0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def swiglu(xp, gate, up):
    return gate / (1 + xp.exp(-gate)) * up


def softmax(xp, x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def residual_layer_norm(xp, x, skip, gain, bias):
    h = x + skip
    centred = h - xp.mean(h, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * gain + bias


def rms_norm(xp, x, gain):
    return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain


def rotary(xp, x, cos, sin):
    a, b = x[..., :32], x[..., 32:]
    return xp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def log_sum_exp(xp, x):
    top = xp.amax(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=-1)) + top[:, 0]


def adam(xp, weight, grad, mean, root):
    mean = 0.9 * mean + 0.1 * grad
    square = 0.999 * root * root + 0.001 * grad * grad
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-3), mean, square


def standardize_columns(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0))


def haversine(xp, lat1, lon1, lat2, lon2):
    a = xp.sin((lat2 - lat1) / 2) ** 2
    a = a + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * xp.arcsin(xp.sqrt(xp.clip(a, 0.0, 1.0)))


def heat_step(xp, u):
    centre = u[1:-1, 1:-1]
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return centre + 0.1 * (around - 4 * centre)


def nearest_centroid(xp, points, centroids):
    gap = points[:, None, :] - centroids[None, :, :]
    return xp.argmin(xp.sum(gap * gap, axis=-1), axis=1)


WORKLOADS = {
    fn.__name__: (fn, inputs)
    for fn, inputs in [
        (bias_gelu, normal((512, 3072), 3072)),
        (swiglu, normal((2048, 2048), (2048, 2048))),
        (softmax, normal((12, 512, 512))),
        (residual_layer_norm, normal((2048, 768), (2048, 768), 768, 768)),
        (rms_norm, normal((2048, 768), 768)),
        (rotary, normal((4, 12, 512, 64), (512, 32), (512, 32))),
        (log_sum_exp, normal((256, 32000))),
        (adam, normal(*[4_000_000] * 4)),
        (standardize_columns, normal((20_000, 200))),
        (haversine, normal(*[1_000_000] * 4, dtype=np.float64)),
        (heat_step, normal((2048, 2048), dtype=np.float64)),
        (nearest_centroid, normal((20_000, 16), (64, 16))),
    ]
}
