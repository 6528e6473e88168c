"""Whatever the chunks, a call with Dask arrays gives what NumPy gives for the whole arrays."""

import ctypes
import ctypes.util
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import canela

RANDOM = np.random.default_rng(7)
X = RANDOM.normal(size=(24, 10))
W = RANDOM.normal(size=(10, 6))
LABELS = RANDOM.integers(0, 10, 24)
ROWS = ((7, 1, 0, 12, 4), 10)
BOTH = ((5, 13, 6), (3, 1, 6))


@pytest.fixture(autouse=True)
def one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def standardise(x):
    z = (x - x.mean(0)) / x.std(0)
    return z, np.tanh(z).sum(), (z * z).max(0)


def stencil(x):
    new = np.zeros_like(x)
    new[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] - x[1:-1, :-2]
    new[0] = x[-1] * 2
    return new


def tally(x):
    counts = np.ones(10)
    np.add.at(counts, LABELS, x[:, 3])
    return counts


def row_updates(x):
    y = x.copy()
    y[:, ::2] *= 3
    return y


QUICK = {
    "softmax": softmax,
    "standardise": standardise,
    "positions": lambda x: (np.argmax(np.round(x), 0), np.argmin(x), x.argmax(1)),
    "products": lambda x: (x @ W, x.T @ x, x @ x.T),
    "whole axes": lambda x: np.cumsum(np.sort(x, 0), 1),
    "slices": lambda x: (x[1:] - x[:-1], x[::-3, 2:8:2], x[9], x[3, 4]),
    "reshapes": lambda x: (x.reshape(6, 4, 10).sum(1), x.reshape(48, 5) * 2, x.T.ravel()),
    "stencil": stencil,
    "indices": lambda x: x * np.arange(24)[:, None] + x[np.arange(24), LABELS][:, None],
    "scatter": tally,
}
MORE = {
    "joins": lambda x: (np.concatenate([x, x[:3] * 2]), np.pad(x, 1), np.roll(x, 5, 0)),
    "stack": lambda x: np.stack([x, -x], 1),
    "row updates": row_updates,
    "takes": lambda x: (x[:, [3, 1, 1]], x[LABELS], W[np.argmax(x, 1)]),
    "along": lambda x: np.take_along_axis(x, np.argsort(x, 1), 1),
    "small sort": lambda x: np.median(x.sum(1)),
    "median": lambda x: np.median(x, 0),
    "truth": lambda x: ((x > 2).any(0), (x > -9).all(), (x > 0).sum(), x[x > 0].sum()),
    "integers": lambda x: ((x * 50).astype(np.int8).prod(0, np.int8), x.astype(np.int16).min()),
    "complex": lambda x: ((x + 1j * x[::-1]) ** 2, (x * 1j).sum(0)),
    "diagonal": lambda x: np.trace(x.T @ x),
    "gradient": lambda x: np.gradient(x, axis=0),
    "einsum": lambda x: np.einsum("ij,ik,j->k", x, x, W[:, 0]),
    "solve": lambda x: np.linalg.cholesky(x.T @ x),
    "covariance": lambda x: np.cov(x, rowvar=False),
    "missing": lambda x: np.nanmean(np.where(x > 1, np.nan, x), 0),
    "nan extremes": lambda x: (f := np.where(x > 1.5, np.nan, x), f.max(0), f.argmin(0)),
    "histogram": lambda x: np.histogram(x, 5, (-2, 2))[0],
    "search": lambda x: np.searchsorted(np.sort(W[:, 0]), x),
    "outer": lambda x: x[:, None, :] - x[None, :, :],
    "empty": lambda x: (x[:0], x[:0].sum(0)),
    "constant": lambda x: (np.ones(3), x.T),
    "iterated": lambda x: (y := x - x.mean(0) / 2) - y.mean(1, keepdims=True) - y.min(),
}
CASES = [
    pytest.param(function, chunks, id=f"{name}-{label}", marks=[pytest.mark.full] * slow)
    for name, function in (QUICK | MORE).items()
    for label, chunks in {"both": BOTH, "rows": ROWS, "even": (6, 5), "one": -1}.items()
    for slow in [label != "both" or name in MORE]
]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize(("function", "chunks"), CASES)
def test_the_answer_is_numpys_for_any_chunks(function, chunks):
    results = as_tuple(canela.jit(function)(da.from_array(X, chunks)))
    assert all(isinstance(result, da.Array) for result in results)
    for lazy, got, want in zip(results, dask.compute(*results), as_tuple(function(X)), strict=True):
        assert (lazy.shape, lazy.dtype) == (np.shape(want), want.dtype) == (got.shape, got.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


def test_nothing_is_computed_until_it_is_asked_for():
    loads = []

    def load(chunk):
        loads.append(chunk.shape)
        return chunk

    x = da.from_array(X, (8, 10)).map_blocks(load, meta=np.empty((0, 0)))
    result = canela.jit(softmax)(x)
    assert result.chunks == x.chunks and not loads
    result.blocks[1].compute()
    assert loads == [(8, 10)]


def test_an_array_far_larger_than_memory_is_traced_and_run_in_part():
    x = da.ones((1 << 26, 1 << 10), chunks=(1 << 14, -1), dtype=np.float32)
    result = canela.jit(lambda x: x.sum(1))(x)
    np.testing.assert_array_equal(result[-3:].compute(), np.full(3, 1024, np.float32))


def test_outside_state_is_read_at_the_call():
    state = {"weights": W.copy(), "scale": 2.0, "data": da.from_array(X, ROWS)}
    f = canela.jit(lambda: {"y": state["data"] @ state["weights"] * state["scale"], "rows": 24})
    first = f()
    state["weights"][:], state["scale"] = 1, 3.0
    second = f()
    np.testing.assert_allclose(first["y"].compute(), X @ W * 2, atol=1e-12)
    np.testing.assert_allclose(second["y"].compute(), X @ np.ones_like(W) * 3, atol=1e-12)
    assert first["rows"] == 24


def test_numpy_and_dask_arguments_mix_and_may_be_chunked_differently():
    f = canela.jit(lambda x, y, z, k: x[:, k] * y.T[:, 0] - z[:, 1])
    z = np.asfortranarray(X)[::-1]
    got = f(da.from_array(X, ROWS), da.from_array(X.T.astype(">f8"), (4, 9)), z, np.int64(2))
    np.testing.assert_array_equal(got.compute(), X[:, 2] * X[:, 0] - z[:, 1])
    assert type(f(X, X.T, z, 2)) is np.ndarray


def test_complex_and_half_arrays_keep_their_types():
    z, half = (X + 1j * X[::-1]).astype(np.complex64), X.astype(np.float16)
    f = canela.jit(lambda z, half: (z.conj() + 1, half.max(0)))
    for got, want in zip(
        dask.compute(*f(*(da.from_array(x, BOTH) for x in (z, half)))),
        f.function(z, half),
        strict=True,
    ):
        np.testing.assert_array_equal(got, want, strict=True)


def test_an_axis_that_must_be_whole_is_paid_for_by_cutting_another():
    x = RANDOM.normal(size=(64, 32))
    with dask.config.set({"array.chunk-size": "1KiB"}):
        result = canela.jit(lambda x: np.sort(x, 0))(da.from_array(x, (8, 32)))
    assert result.chunks == ((64,), (4,) * 8)
    np.testing.assert_array_equal(result.compute(), np.sort(x, 0))


@pytest.mark.parametrize(("reread", "loads"), [(False, 3), (True, 9)])
def test_each_pass_reads_the_source_again_when_told_to(reread, loads):
    seen = []
    x = da.from_array(X, (8, 10)).map_blocks(lambda c: seen.append(c) or c, meta=np.empty((0, 0)))
    with dask.config.set({"canela.reread": reread}):
        got = canela.jit(lambda x: ((x - x.mean(0)) / x.std(0)).max(0))(x).compute()
    np.testing.assert_allclose(got, ((X - X.mean(0)) / X.std(0)).max(0), rtol=1e-12)
    assert len(seen) == loads


def test_a_failed_check_in_one_chunk_is_raised_for_every_chunk():
    labels = np.array([0, 1, 2, 3, 77, 5])
    rows = canela.jit(lambda labels: W[labels])(da.from_array(labels, 2))
    with pytest.raises(IndexError, match="index 77 is out of bounds for axis 0 with size 10"):
        rows.blocks[0].compute()


def test_a_chunk_of_another_type_than_declared_is_an_error():
    x = da.from_array(X, ROWS).map_blocks(np.float32, dtype=np.float64)
    with pytest.raises(canela.CanelaError, match="float32"):
        canela.jit(softmax)(x).compute()


def test_a_registered_expansion_travels_and_a_pointer_does_not():
    twice = canela.register_intrinsic("dask_twice", expansion=lambda x: x * 2.0 + 1.0)
    np.testing.assert_array_equal(twice(da.from_array(X, ROWS)).compute(), X * 2 + 1)
    cbrt = ctypes.CDLL(ctypes.util.find_library("m")).cbrt
    root = canela.register_intrinsic("dask_root", prototypes="(float64) -> float64", pointer=cbrt)
    with pytest.raises(canela.UnsupportedError, match="dask_root"):
        root(da.from_array(X, ROWS))


def test_a_branch_on_a_total_runs_once():
    def f(x):
        means = x.mean(0)
        return x - canela.cond(means.sum() > -99, lambda: means * 2, lambda: means)

    got = canela.jit(f)(da.from_array(X, BOTH)).compute()
    np.testing.assert_allclose(got, X - X.mean(0) * 2, atol=1e-12)


def in_place(x):
    x += 1


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: np.sort(x, None), "`sort` needs all"),
        (lambda x: np.cumsum(x), "`running sum` needs all"),
        (lambda x: x[x > 0], r"x\[mask\]"),
        (in_place, "cannot write to an array in place"),
    ],
)
def test_what_cannot_be_split_is_refused_by_name_and_line(function, named):
    with pytest.raises(canela.UnsupportedError, match=rf"test_calls.py:\d+: .*{named}"):
        canela.jit(function)(da.from_array(X, ROWS))


