import numpy as np
import pytest

from canela import pipeline
from canela.graph import ops
from canela.plan import records
from canela.recall import recall
from tests.graphs import build

X = np.arange(600, dtype=np.float32).reshape(6, 100) / 100


def run(weights, scale, rows):
    def program(x):
        ops.check(ops.reduce("minimum", x, [0, 1]) >= 0.0, ValueError, lambda: f"below {scale}")
        return [ops.matmul(x, ops.constant(weights)) * scale]

    return recall(build(program, X, symbolic=True), pipeline.find_target("cpu")).entry(rows)[0]


def test_a_recalled_plan_takes_the_new_graphs_weights_and_messages(monkeypatch):
    first, second = np.random.default_rng(0).random((2, 100, 16), np.float32)
    np.testing.assert_allclose(run(first, 2.0, X), X @ first * 2, rtol=1e-5)
    np.testing.assert_allclose(run(first, 3.0, X), X @ first * 3, rtol=1e-5)
    monkeypatch.delattr(pipeline, "lower_graph")
    np.testing.assert_allclose(run(second, 2.0, X[:4]), X[:4] @ second * 2, rtol=1e-5)
    with pytest.raises(ValueError, match=r"below 3\.0"):
        run(second, 3.0, -X)


def test_a_record_cannot_name_any_other_class():
    with pytest.raises(KeyError):
        records.decode(b'[[0],[["Path","x"]]]', [])
