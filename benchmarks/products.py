"""Products, convolutions, attention and Cholesky, beside NumPy, PyTorch and XLA, in float32.

python -m benchmarks.products [-k REGEX]

Every operand is an argument, so no engine packs ahead of time. Images are NCHW.
"""

from functools import partial

import numpy as np

from benchmarks import race, report
from benchmarks.race import normal


def matmul(xp, a, b):
    return a @ b


def convolution(stride, padding):
    def forward(xp, x, w):
        if xp is np:
            import canela

            return canela.nn.conv2d(x, w, stride=stride, padding=padding)
        if xp.__name__ == "torch":
            return xp.nn.functional.conv2d(x, w, stride=stride, padding=padding)
        import jax

        return jax.lax.conv(x, w, (stride, stride), [(padding, padding)] * 2)

    forward.needs_library = True
    return forward


def backward(stride, padding):
    def gradients(xp, x, w, cotangent):
        if xp.__name__ == "torch":
            options = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, [True, True, False]
            return xp.ops.aten.convolution_backward(cotangent, x, w, None, *options)[:2]
        if xp is np:
            import canela as library
        else:
            import jax as library
        return library.vjp(partial(convolution(stride, padding), xp), x, w)[1](cotangent)

    gradients.needs_library = True
    return gradients


def attention(xp, q, k, v):
    if xp.__name__ == "torch":
        return xp.nn.functional.scaled_dot_product_attention(q, k, v)
    scores = q @ k.mT * 0.125
    e = xp.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


def cholesky(xp, a):
    return xp.linalg.cholesky(a)


def positive_definite(*shape):
    def build():
        (x,) = normal((*shape, 2 * shape[-1]))()
        return [x @ x.mT]

    return build


def _convolutions():
    for channels, size, filters, window, stride in [
        (3, 224, 64, 7, 2),
        (64, 56, 64, 3, 1),
        (256, 56, 64, 1, 1),
        (256, 14, 256, 3, 1),
        (512, 7, 2048, 1, 1),
    ]:
        name = f"{window}x{window} {channels}>{filters} at {size}"
        shapes = (4, channels, size, size), (filters, channels, window, window)
        yield f"conv {name}", (convolution(stride, window // 2), normal(*shapes))
        if stride == 1 and filters <= 256:
            result = (4, filters, size, size)
            yield f"conv backward {name}", (backward(stride, window // 2), normal(*shapes, result))


WORKLOADS = {
    **{f"square {n}": (matmul, normal((n, n), (n, n))) for n in (64, 256, 1024, 2048)},
    **{
        f"{rows}x{depth} by {depth}x{columns}": (matmul, normal((rows, depth), (depth, columns)))
        for depth, columns in ((768, 768), (768, 3072), (3072, 768))
        for rows in (1, 8, 128)
    },
    **dict(_convolutions()),
    **{f"attention {n}": (attention, normal(*[(1, 12, n, 64)] * 3)) for n in (128, 512, 2048)},
    "cholesky 512 of 16": (cholesky, positive_definite(512, 16)),
    "cholesky 1024": (cholesky, positive_definite(1024)),
}


def on_numpy(function, arrays):
    return None if hasattr(function, "needs_library") else race.on_numpy(function, arrays)


ENGINES = race.ENGINES | {"NumPy": on_numpy}


def main():
    peers = ["PyTorch", "NumPy", "XLA"]
    options = race.parser(__doc__, ["Canela", *peers]).parse_args()
    times = race.race("benchmarks.products", options)
    report.table("Library calls", times, peers, columns=report.shares("benchmarks.products", times))


if __name__ == "__main__":
    main()
