"""The gradient and Hessian of every function of numbers, against mpmath.

The points are zeros, ties, the joins of piecewise formulas, and the axes of the complex plane.
Where a function has a kink or a pole, `test_conventions.py` says what is right.
"""

from itertools import combinations_with_replacement, product

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import canela
from canela.arrays.operators.complexes import COMPLEX
from canela.arrays.operators.reals import COMPOSED
from canela.arrays.operators.ufuncs import SCIPY_UFUNCS
from canela.catalogue import CATALOGUE
from canela.types.dtypes import FLOAT64


def trunc(x):
    return mp.sign(x) * mp.floor(abs(x))


def order(z):
    return z.real, z.imag


ANALYTIC = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "power": lambda a, b: a**b,
    "float_power": lambda a, b: a**b,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "log1p": lambda x: mp.log(1 + x),
    "expm1": lambda x: mp.exp(x) - 1,
    "sinc": lambda x: mp.sincpi(x),
    **{
        name: lambda x, name=name: getattr(mp, name.replace("arc", "a"))(x)
        for name in ["sqrt", "exp", "log", "log10"]
        + ["".join(parts) for parts in product(("", "arc"), ("sin", "cos", "tan"), ("", "h"))]
    },
}
OF_BOTH = ANALYTIC | {
    "conjugate": lambda x: mp.conj(x),
    "absolute": lambda x: abs(x),
    "sign": lambda x: mp.sign(x),
    "rint": lambda x: mp.nint(x),
    "angle": lambda x: mp.arg(x),
    **dict.fromkeys(["maximum", "fmax"], lambda a, b: max(a, b, key=order)),
    **dict.fromkeys(["minimum", "fmin"], lambda a, b: min(a, b, key=order)),
}
REAL = OF_BOTH | {
    "fabs": lambda x: abs(x),
    "floor": lambda x: mp.floor(x),
    "ceil": lambda x: mp.ceil(x),
    "trunc": trunc,
    "round_away": lambda x: trunc(x + mp.sign(x) / 2),
    "heaviside": lambda x, at_zero: at_zero if x == 0 else mp.mpf(x > 0),
    "copysign": lambda a, b: abs(a) if b >= 0 else -abs(a),
    "nextafter": lambda a, _: a,
    "spacing": lambda x: 2 ** (mp.floor(mp.log(abs(x), 2)) - 52),
    "fmod": lambda a, b: a - trunc(a / b) * b,
    "remainder": lambda a, b: a - mp.floor(a / b) * b,
    "floor_divide": lambda a, b: mp.floor(a / b),
    "divmod": lambda a, b: a + mp.floor(a / b) * (1 - b),
    "modf": lambda x: x,
    "frexp": lambda x: sum(mp.frexp(x)),
    "ldexp": lambda x: x * 8,
    "fma": lambda a, b, c: a * b + c,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: mp.radians(x)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: mp.degrees(x)),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "hypot": lambda a, b: mp.hypot(a, b),
    "arctan2": lambda a, b: mp.atan2(a, b),
    "exp10": lambda x: 10**x,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "log_expit": lambda x: -mp.log(1 + mp.exp(-x)),
    "logit": lambda x: mp.log(x / (1 - x)),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2),
    "erf": lambda x: mp.erf(x),
    "erfc": lambda x: mp.erfc(x),
    "ndtr": lambda x: mp.ncdf(x),
    "xlogy": lambda a, b: a * mp.log(b),
    "xlog1py": lambda a, b: a * mp.log(1 + b),
}
SPELLED_OUT = {
    "divmod": lambda a, b: sum(np.divmod(a, b)),
    "modf": lambda x: sum(np.modf(x)),
    "frexp": lambda x: sum(np.frexp(x)),
    "ldexp": lambda x: np.ldexp(x, 3),
}
EXPONENTS = [-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7.5, 9]

LINE = [0, 1, -1, 0.5, 2, -2, 3, 0.25, -0.75, 0.3, 0.65, 1e-4, -1e-9, 1 / np.pi, 25]
PLANE = [complex(a, b) for a in (0, 1, -1, 0.5, -2) for b in (0, 1, -1, 0.5, -2)] + [21, 1e-4j]
FEW = [0, 1, -2, 1j, -0.5j, 1 + 1j, 2, -0.5 + 2j]
STEP = mp.mpf(2) ** -80


def ours(name):
    if name in SPELLED_OUT:
        return SPELLED_OUT[name]
    homes = np, scipy.special, canela.intrinsics
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def derivatives(function, columns):
    """Of a function of each element: every first partial derivative, and then every second."""

    def by(k, f):
        return canela.grad(lambda *x: f(*x).sum(), k)

    @canela.jit
    def all_of_them(*x):
        pairs = combinations_with_replacement(range(len(x)), 2)
        return [by(k, function)(*x) for k in range(len(x))] + [
            by(j, by(k, function))(*x) for k, j in pairs
        ]

    return np.stack(all_of_them(*columns), -1)


