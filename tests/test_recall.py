import numpy as np
import pytest

from canela import pipeline, recall
from canela.graph import ops
from canela.plan import records
from tests.graphs import build

X = np.arange(600, dtype=np.float32).reshape(6, 100) / 100


def test_a_recalled_program_has_its_weights_and_messages():
    weights = np.random.default_rng(0).random((100, 64), np.float32)

    def function(x):
        message = "{{0}} has {} rows".format
        ops.check(
            ops.reduce("minimum", x, [0, 1]) >= 0.0,
            ValueError,
            message,
            [ops.size_value(x.shape[0])],
        )
        return [ops.matmul(x, ops.constant(weights))]

    program = pipeline.compile_graph(build(function, X, symbolic=True))
    names = [kernel.name for kernel in program.kernels]
    assert recall.recall(["a key"], []) is None
    recall.keep(["a key"], recall.Finished(program.plan, program.objects, names, "a fact"), [])
    entry, facts = recall.recall(["a key"], [])
    assert facts == "a fact"
    np.testing.assert_allclose(entry(X[:4])[0], X[:4] @ weights, rtol=1e-5)
    with pytest.raises(ValueError, match=r"^\{0\} has 6 rows"):
        entry(-X)


def test_a_record_cannot_name_any_other_class():
    with pytest.raises(KeyError):
        records.decode(b'[[0],[["Path","x"]]]', [])
