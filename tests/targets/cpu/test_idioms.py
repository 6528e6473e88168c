"""AVX-512's own instructions give the bits of the portable steps, which AVX2 runs."""

import numpy as np
import pytest

from canela.graph import ops
from canela.hardware.machine import runnable
from canela.pipeline import compile_graph
from canela.targets.cpu.target import Cpu
from tests.catalogue.native import differences
from tests.graphs import build


@pytest.mark.skipif(runnable()[0].name != "avx512", reason="needs AVX-512")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "instruction"), [("exp", "scalef"), ("exp10", "scalef"), ("log", "fixupimm")]
)
def test_an_idiom_changes_no_bit(name, instruction, dtype):
    anything = np.frombuffer(np.random.default_rng(0).bytes(1 << 18), dtype)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).max]
    x = np.concatenate(
        [np.array(edges, dtype), anything, np.linspace(-800, 800, 99_999, dtype=dtype)]
    )
    graph = build(lambda x: ops.apply(name, x), x)
    short, portable = (compile_graph(graph, Cpu(machine)) for machine in runnable()[:2])
    assert instruction in short.source
    assert not differences(name, *short.entry(x), *portable.entry(x), [x])
