"""First and second derivatives of every array function, against differences of NumPy's own values.

It walks `functions/cases.py`, in which every registered function must appear. Operands are
ordinary numbers, and then whole ones: those make zeros, ties, knots and points on the complex axes.
Only the results that NumPy shows to be smooth there are selected, so the rest must leak nothing.
"""

import numpy as np
import pytest

import canela
from tests.arrays.functions.cases import CASES, DECOMPOSITIONS, SCIPY_FFT, SCIPY_LINALG
from tests.arrays.functions.operands import builders, function_of

STEP = 2.0**-10
KINDS = [(dtype, whole) for dtype in (np.float64, np.complex128) for whole in (False, True)]
QUICK = ["np.interp(weights * 4", "logsumexp(weights", "np.piecewise", "np.nanvar(nans"]
CALLED = (DECOMPOSITIONS + SCIPY_FFT + SCIPY_LINALG).split("\n")
"""Their vectors have arbitrary phases, or they have no derivative: see `test_decompositions.py`."""
SHARPLY_BENT = "order in (0, 1, 3, -1,"
"""The differences need a shorter step there, to come within the tolerance themselves."""
SPECIAL_CASE = "np.where(m, "
"""It makes a special case of zero by itself, and so gets that branch's slope there."""


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    if np.dtype(getattr(tree, "dtype", int)) not in (np.float64, np.complex128):
        return []
    return [np.real(tree), np.imag(tree)][: 1 + (tree.dtype.kind == "c")]


def on_real_parts(function, operands):
    """A function from a list of real arrays to another, and its argument."""
    varied = [k for k, x in enumerate(operands) if leaves(x) and x.size]
    is_complex = {k: operands[k].dtype.kind == "c" for k in varied}
    is_scalar = {k: isinstance(operands[k], np.generic) for k in varied}

    def on_parts(parts):
        remaining = iter(parts)
        given = [x.copy("K") if isinstance(x, np.ndarray) else x for x in operands]
        for k in varied:
            given[k] = np.empty_like(operands[k])
            given[k].real = next(remaining)
            if is_complex[k]:
                given[k].imag = next(remaining)
            given[k] = given[k][()] if is_scalar[k] else given[k]
        return leaves(function(*given))

    return on_parts, [np.array(x) for k in varied for x in leaves(operands[k])]


def differences(function, point, direction):
    """For each result: two derivatives along the direction, and where it looks smooth."""
    moved = (
        [x + k * STEP * v for x, v in zip(point, direction, strict=True)] for k in range(-2, 3)
    )
    found = []
    for a, b, c, d, e in zip(*(function(x) for x in moved), strict=True):
        if len({np.shape(y) for y in (a, b, c, d, e)}) > 1:
            a = b = d = e = np.full_like(c, np.nan)
        third, fourth = e - 2 * d + 2 * b - a, e - 4 * d + 6 * c - 4 * b + a
        is_smooth = abs(third) + 100 * abs(fourth) < 2e-8 + 1e-9 * abs(c)
        first = ((d - b) - third / 6) / (2 * STEP)
        second = (d - 2 * c + b - fourth / 12) / STEP**2
        found.append((first, second, is_smooth))
    return found


def random_direction(point, rng):
    """Symmetric for a symmetric matrix, as the gradient of `cholesky` is."""
    moves = [rng.uniform(-0.5, 0.5, x.shape) * np.isfinite(x) for x in point]
    return [
        (v + v.T) / 2 if x.ndim == 2 and np.array_equal(x, x.T) else v
        for x, v in zip(point, moves, strict=True)
    ]


def expectations(function, point):
    """A direction; and for each result its weights, where it is smooth, and two derivatives."""
    rng = np.random.default_rng(0)
    u = random_direction(point, rng)
    firsts, seconds, smooth = map(list, zip(*differences(function, point, u), strict=True))
    for _ in range(12):
        # The median of three equal numbers is smooth along every line, but is not linear.
        v = random_direction(point, rng)
        others = (differences(function, point, d) for d in (v, [*map(np.add, u, v)]))
        for k, (alone, together) in enumerate(zip(*others, strict=True)):
            gap = firsts[k] + alone[0] - together[0]
            smooth[k] = np.array(smooth[k] & (abs(gap) < 1e-6 * (1 + abs(firsts[k]))))
    weights = [rng.uniform(0.5, 1, np.shape(first)) for first in firsts]
    return u, weights, smooth, [[*map(np.multiply, weights, x)] for x in (firsts, seconds)]


def runs():
    for case in (x for x in CASES if x not in CALLED and "gammaln" not in x):
        for dtype, whole in KINDS:
            if case[0] != "!" and not (case[0] == "~" and dtype is np.complex128):
                is_quick = whole and dtype is np.float64 and any(text in case for text in QUICK)
                name = f"{'whole ' * whole}{dtype.__name__}: {case}"
                marks = [] if is_quick else [pytest.mark.full]
                yield pytest.param(case.lstrip("~ "), dtype, whole, marks=marks, id=name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("case", "dtype", "whole"), list(runs()))
def test_two_derivatives_agree_with_numpy(case, dtype, whole, monkeypatch):
    if dtype is np.complex128 and SHARPLY_BENT in case:
        monkeypatch.setitem(globals(), "STEP", STEP / 2)
    original, names = function_of(case)
    operands = builders(names, dtype)[0]()
    if whole and SPECIAL_CASE not in case:
        operands = [rounded(name, x) for name, x in zip(names, operands, strict=True)]
    function, point = on_real_parts(original, operands)
    try:
        results = function(point)
    except (TypeError, ValueError):
        assert dtype is np.complex128
        pytest.skip("NumPy takes no complex numbers here")
    if not (point and results):
        pytest.skip("no float result depends on a float")
    direction, weights, smooth, expected = expectations(function, point)
    is_tied = whole or "repeats" in names
    assert is_tied or any(map(np.any, smooth)) or not any(np.isfinite(y).any() for y in results)

    def total(parts):
        terms = zip(function(parts), weights, smooth, strict=True)
        return sum(np.where(holds, y * w, 0).sum() for y, w, holds in terms) + 0.0

    def slope_of(f):
        def slope(x):
            pairs = zip(canela.grad(f)(x), direction, strict=True)
            return sum(np.where(v != 0, g * v, 0).sum() for g, v in pairs)

        return slope

    found = canela.jit(lambda x: [slope_of(total)(x), slope_of(slope_of(total))(x)])(point)

    def selected(arrays):
        return np.concatenate([np.asarray(x)[m] for x, m in zip(arrays, smooth, strict=True)])

    rounding = 2 * np.finfo(float).eps * abs(selected(results)).sum()
    for order, tolerance in ((1, 1e-8), (2, 1e-6)):
        terms = selected(expected[order - 1])
        error = tolerance * (10 + abs(terms).sum()) + rounding * (4 / STEP) ** order
        assert abs(found[order - 1] - terms.sum()) <= error


def rounded(name, x):
    if not leaves(x) or name == "definite":
        return x
    if name == "weights":
        return np.ceil(x / 2)
    return np.round(x / 2) + 0.0
