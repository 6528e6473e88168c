"""The arrays that the calls are given, by name. Each has about `side * side` elements."""

import zlib

import numpy as np

_MAKERS = {
    "x y": lambda rng, side: rng.standard_normal(side * side),
    "positive": lambda rng, side: rng.uniform(0.1, 3, side * side),
    "unit": lambda rng, side: rng.uniform(0.01, 0.99, side * side),
    "sound": lambda rng, side: rng.uniform(-1, 1, side * side).astype(np.float32),
    "times": lambda rng, side: np.linspace(0, 10, side * side),
    "frequencies": lambda rng, side: rng.uniform(20, 8000, side * side),
    "degrees": lambda rng, side: rng.uniform(0, 89, side * side),
    "labels guesses": lambda rng, side: rng.integers(0, 5, side * side),
    "short": lambda rng, side: rng.standard_normal(side),
    "taps": lambda rng, side: rng.standard_normal(9),
    "square": lambda rng, side: rng.standard_normal((4, 4)),
    "matrix other": lambda rng, side: rng.standard_normal((side, side)),
    "gray spectrum": lambda rng, side: rng.uniform(0.01, 1, (side, side)),
    "rgb other_rgb": lambda rng, side: rng.uniform(0, 1, (side, side // 2, 3)),
    "points": lambda rng, side: rng.standard_normal((side * 4, 8)),
    "centres": lambda rng, side: rng.standard_normal((side // 4, 8)),
}
ARRAYS = {name: make for names, make in _MAKERS.items() for name in names.split()}


def array(name, side):
    return ARRAYS[name](np.random.default_rng(zlib.crc32(name.encode())), side)
