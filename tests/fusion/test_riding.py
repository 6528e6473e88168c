"""A pass along a matrix's rows and one down its columns share a kernel, and keep their bits."""

from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import canela
from canela.targets.cpu import target as cpu
from canela.targets.cpu.runtime import library

ALONG = ["a @ x", "np.tanh(a @ x) - y", "a.max(1)", "(a * a).sum(1)", "a @ x + a.min(1)"]
DOWN = ["{} @ a", "a.T @ {}", "(a * {}[:, None]).max(0)", "(a - {}[:, None]).var(0)"]


def compiled(monkeypatch, function, cache_bytes):
    backend = cpu.Cpu(cache_bytes=cache_bytes)
    monkeypatch.setattr(cpu, "select", lambda *_: backend)
    return canela.jit(function)


def operands(rows, columns, dtype=np.float32):
    rng = np.random.default_rng(rows)
    return [rng.standard_normal(x).astype(dtype) for x in [(rows, columns), columns, rows]]


def assert_unchanged(monkeypatch, function, *calls):
    """Returns the last call's kernels that have riders."""
    apart = compiled(monkeypatch, function, None)
    bits = [apart(*arguments) for arguments in calls]
    fused = compiled(monkeypatch, function, 64 << 10)
    for arguments, before in zip(calls, bits, strict=True):
        exact = function(*(x.astype(np.float64) for x in arguments))
        for threads in (1, 3, None):
            library.set_threads(threads)
            for got, same, want in zip(fused(*arguments), before, exact, strict=True):
                assert_array_equal(got, same)
                assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())
    return [group for _, group in fused.compile(*calls[-1]).launches if group.riders]


@pytest.mark.parametrize("shape", [(2100, 300), (9000, 20)])
@pytest.mark.parametrize(
    "function",
    [lambda a, x, y: ((a @ x) @ a,), lambda a, x, y: (a.T @ y, a @ x)],
    ids=["normal_equations", "biconjugate"],
)
def test_two_products_read_their_matrix_once(monkeypatch, function, shape):
    assert assert_unchanged(monkeypatch, function, operands(*shape))


def test_a_row_that_needs_all_the_columns_does_not_ride(monkeypatch):
    assert not assert_unchanged(monkeypatch, lambda a, x, y: (a @ (y @ a),), operands(2100, 300))


def test_a_column_that_needs_later_rows_carries_none(monkeypatch):
    function = lambda a, x, y: (a.T @ (a @ x)[::-1],)  # noqa: E731
    assert not assert_unchanged(monkeypatch, function, operands(2100, 300))


@pytest.mark.parametrize(
    "seed", [pytest.param(k, marks=[pytest.mark.full] * (k > 3)) for k in range(30)]
)
def test_random_pairs_of_passes_keep_their_bits(monkeypatch, seed):
    random = Random(seed)
    parts = ["r", *(random.choice(DOWN).format(random.choice("ry")) for _ in range(1 + seed % 2))]
    text = f"lambda a, x, y: (lambda r: ({', '.join(parts)}))({random.choice(ALONG)})"
    dtype = random.choice([np.float32, np.float64])
    shapes = [(random.choice([2048, 2305, 4500]), random.choice([9, 70, 530])), (3001, 400), (5, 7)]
    calls = [operands(*shape, dtype) for shape in shapes[: 1 + 2 * (seed % 3 == 0)]]
    print(text, shapes[0], dtype)
    assert_unchanged(monkeypatch, eval(text, {"np": np}), *calls)


def test_both_passes_run_when_a_symbolic_matrix_has_few_rows():
    def both(a, x):
        return a.T @ (a @ x)

    jitted = canela.jit(both)
    for rows in (3000, 2100, 7, 255, 256):
        a, x = np.arange(rows * 10.0).reshape(rows, 10) % 7, np.arange(10.0)
        assert jitted(a, x).tolist() == both(a, x).tolist()