def exact_derivatives(function, point):
    """The same by differences, or NaN where the two sides disagree or there is no real value."""

    def difference(side, axes, at):
        if not axes:
            value = function(*at)
            return mp.nan if isinstance(value, mp.mpc) else value
        moved = [x + side * STEP * (k == axes[0]) for k, x in enumerate(at)]
        return (difference(side, axes[1:], moved) - difference(side, axes[1:], at)) / (side * STEP)

    def derivative(axes):
        try:
            left, right = (float(difference(side, axes, point)) for side in (-1, 1))
        except (ZeroDivisionError, ValueError):
            return np.nan
        is_steady = abs(right) < 1e13 and abs(left - right) <= 1e-13 * (1 + abs(right))
        return right if is_steady else np.nan

    first = [derivative([k]) for k in range(len(point))]
    pairs = combinations_with_replacement(range(len(point)), 2)
    second = [derivative(pair) for pair in pairs]
    # A kink in any direction makes the rest a matter of convention.
    is_smooth = np.isfinite(first).all()
    return np.array(first + second) + (0 if is_smooth else np.nan)


def assert_exact(function, reference, points, dtype=np.float64, nudge=lambda x: x):
    points = np.array(points, dtype)
    with mp.workprec(400):
        exact = [exact_derivatives(reference, nudge([*map(mp.mpf, p.tolist())])) for p in points]
    found, exact = derivatives(function, [*points.T.copy()]), np.array(exact)
    defined = np.isfinite(exact)
    tolerance = 200 * np.finfo(dtype).eps
    largest = np.where(defined, abs(exact), 0).max(1, keepdims=True)
    wrong = defined & ~(abs(found - exact) <= tolerance * (1 + largest))
    assert defined.sum() >= 6
    assert [(points[k], j, found[k, j], exact[k, j]) for k, j in np.argwhere(wrong)] == []


def sampled(names, quick):
    return [pytest.param(x, marks=[] if x in quick else [pytest.mark.full]) for x in names]


@pytest.mark.parametrize("dtype", sampled([np.float64, np.float32], [np.float64]))
@pytest.mark.parametrize("name", sampled(REAL, ["power", "logaddexp", "xlogy", "logit", "sinc"]))
def test_a_real_function(name, dtype):
    count = REAL[name].__code__.co_argcount - len(REAL[name].__defaults__ or ())
    line = LINE if count == 1 else LINE[: 9 if count == 2 else 3]
    assert_exact(ours(name), REAL[name], [*product(line, repeat=count)], dtype)


@pytest.mark.parametrize("dtype", sampled([np.float32, np.float64], [np.float32]))
@pytest.mark.parametrize("exponent", sampled(EXPONENTS, [-2, 2.5]))
def test_a_constant_power(exponent, dtype):
    assert_exact(lambda x: x**exponent, lambda x: x**exponent, [[x] for x in LINE], dtype)


def test_a_power_with_one_exponent_for_all():
    slope = canela.grad(lambda y: (np.array([4.0, 9.0]) ** y).sum())(np.array(0.5))
    assert slope == pytest.approx(2 * np.log(4) + 3 * np.log(9), 1e-14)


@pytest.mark.parametrize("x", [1e-20, 1e-4, 1e-2, 0.3, 0.33])
def test_the_slope_of_sinc_is_precise_near_zero(x):
    with mp.workprec(400):
        exact = float(mp.diff(mp.sincpi, float(np.float32(x))))
    assert canela.grad(np.sinc)(np.float32(x)) == pytest.approx(exact, 1e-6, 0)


def assert_complex_exact(function, reference, points, is_analytic):
    def blend(z):
        return z.real * 0.75 + z.imag * 2

    def on_parts(f):
        pairs = lambda x: zip(x[::2], x[1::2], strict=True)  # noqa: E731
        return lambda *x: blend(f(*(a + 1j * b for a, b in pairs(x))))

    def off_the_cuts(parts):
        """+0 names the side of a branch cut, which mpmath has no way to say."""
        is_branch_point = abs(mp.mpc(*parts[:2])) in (0, 1) and 0 in parts[:2]
        return parts if is_branch_point else [x or STEP * 2**20 for x in parts]

    parts = [[part for z in point for part in (z.real, z.imag)] for point in points]
    nudge = off_the_cuts if is_analytic else lambda x: x
    assert_exact(on_parts(function), on_parts(reference), parts, nudge=nudge)


@pytest.mark.parametrize("name", sampled(OF_BOTH, ["exp", "log", "sqrt"]))
def test_a_complex_function(name):
    count = OF_BOTH[name].__code__.co_argcount - len(OF_BOTH[name].__defaults__ or ())
    points = [*product(PLANE if count == 1 else FEW, repeat=count)]
    assert_complex_exact(ours(name), OF_BOTH[name], points, name in ANALYTIC)


@pytest.mark.full
@pytest.mark.parametrize("exponent", [-2, 0, 0.5, 3, 2.5, 1j])
def test_a_constant_complex_power(exponent):
    assert_complex_exact(lambda z: z**exponent, lambda z: z**exponent, [[z] for z in PLANE], True)


def test_every_function_of_floats_is_covered():
    floats = {x.name for x in CATALOGUE.values() if any(p.result == FLOAT64 for p in x.prototypes)}
    reached_otherwise = {"where", "frexp_mantissa"}
    assert {*floats, *COMPOSED, *SCIPY_UFUNCS.values()} - reached_otherwise <= set(REAL)
    tests = {name for name in COMPLEX if "DD->?" in (types := ours(name).types) or "D->?" in types}
    assert set(COMPLEX) - tests <= set(OF_BOTH)
