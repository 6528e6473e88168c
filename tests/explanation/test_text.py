import numpy as np
import pytest

import canela
from tests.targets.cuda.simulation.process import simulated

X = np.ones((512, 512), np.float32)


def softmax(x):
    top = x.max(-1, keepdims=True)
    unused_until_last = np.sqrt(x)
    e = np.exp(x - top)
    return e / e.sum(-1, keepdims=True) + unused_until_last


def test_lines_come_in_source_order_each_with_its_operations():
    lines = [line.strip() for line in str(canela.jit(softmax).explain(X)).splitlines()]
    first = softmax.__code__.co_firstlineno
    assert lines[0] == "1 kernel, 1 launch"
    assert [x.split(":")[:2] for x in lines[3:11:2]] == [
        ["test_text.py", str(first + k)] for k in (1, 2, 3, 4)
    ]
    assert lines[4:11:2] == ["max", "sqrt", "subtract, exp", "sum, divide, add"]


def test_a_cut_names_the_kernel_that_it_follows():
    text = str(canela.jit(lambda x: x - x.sum()).explain(np.ones((2048, 2048))))
    assert "not fused with kernel " in text


def test_promotion_to_float64_is_pointed_out_by_line():
    f = canela.jit(lambda x, scale: x * scale)
    assert "float64" not in str(f.explain(X, 2.0))
    assert "promoted to float64\n  test_text.py" in str(f.explain(X, np.float64(2)))
    assert "promoted" not in str(f.explain(X.astype(np.float64), np.float64(2)))


def test_times_need_a_profile():
    f = canela.jit(softmax)
    with pytest.raises(canela.CanelaError, match="profile=True"):
        f.explain(X).table()
    *_, heading, row = f.explain(X, profile=True).text.splitlines()
    assert "of peak" in heading and "100.0%" in row


@pytest.mark.parametrize(
    ("target", "calls"), [("cuda:sm_80", True), ("cuda:sm_80:generated", False)]
)
@simulated
def test_a_gpu_program_says_which_library_it_calls(target, calls):
    explanation = canela.jit(lambda x: np.exp(x @ x), target=target).explain(X)
    assert ("external call cuBLAS" in explanation.text) == calls
    assert ('class="name">cuBLAS gemm<' in explanation.html()) == calls
    assert explanation.html().count("Generated code") == len(explanation.program.kernels)
