"""Builds small graphs by hand, and compares their compiled form with the NumPy interpreter."""

import numpy as np

from canela.graph import ops
from canela.graph.builder import Builder
from canela.graph.interpreter import interpret
from canela.pipeline import compile_graph
from canela.types import dtypes, sizes


def sample(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype is bool:
        return rng.random(shape) < 0.5
    if dtypes.is_integer(np.dtype(dtype)):
        return rng.integers(-100, 100, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def build(function, *arrays, symbolic=False):
    """With `symbolic`, every size above 1 is a symbol, and equal sizes are the same one."""

    def size(n):
        return sizes.symbol(f"n{n}", 2) if symbolic and n > 1 else n

    with Builder({size(n): n for x in arrays for n in x.shape if symbolic and n > 1}) as builder:
        inputs = [ops.parameter("x", tuple(map(size, x.shape)), x.dtype) for x in arrays]
        results = function(*inputs)
        return builder.finish(results if isinstance(results, list | tuple) else [results])


def run(function, *arrays, symbolic=False, target="cpu"):
    return compile_graph(build(function, *arrays, symbolic=symbolic), target).entry(*arrays)


def agree(function, *arrays, tolerance=0.0, symbolic=(False, True), target="cpu"):
    """Fixed and symbolic kernels give the interpreter's answer, and each other's bits."""
    answers = []
    for mode in symbolic:
        graph = build(function, *arrays, symbolic=mode)
        theirs, ours = [x.copy() for x in arrays], [x.copy() for x in arrays]
        expected = [*interpret(graph, theirs), *theirs]
        found = [*compile_graph(graph, target).entry(*ours), *ours]
        for got, want in zip(found, expected, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if dtypes.is_float(want.dtype):
                got, want = got.astype(np.float64), want.astype(np.float64)
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
            else:
                np.testing.assert_array_equal(got, want)
        answers.append(found)
    for first, last in zip(answers[0], answers[-1], strict=True):
        assert first.tobytes() == last.tobytes()
