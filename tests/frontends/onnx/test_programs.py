"""One program for all sizes, one copy of the weights, and a start from the cache."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import canela
from canela.frontends.onnx.compiler import Compiler
from canela.runtime import cache
from tests.exporting.hosts import hosted
from tests.frontends.onnx.models import agrees, normal, parse

W = normal(64, 512)
DENSE = "g (float[n, 64] x) => (float[n, 512] y) { y = MatMul(x, w) }"
WARM = """
import sys, numpy as np, canela.onnx
np.save(sys.argv[2], canela.onnx.load(sys.argv[1])(x=np.ones((7, 64), np.float32))["y"])
heavy = {"onnx", "ml_dtypes", "canela.pipeline", "canela.graph", "canela.catalogue", "canela.ir"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A model's file, and an empty cache."""
    monkeypatch.setenv("CANELA_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(parse(DENSE, w=W), tmp_path / "m.onnx")
    gc.collect()
    return tmp_path / "m.onnx"


def is_right(model, weights=W):
    x = normal(3, 64)
    return np.allclose(model(x=x)["y"], x.astype(float) @ weights, 0, 1e-4)


def stored(path):
    return list((path.parent / "cache" / "weights").glob("*"))


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("first", [0, 1, 9])
def test_one_program_serves_every_size_whichever_comes_first(first):
    proto = parse(
        """g (float[b, n, 4] x, float[b, p, 4] past) => (float[] y, float[] near) {
            all = Concat<axis=1>(past, x)
            turned = Transpose<perm=[0, 2, 1]>(all)
            scores = MatMul(x, turned)
            shares = Softmax(scores)
            mixed = MatMul(shares, all)
            y = Add(mixed, x)
            near = Slice(all, back, end, one)
        }""",
        back=ints(-5),
        end=ints(2**62),
        one=ints(1),
    )
    shapes = [(1, max(first, 1), first), (2, 7, 0), (1, 1, 1), (3, 1, 40), (1, 3, 1), (0, 2, 2)]
    calls = [{"x": normal(b, n, 4), "past": normal(b, p, 4, seed=1)} for b, n, p in shapes]
    assert agrees(proto, *calls).compilations == 1


def test_sizes_that_are_computed_in_floats_need_no_new_program():
    proto = parse(
        """g (float[1, 2, h, w] x) => (float[] y, float[] z) {
            shape = Shape(x)
            real = Cast<to=1>(shape)
            scaled = Mul(real, scales)
            wanted = Cast<to=7>(scaled)
            y = Resize<mode="linear">(x, "", "", wanted)
            z = Resize(x, "", scales)
        }""",
        scales=np.float32([1, 1, 1.7, 2]),
    )
    calls = [{"x": normal(1, 2, h, w)} for h, w in [(4, 4), (9, 2), (1, 5)]]
    assert agrees(proto, *calls).compilations == 1


def test_a_branch_on_a_size_is_one_program_if_both_sides_have_one_shape():
    proto = parse(
        """g (float[n, 2] x) => (float[] y) {
            length = Shape<end=1>(x)
            several = Greater(length, one)
            y = If(several) <
                then_branch=p () => (float[] a) { a = Neg(x) },
                else_branch=q () => (float[] b) { b = Exp(x) }>
        }""",
        one=ints(1),
    )
    assert agrees(proto, *({"x": normal(n, 2)} for n in (1, 4, 0, 2))).compilations == 1


def test_a_size_of_zero_in_a_reshape_keeps_the_old_size():
    proto = parse("""g (float[a, b, c] x) => (float[] y) {
        t = Transpose(x)  s = Shape(t)  y = Reshape(x, s) }""")
    agrees(proto, *({"x": normal(*shape)} for shape in [(2, 3, 4), (2, 0, 0), (4, 1, 2)]))


def test_an_axis_that_starts_to_broadcast_is_named_by_explain():
    proto = parse("g (float[a] x, float[b] z) => (float[] y) { [sum] y = Add(x, z) }")
    calls = [{"x": normal(a), "z": normal(b, seed=1)} for a, b in [(1, 1), (5, 5), (5, 1), (1, 3)]]
    text = agrees(proto, *calls).explain(**calls[1]).text
    assert "n0 = x.shape[0], n1 = z.shape[0]" in text
    assert "Add node sum: " in text.partition("as long as")[2]


def test_an_export_accepts_an_empty_axis(tmp_path):
    proto = parse(
        "g (float[p, 2] past, float[1, 2] x) => (float[] y) { y = Concat<axis=0>(past, x) }"
    )
    inputs = {"past": normal(3, 2), "x": normal(1, 2)}
    program = hosted(canela.onnx.load(proto), inputs, tmp_path, dynamic={"past": [0]})
    np.testing.assert_array_equal(program(normal(0, 2), inputs["x"])[0], inputs["x"])


def test_a_later_process_imports_no_compiler(path):
    assert is_right(canela.onnx.load(path))
    from canela.hardware.machine import host
    from canela.targets.cpu.runtime.image import runtime_image

    runtime_image(host(), cache.cached)  # In a checkout, the runtime itself may not be built.
    subprocess.run([sys.executable, "-c", WARM, path, path.with_name("y.npy")], check=True)
    np.testing.assert_allclose(np.load(path.with_name("y.npy")), [W.sum(0)] * 7, 0, 1e-4)


def test_new_weights_under_the_old_name_and_time_are_noticed(path):
    assert is_right(canela.onnx.load(path))
    before = path.stat()
    onnx.save(parse(DENSE, w=-W), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_right(canela.onnx.load(path), -W)


def test_new_external_data_is_noticed(path):
    onnx.save(parse(DENSE, w=W), path, save_as_external_data=True, location="w.bin")
    assert is_right(canela.onnx.load(path))
    path.with_name("w.bin").write_bytes((-W).tobytes())
    assert is_right(canela.onnx.load(path), -W)
    path.with_name("w.bin").write_bytes(b"short")
    with pytest.raises(canela.onnx.ModelError, match="truncated"):
        canela.onnx.load(path)


def test_programs_and_models_share_one_mapped_copy(path):
    text = "g (float[n, 64] x, int64[2] s) => (float[] y) { p = MatMul(x, w)  y = Reshape(p, s) }"
    models = [canela.onnx.load(parse(text, w=W)), canela.onnx.load(path)]
    for rows in (2, 4):
        models[0](x=normal(4, 64), s=ints(rows, -1))
    assert is_right(models[1])
    assert models[0].compilations == 2
    (file,) = stored(path)
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            assert maps.read().count(file.name) == 1


@pytest.mark.parametrize("damage", ["changed", "cut", "gone"])
def test_damaged_weights_cost_only_a_rebuild(path, damage):
    assert is_right(canela.onnx.load(path))
    gc.collect()
    (file,) = stored(path)
    data = file.read_bytes()
    file.write_bytes(data[:5000] + b"\x7f" * 4 + data[5004:] if damage == "changed" else data[:8])
    if damage == "gone":
        file.unlink()
    assert is_right(canela.onnx.load(path))
    assert file.read_bytes() == data


def test_the_weights_in_the_cache_are_bounded(path, monkeypatch):
    monkeypatch.setenv("CANELA_CACHE_WEIGHTS_MB", "1")
    models = [canela.onnx.load(parse(DENSE, w=W + k)) for k in range(12)]
    for _ in range(2):  # Those that were evicted are still mapped.
        assert all(is_right(model, W + np.float32(k)) for k, model in enumerate(models[:3]))
        for model in models:
            model(x=normal(1, 64))
    assert 0 < sum(file.stat().st_size for file in stored(path)) <= 1 << 20


def test_a_cache_that_cannot_be_written_does_no_harm(path):
    path.with_name("cache").write_text("a file")
    assert is_right(canela.onnx.load(path))


def test_sizes_that_do_not_fit_are_translated_once(monkeypatch):
    model = canela.onnx.load(parse("g (float[a] x, float[b] z) => (float[] y) { y = Add(x, z) }"))
    for _ in range(2):
        with pytest.raises(canela.onnx.ModelError, match=r"Add node y: .*\(2,\) \(3,\)"):
            model(x=normal(2), z=normal(3))
        monkeypatch.setattr(Compiler, "general", None)


def test_a_model_is_pickled_as_its_path_or_its_bytes(path):
    for source in (parse(DENSE, w=W), path.read_bytes(), path):
        model = canela.onnx.load(source, threads=1)
        assert is_right(model)
        pickled = pickle.dumps(model)
        assert is_right(pickle.loads(pickled))
    assert len(pickled) < 1000
    onnx.save(parse(DENSE, w=-W), path)
    with pytest.raises(canela.onnx.ModelError, match="has changed since"):
        pickle.loads(pickled)


def test_outputs_are_names_with_a_type_and_a_shape(path):
    for _ in range(2):
        (y,) = pickle.loads(pickle.dumps(canela.onnx.load(path).outputs))
        assert (y, y.name, y.dtype, y.shape) == ("y", "y", np.float32, ("n", 512))
