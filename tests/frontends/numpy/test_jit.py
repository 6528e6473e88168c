import array
import functools
import multiprocessing
import pickle
import subprocess
import sys
import traceback
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import canela
from canela.frontends.numpy import jit as jit_module

X = np.arange(1.0, 7.0)
Pair = namedtuple("Pair", "left right")


@canela.jit
def affine(x, scale=2.0, *, shift=1):
    """Scales and shifts."""
    return x * scale + shift


@dataclass
class Layer:
    weights: np.ndarray

    @canela.jit
    def apply(self, x):
        return x * self.weights

    def __call__(self, x):
        return self.apply(x) + affine(x)

    @canela.jit
    @staticmethod
    def negate(x):
        return -x


class Exported:
    """An array of another library, known only through DLPack."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def test_it_looks_like_the_function_and_takes_its_arguments():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scales and shifts.")
    assert_array_equal(affine(X), X * 2 + 1)
    assert_array_equal(affine(shift=3, x=X), X * 2 + 3)
    assert_array_equal(canela.jit(target="cpu")(affine)(X, 0.5), X * 0.5 + 1)
    with pytest.raises(TypeError, match="missing 1 required"):
        affine()


def test_what_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="target='cpu'"):
        canela.jit("cpu")


def test_every_kind_of_callable_compiles():
    layer = Layer(X + 1)
    assert_array_equal(layer.apply(X), X * (X + 1))
    assert_array_equal(layer.negate(X), -X)
    assert_array_equal(canela.jit(layer)(X), X * (X + 1) + (X * 2 + 1))
    assert_array_equal(canela.jit(layer.__call__)(X), layer(X))
    assert_array_equal(canela.jit(functools.partial(affine, shift=X))(X), X * 3)
    assert_array_equal(canela.jit(np.add)(X, X), X + X)
    assert canela.jit(np.sum)(X) == 21


def test_compile_gives_the_program_that_the_call_then_uses():
    x, jitted = X.copy(), canela.jit(lambda x: np.add(x, 1, out=x))
    assert len(jitted.compile(x).kernels) >= 1
    assert_array_equal(x, X)
    assert jitted(x) is x
    assert jitted.compilations == 1
    assert "test_jit.py" in str(Layer(X).apply.explain(X))


def test_containers_go_in_and_come_out_fresh():
    def function(pair, table):
        shared = [pair.left + table["a"][0]]
        return {"pair": Pair(shared, shared), "layer": Layer(pair.right * 2), "rest": (None, "s")}

    jitted, arguments = canela.jit(function), (Pair(X, X + 1), {"a": [2]})
    first, second = jitted(*arguments), jitted(*arguments)
    assert repr(first) == repr(second) == repr(function(*arguments))
    assert first["pair"].left is first["pair"].right is not second["pair"].left


def test_a_closure_cannot_be_returned():
    with pytest.raises(canela.UnsupportedError, match="cannot leave"):
        canela.jit(lambda x: lambda: x)(X)


def test_floats_never_recompile_and_other_scalars_specialise_by_type():
    jitted, x = canela.jit(lambda x, s: x * s), np.arange(4, dtype=np.int8)
    for value in (0.5, -0.0, 7.25, float("inf")):
        assert_array_equal(jitted(x[1:], value), x[1:] * value, strict=True)
    assert jitted.compilations == 1
    for value in (1, True, np.float32(1), np.int64(1), 1j):
        assert_array_equal(jitted(x, value), x * value, strict=True)


def test_changing_sizes_and_ints_become_symbolic():
    jitted = canela.jit(lambda x, n: x.sum(axis=0) + n)
    for n in range(500):
        x = np.ones((2 + n % 23, 2 + n // 23))
        assert_array_equal(jitted(x, n), x.sum(axis=0) + n, strict=True)
    assert jitted.compilations <= 6


def test_an_int_that_python_needs_stays_right_once_symbolic():
    jitted = canela.jit(lambda n: ("ab" * n, list(range(n)), {n: n}, isinstance(n, int)))
    for n in range(6):
        assert jitted(n) == ("ab" * n, list(range(n)), {n: n}, True)


def test_the_oldest_specialisations_are_dropped(monkeypatch):
    monkeypatch.setattr(jit_module, "MOST_SPECIALISATIONS", 2)
    jitted = canela.jit(lambda word: word * 2)
    assert [jitted(word) for word in "abcca"] == ["aa", "bb", "cc", "cc", "aa"]
    assert jitted.compilations == 4


def test_other_arrays_are_written_without_a_copy(tmp_path):
    @canela.jit
    def double(x):
        np.asarray(x)[...] *= 2

    mapped = np.memmap(tmp_path / "mapped", np.float64, "w+", shape=6)
    mapped[:] = X
    exported, buffer, viewed = Exported(X.copy()), array.array("d", X), X.copy()
    for argument in (mapped, exported, buffer, memoryview(viewed)):
        double(argument)
    assert_array_equal([mapped, exported.values, buffer, viewed], [X * 2] * 4)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "named"),
    [
        (np.ma.masked_array, "MaskedArray"),
        (np.matrix, "matrix"),
        (lambda x: x.view(np.recarray), "recarray"),
        (lambda x: x.astype(object), "object"),
        (lambda x: x.astype(str), "string"),
    ],
)
def test_arrays_that_mean_something_else_are_refused_by_name(make, named):
    affine(X)
    with pytest.raises(canela.UnsupportedError, match=f"`x` is .*{named}"):
        affine(make(X))


def test_a_pure_numpy_function_runs_on_constants_and_is_otherwise_refused():
    def function(x):
        window = np.kaiser(len(x), 3)
        window[0] = 5
        return x * window

    assert_array_equal(canela.jit(function)(X), function(X))
    with pytest.raises(canela.UnsupportedError, match=r"numpy\.busday_offset"):
        canela.jit(lambda x: np.busday_offset(0, x))(X)


def test_a_traceback_leads_through_the_users_lines():
    def helper(x):
        return x + np.ones(2)

    with pytest.raises(ValueError, match="broadcast") as raised:
        canela.jit(lambda x: helper(x))(X)
    frames = traceback.extract_tb(raised.tb)
    assert "return x + np.ones(2)" in [frame.line for frame in frames]
    assert not any("capture" in frame.filename for frame in frames)


def test_threads_share_one_compilation_for_each_signature():
    jitted = canela.jit(lambda x, word: x * len(word))

    def work(i):
        word = "a" * (1 + i % 2)
        return np.array_equal(jitted(X + i, word), (X + i) * len(word))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(400)))
    assert jitted.compilations == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_calls_and_compiles():
    affine(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = pool.map_async(affine, [X, X.astype(np.int16)]).get(60)
    assert_array_equal(results, [X * 2 + 1] * 2)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(affine)) is affine
    assert pickle.loads(pickle.dumps(canela.jit(np.sum)))(X) == 21
    assert_array_equal(pickle.loads(pickle.dumps(Layer(X).apply))(X), X * X)


def test_a_function_of_the_main_script_pickles_by_name_and_cloudpickles_by_value():
    import cloudpickle

    script = (
        "import canela, cloudpickle, pickle, sys\n"
        "SCALE = 3\n"
        "@canela.jit\n"
        "def scaled(x): return x * SCALE\n"
        "assert pickle.loads(pickle.dumps(scaled))(2) == 6\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(scaled))"
    )
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert_array_equal(cloudpickle.loads(sent)(X), X * 3)


def test_a_function_handed_to_canela_is_recorded_even_if_wrapped_beforehand():
    state = {"scale": 2}
    gradient = canela.grad(lambda x: (x * x * state["scale"]).sum())
    runs = [gradient, canela.jit(gradient), canela.jit(lambda x: gradient(x))]
    for state["scale"] in (2, 5):
        assert_array_equal([run(X) for run in runs], [2 * X * state["scale"]] * 3)
