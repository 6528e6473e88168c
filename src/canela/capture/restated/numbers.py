"""The functions of `math` and `cmath` that are no single intrinsic."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.capture.restated.primitives import expect, whole


def _gcd(*integers: Any) -> int:
    divisor = 0
    for each in integers:
        other = abs(whole(each))
        while other:
            divisor, other = other, divisor % other
    return divisor


def _lcm(*integers: Any) -> int:
    multiple = 1
    for each in integers:
        other = abs(whole(each))
        multiple = multiple // max(_gcd(multiple, other), 1) * other
    return multiple


def _isqrt(number: Any, /) -> int:
    if (n := whole(number)) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))  # Rounding to a float can make it one too large, and no more.
    return root - 1 if root * root > n else root


def _counts(n: Any, k: Any) -> tuple[int, int]:
    if whole(n) < 0:
        raise ValueError("n must be a non-negative integer")
    if whole(k) < 0:
        raise ValueError("k must be a non-negative integer")
    return whole(n), whole(k)


def _perm(n: Any, k: Any = None, /) -> int:
    n, k = _counts(n, n if k is None else k)
    product = int(k <= n)
    for taken in range(k * product):
        product *= n - taken
    return product


def _factorial(n: Any, /) -> int:
    if whole(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    return _perm(n)


def _comb(n: Any, k: Any, /) -> int:
    n, k = _counts(n, k)
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        common = _gcd(ways, taken + 1)  # Dividing first keeps every step below the result.
        ways = ways // common * ((n - taken) // ((taken + 1) // common))
    return ways


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if type(base) is not int or type(exp) is not int or type(mod) is not int:
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    expect((exp >= 0) & (mod != 0), "this power needs a modular inverse.")
    result, square = 1 % mod, base % mod
    while exp:
        if exp & 1:
            result = result * square % mod
        square, exp = square * square % mod, exp >> 1
    return result


def _log(x: Any, base: Any, /) -> float:
    return math.log(x) / math.log(base)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    gap = abs(b - a)
    return gap <= abs(float(rel_tol) * b) or gap <= abs(float(rel_tol) * a) or gap <= float(abs_tol)


def _hypot(*coordinates: Any) -> float:
    length = np.float64(0)
    for each in coordinates:
        length = np.hypot(length, float(each))
    return float(length)


def _dist(p: Any, q: Any, /) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    length = 0.0
    for position in range(len(p)):
        length = _hypot(length, float(p[position]) - float(q[position]))
    return length


def _modf(x: Any, /) -> tuple[float, float]:
    fraction, integral = np.modf(float(x))
    return float(fraction), float(integral)


def _frexp(x: Any, /) -> tuple[float, int]:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


def _ldexp(x: Any, i: Any, /) -> float:
    result = float(np.ldexp(float(x), whole(i)))
    if math.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return result


def _of_complex(ufunc: np.ufunc) -> Callable[[Any], complex]:
    def function(z: Any, /) -> complex:
        result = ufunc(complex(z))
        expect(np.isfinite(result), "cmath has its own errors where a result is not finite.")
        return complex(result)

    return function


def _phase(z: Any, /) -> float:
    return math.atan2(complex(z).imag, complex(z).real)


def _rect(r: Any, phi: Any, /) -> complex:
    expect(math.isfinite(r) & math.isfinite(phi), "cmath.rect has its own special values.")
    return complex(float(r) * math.cos(phi), float(r) * math.sin(phi))


_COMPLEX = {name: name for name in ("exp", "log", "log10", "sqrt")}
_COMPLEX |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_COMPLEX |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}

FUNCTIONS: dict[int, Callable[..., Any]] = {
    id(pow): _pow,
    id(math.gcd): _gcd,
    id(math.lcm): _lcm,
    id(math.isqrt): _isqrt,
    id(math.perm): _perm,
    id(math.factorial): _factorial,
    id(math.comb): _comb,
    id(math.isclose): _isclose,
    id(math.hypot): _hypot,
    id(math.dist): _dist,
    id(math.modf): _modf,
    id(math.frexp): _frexp,
    id(math.ldexp): _ldexp,
    id(math.degrees): lambda x, /: float(x) * (180 / math.pi),
    id(math.radians): lambda x, /: float(x) * (math.pi / 180),
    id(cmath.isfinite): lambda z, /: bool(np.isfinite(complex(z))),
    id(cmath.isinf): lambda z, /: bool(np.isinf(complex(z))),
    id(cmath.isnan): lambda z, /: bool(np.isnan(complex(z))),
    id(cmath.phase): _phase,
    id(cmath.polar): lambda z, /: (abs(complex(z)), _phase(z)),
    id(cmath.rect): _rect,
    **{id(getattr(cmath, name)): _of_complex(getattr(np, own)) for name, own in _COMPLEX.items()},
}
WITH_TWO_ARGUMENTS: dict[int, Callable[..., Any]] = {
    id(math.log): _log,
    id(cmath.log): lambda z, base, /: cmath.log(z) / cmath.log(base),
}
