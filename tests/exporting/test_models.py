"""Exported ONNX models."""

import numpy as np
import onnx
import pytest

import canela
from tests.exporting.hosts import Hosted, hosted
from tests.frontends.onnx.models import normal, parse


def test_a_model_keeps_its_weights_and_its_dynamic_axes(tmp_path):
    w, b = normal(70, 300), normal(300)
    text = "g (float[n, 70] x) => (float[n, 300] y) { h = MatMul(x, w) s = Add(h, b) y = Relu(s) }"
    model = canela.onnx.load(parse(text, w=w, b=b))
    program = hosted(model, {"x": normal(1, 70)}, tmp_path, dynamic={"x": {0: "n"}})
    for rows in (1, 31):
        x = normal(rows, 70)
        np.testing.assert_allclose(program(x)[0], np.maximum(x @ w + b, 0), atol=1e-4)


def test_names_become_distinct_identifiers_or_stay_text(tmp_path):
    names = ["a.b", "a/b", "int", "*/ #error x /* ??/\n\\", "é"]
    values = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [2]) for n in names]
    node = onnx.helper.make_node("Sum", names[:-1], names[-1:], name=names[3])
    graph = onnx.helper.make_graph([node], "g", values[:-1], values[-1:])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "3 d-net.v2.onnx")
    model, x = canela.onnx.load(tmp_path / "3 d-net.v2.onnx"), np.float32([1, 2])
    examples = dict.fromkeys(names[:-1], x)
    assert canela.export(model, examples, tmp_path).header.name == "model_3_d_net_v2.h"
    program = Hosted(canela.export(model, examples, tmp_path, "program"))
    np.testing.assert_array_equal(program(x, x, x, x)[0], 4 * x)


def test_a_random_model_takes_its_entropy_as_an_input(tmp_path):
    model = canela.onnx.load(parse("g () => (float[64] y) { y = RandomUniform<shape=[64]>() }"))
    program = hosted(model, {}, tmp_path)
    first, again, other = (program(np.uint64([[seed, 0]]))[0] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_an_input_whose_values_decide_an_axis_is_refused(tmp_path):
    text = "g (float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    with pytest.raises(canela.UnsupportedError, match="values of input 'axes'"):
        canela.export(canela.onnx.load(parse(text)), {"x": normal(2, 3), "axes": [0]}, tmp_path)
