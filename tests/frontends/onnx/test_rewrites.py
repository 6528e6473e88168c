import numpy as np
import pytest

from canela.frontends.onnx.folding import fold_constants
from canela.graph import nodes, ops
from canela.graph.builder import Builder
from canela.runtime import pipeline
from canela.types.dtypes import FLOAT32
from tests.frontends.onnx.models import agrees, normal, parse


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that reach the pipeline."""
    graphs, prepare_graph = [], pipeline.prepare_graph

    def recording(graph, target):
        graphs.append(graph)
        return prepare_graph(graph, target)

    monkeypatch.setattr(pipeline, "prepare_graph", recording)
    return graphs


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.nodes)


@pytest.mark.parametrize(
    ("product", "x", "w"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(x, w, b)", (2, 3, 5, 5), (4, 3, 3, 3)),
        ("Conv<group = 2>(x, w)", (2, 4, 5, 5), (4, 2, 1, 1)),
        ("Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, b)", (2, 3), (4, 3)),
        ("Gemm(x, w)", (2, 3), (3, 4)),
    ],
)
def test_batch_norm_moves_into_the_weights(compiled, product, x, w):
    statistics = {name: normal(4, seed=k) ** 2 + 0.1 for k, name in enumerate("bstmv")}
    proto = parse(
        f"""g (float{list(x)} x) => (float[] y) {{
            p = {product}
            y = BatchNormalization<epsilon = 0.01>(p, s, t, m, v)
        }}""",
        w=normal(*w),
        **statistics,
    )
    agrees(proto, {"x": normal(*x)})
    assert count(compiled[0], nodes.Map) == 1 + ("alpha" in product)


def test_sibling_products_become_one(compiled):
    proto = parse(
        """g (float[b,n,6] x) => (float[] q, float[] k, float[] v) {
            p = MatMul(x, wq)
            q = Add(bias, p)
            turned = Transpose(wk)
            k = MatMul(x, turned)
            v = MatMul(x, wv)
        }""",
        wq=normal(6, 4),
        wk=normal(5, 6),
        wv=normal(6, 1),
        bias=normal(4),
    )
    agrees(proto, {"x": normal(1, 3, 6)}, {"x": normal(2, 7, 6)})
    assert [count(graph, nodes.Contract) for graph in compiled] == [1, 1]


def test_folding_copies_no_view_and_writes_out_no_broadcast():
    weights, row = normal(300, 300), normal(300)
    with Builder() as builder:
        x = ops.parameter("x", (300, 300), FLOAT32)
        turned = ops.transpose(ops.constant(weights), (1, 0))
        doubled = ops.constant(row) * 2
        outer = ops.expand_dims(doubled, [1]) + doubled
        graph = fold_constants(builder.finish([x * turned + outer]), lambda: None)
    first, second = (n.op.value for n in graph.nodes if isinstance(n.op, nodes.Constant))
    assert first is weights
    np.testing.assert_array_equal(second, row * 2)