def test_arrays_that_are_not_plain_are_refused():
    x, f = da.from_array(X, ROWS), canela.jit(softmax)
    with pytest.raises(canela.UnsupportedError, match="compute_chunk_sizes"):
        f(x[x[:, 0] > 0])
    with pytest.raises(canela.UnsupportedError, match="MaskedArray"):
        f(da.ma.masked_less(x, 0))
    with pytest.raises(canela.UnsupportedError, match="one of its chunks"):
        f.compile(x)


def test_a_model_runs_over_chunks_of_its_batch(tmp_path):
    weights, x = W.astype(np.float32), RANDOM.normal(size=(9, 4, 10)).astype(np.float32)
    nodes = [
        helper.make_node("Reshape", ["x", "flat"], ["rows"]),
        helper.make_node("MatMul", ["rows", "w"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4, 10])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(weights, "w"),
            numpy_helper.from_array(np.array([-1, 10]), "flat"),
        ],
    )
    (tmp_path / "m.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    y = canela.onnx.load(tmp_path / "m.onnx")(x=da.from_array(x, ((5, 1, 3), 4, 10)))["y"]
    assert y.chunks == ((20, 4, 12), (6,))
    np.testing.assert_allclose(y.compute(), softmax(x.reshape(-1, 10) @ weights), atol=1e-6)


def test_calls_with_numpy_arrays_never_import_dask():
    code = "import sys, canela, numpy; canela.jit(abs)(numpy.ones(3))"
    code += "; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
