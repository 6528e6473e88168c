"""Random chains of operations, on random chunks, against NumPy. Integers make it exact."""

import dask
import dask.array as da
import numpy as np
import pytest

import canela


def random_step(random, shape):
    """One operation that suits an array of this shape."""
    axis, size = (k := int(random.integers(len(shape)))), shape[k]
    start, step = int(random.integers(size)), int(random.choice([1, 1, 2, -1, -2]))
    cut = (slice(None),) * axis + (slice(start, None, step),)
    order, picks = random.permutation(len(shape)).tolist(), random.integers(size, size=6)
    weights = random.integers(-2, 3, (shape[-1], 4))
    factor = next((f for f in (3, 2) if size % f == 0), 1)

    def assign(x):
        y = x.copy()
        y[cut] = x[cut] * 2 + 1
        return y

    steps = [
        lambda x: x[cut],
        lambda x: x.transpose(order),
        lambda x: x - x.sum(axis, keepdims=True),
        lambda x: x + x.max(axis, keepdims=True) - x.min(),
        lambda x: x + x.argmax(axis, keepdims=True),
        lambda x: x + np.flip(x, axis),
        lambda x: x + np.arange(shape[-1]),
        lambda x: np.sort(x, axis),
        lambda x: np.cumsum(x, axis),
        lambda x: np.concatenate([x, -x[cut]], axis),
        lambda x: np.take(x, picks, axis),
        lambda x: np.take_along_axis(x, x % size, axis),
        lambda x: x @ weights,
        lambda x: x @ np.swapaxes(x, -1, -2),
        lambda x: x.reshape(*shape[:axis], -1, factor, *shape[axis + 1 :]),
        lambda x: x.reshape(-1, shape[-1]),
        lambda x: x.reshape(shape[::-1]),
        assign,
    ]
    return steps[random.integers(len(steps))]


def random_chunks(random, size):
    if random.integers(3) == 0:
        return int(random.integers(1, size + 1))
    return tuple(np.diff([0, *sorted(random.integers(0, size + 1, random.integers(3))), size]))


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 6)) for seed in range(150)]
)
def test_a_random_program_gives_numpys_answer(seed):
    random = np.random.default_rng(seed)
    x = want = random.integers(-3, 4, random.choice([4, 6, 9, 12], random.integers(2, 4)))
    steps = []
    while len(steps) < 5:
        steps.append(random_step(random, want.shape))
        want = steps[-1](want)

    def program(x):
        for step in steps:
            x = step(x)
        return x

    chunked = da.from_array(x, tuple(random_chunks(random, size) for size in x.shape))
    budget = str(random.choice(["2KiB", "1MiB"]))
    with dask.config.set({"scheduler": "synchronous", "array.chunk-size": budget}):
        try:
            lazy = canela.jit(program)(chunked)
        except canela.UnsupportedError as refusal:
            assert "cannot be split" in str(refusal)
            lazy = canela.jit(program)(chunked.rechunk(-1))
        np.testing.assert_array_equal(lazy.compute(), want, strict=True)
