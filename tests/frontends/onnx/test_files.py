import os
import resource

import numpy as np
import onnx
import pytest

import canela
from canela.onnx import ModelError
from tests.frontends.onnx.models import normal, parse

WEIGHTS = normal(200, 100)


def adder():
    return parse("g (float[100] x) => (float[200,100] y) { y = Add(x, w) }", w=WEIGHTS)


def saved(folder, model):
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def external(folder, location, **entries):
    model = adder()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(folder, model)


def refusal(path, error=ModelError):
    with pytest.raises(error) as caught:
        canela.onnx.load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def assert_adds(path):
    x = normal(100)
    np.testing.assert_array_equal(canela.onnx.load(path)(x=x)["y"], x + WEIGHTS)


def test_weights_are_read_at_any_alignment(tmp_path):
    for padding in range(4):
        model = adder()
        model.producer_name = "p" * padding
        assert_adds(saved(tmp_path / str(padding), model))


def test_external_data_is_read_at_its_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"12345" + WEIGHTS.tobytes())
    assert_adds(external(tmp_path, "w.bin", offset=5))


def test_links_into_one_store_are_followed(tmp_path):
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    model = external(store, "w.bin")
    (store / "0123").write_bytes(WEIGHTS.tobytes())
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to(model)
    (snapshot / "w.bin").symlink_to(store / "0123")
    assert_adds(snapshot / "m.onnx")


def test_external_data_outside_the_folder_is_refused(tmp_path):
    outside, folder = tmp_path / "outside.bin", tmp_path / "model"
    outside.write_bytes(WEIGHTS.tobytes())
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    for location in ("../outside.bin", outside, "link.bin", "a/../../outside.bin"):
        assert "outside the model's folder" in refusal(external(folder, location))


def test_faulty_external_data_is_named(tmp_path):
    assert "'w.bin' of tensor 'w' is missing" in refusal(external(tmp_path, "w.bin"))
    (tmp_path / "w.bin").write_bytes(b"short")
    assert "truncated" in refusal(external(tmp_path, "w.bin"))
    assert "malformed" in refusal(external(tmp_path, "w.bin", offset=-1))
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(external(tmp_path, "pipe"))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    whole.opset_import.pop()
    data, path = whole.SerializeToString(), tmp_path / "m.onnx"
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        assert "truncated" in refusal(path)


def test_what_is_not_a_model_is_named(tmp_path):
    path = tmp_path / "m.onnx"
    assert "No such file" in refusal(path)
    path.touch()
    assert "empty" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "git lfs pull" in refusal(path)


@pytest.mark.parametrize("dims", [[1 << 20, 1 << 20], [1 << 62, 1 << 62], [-1, 100]])
def test_an_absurd_size_is_refused(tmp_path, dims):
    model = adder()
    model.graph.initializer[0].dims[:] = dims
    assert "tensor 'w' declares" in refusal(saved(tmp_path, model))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, z)", "'z', which nothing defines"),
        ("y = Relu(x)  y = Neg(x)", "'y' twice"),
    ],
)
def test_a_malformed_graph_is_refused(tmp_path, nodes, cause):
    model = parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")
    assert cause in refusal(saved(tmp_path, model))


def test_all_unsupported_operators_are_listed(tmp_path):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = local.Frob(x)
        y = If(c) <then_branch = t () => (float[2] r) { r = local.Twiddle(a) },
                   else_branch = e () => (float[2] s) { s = StringNormalizer(a) }>
    }""")
    message = refusal(saved(tmp_path, model), canela.UnsupportedError)
    assert message.endswith("operators: StringNormalizer, local.Frob, local.Twiddle")


def test_a_file_rewritten_while_in_use_is_noticed(tmp_path):
    path = saved(tmp_path, adder())
    model = canela.onnx.load(path)
    model(x=normal(100))
    path.write_bytes(b"")
    with pytest.raises(ModelError, match="rewritten"):
        model(x=normal(100))


def test_more_files_of_external_data_than_descriptors(tmp_path):
    weights = {f"w{k}": normal(17_000 if k % 4 else 300, seed=k) for k in range(80)}
    sums = " ".join(f"s{name} = ReduceMax({name})" for name in weights)
    total = f"y = Sum(x, {', '.join(f's{name}' for name in weights)})"
    model = parse(f"g (float[1] x) => (float[1] y) {{ {sums} {total} }}", **weights)
    options = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, limits[1]))
    try:
        models = [canela.onnx.load(tmp_path / "m.onnx") for _ in range(5)]
        found = models[-1](x=np.float32([0]))["y"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_allclose(found, sum(w.max() for w in weights.values()), 1e-5)
