import numpy as np
import pytest

import canela
from canela.explanation import roofline

X = np.ones((96, 40), np.float32)


def totals(function, *args):
    profile = canela.jit(function).explain(*args, profile=True).profile
    assert all(timing.seconds > 0 for timing in profile.launches if timing.runs)
    return (
        profile,
        sum(x.bytes for x in profile.kernels),
        sum(x.operations for x in profile.kernels),
    )


def test_a_fused_kernel_moves_each_array_once():
    _, moved, operations = totals(lambda x, y: x * y + x, X, X + 1)
    assert (moved, operations) == (3 * X.nbytes, 2 * X.size)


def test_a_product_counts_two_operations_for_each_term():
    _, _, operations = totals(np.matmul, X, np.ones((40, 64), np.float32))
    assert operations == 2 * 96 * 40 * 64


def test_a_gather_is_not_charged_for_the_whole_table():
    table = np.ones((10_000, 8), np.float32)
    _, moved, _ = totals(lambda table, rows: table[rows], table, np.arange(4))
    assert 2 * 4 * 8 * 4 <= moved < 1000


def test_symbolic_sizes_are_counted_as_they_are_in_the_call():
    f = canela.jit(lambda x: -x)
    f(X[:5]), f(X[:6])
    (timing,) = f.explain(X[:50], profile=True).profile.launches
    assert timing.bytes == 2 * X[:50].nbytes


def test_launches_in_a_loop_count_each_pass_and_an_untaken_branch_none():
    def f(x):
        _, x = canela.while_loop(lambda s: s[0] < 7, lambda s: (s[0] + 1, s[1] * 2), (0, x))
        return canela.cond(x[0, 0] < 0, lambda: np.exp(x), lambda: x + 1)

    explanation = canela.jit(f).explain(np.ones((512, 512), np.float32), profile=True)
    runs = {explanation.title(x.kernel): x.runs for x in explanation.profile.kernels}
    assert runs["exp"] == 0
    assert [count for title, count in runs.items() if "multiply" in title] == [7]


def test_profiling_changes_neither_arrays_nor_outside_state():
    calls = []

    def f(x, y):
        x += 1
        y[...] = 5
        calls.append(1)

    base, other = np.zeros((8, 10)), np.zeros(6, ">f4")
    canela.jit(f).explain(base[::-2, 1::3], other, profile=True)
    assert not base.any() and not other.any() and not calls


def test_a_failed_check_is_raised():
    with pytest.raises(IndexError, match="index 500"):
        canela.jit(lambda x, i: x[i]).explain(X, np.array([500]), profile=True)


def test_only_the_cpu_is_profiled():
    with pytest.raises(canela.UnsupportedError, match="only programs for the cpu"):
        canela.jit(np.negative, target="cuda:sm_80").explain(X, profile=True)


def test_the_limits_are_measured_once():
    limits = roofline.measure()
    assert limits is roofline.measure()
    assert limits.bandwidth > 0 and limits.peak > 0
