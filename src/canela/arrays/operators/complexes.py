"""The ufuncs on complex numbers, each a pair of real nodes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps

from canela.arrays.operators.reals import repeated
from canela.arrays.values.storage import Parts
from canela.graph import ops
from canela.graph.library import derivatives
from canela.graph.nodes import Node
from canela.graph.ops import apply, where
from canela.types.dtypes import FLOAT32

_MAX_REPEATS = 100
"""Below this, NumPy too raises to an integer power by multiplying."""


def _analytic(
    derivative: Callable[..., Sequence[Parts]],
) -> Callable[[Callable[..., Parts]], Callable[..., Parts]]:
    """Gives a function its complex derivative by each argument, from the arguments.

    The formulas for the parts have kinks and special cases, mostly on the axes.
    """

    def slopes(part: int, _: Node, *nodes: Node) -> list[Node]:
        found = derivative(*zip(nodes[::2], nodes[1::2], strict=True))
        return [slope for a, b in found for slope in ((b, a) if part else (a, -b))]

    def decorate(function: Callable[..., Parts]) -> Callable[..., Parts]:
        @wraps(function)
        def ruled(*arguments: Parts) -> Parts:
            nodes = [part for z in arguments for part in z]
            return tuple(
                derivatives.with_slopes(value, nodes, partial(slopes, part))
                for part, value in enumerate(function(*arguments))
            )

        return ruled

    return decorate


def _is_zero(x: Node) -> Node:
    return apply("equal", x, 0)


def _number(like: Node, real: float, imaginary: float = 0) -> Parts:
    return ops.full(like.shape, real, like.dtype), ops.full(like.shape, imaginary, like.dtype)


def _choose(condition: Node, z: Parts, w: Parts) -> Parts:
    return where(condition, z[0], w[0]), where(condition, z[1], w[1])


def _scaled(z: Parts, factor: float) -> Parts:
    return z[0] * factor, z[1] * factor


def _times(size: Node, factor: Node) -> Node:
    """A product in which a zero factor stays zero, however large the size."""
    return where(_is_zero(factor), factor * apply("copysign", 1, size), size * factor)


def multiply(z: Parts, w: Parts) -> Parts:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method (1962), which divides by the larger part to avoid overflow."""
    (a, b), (c, d) = z, w
    flat = apply("absolute", c) >= apply("absolute", d)
    large, small = where(flat, c, d), where(flat, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = where(flat, a + b * ratio, a * ratio + b) * scale
    imaginary = where(flat, b - a * ratio, b * ratio - a) * scale
    zero = apply("absolute", c)
    return _choose(_is_zero(c) & _is_zero(d), (a / zero, b / zero), (real, imaginary))


def _reciprocal(z: Parts) -> Parts:
    return _divide(_number(z[0], 1), z)


@_analytic(lambda z: [_exp(z)])
def _exp(z: Parts) -> Parts:
    # The size may overflow though neither part of the result does, so a large one comes in halves.
    large = z[0] > (80 if z[0].dtype == FLOAT32 else 700)
    size = apply("exp", where(large, z[0] * 0.5, z[0]))
    rest = where(large, size, 1)
    return size * apply("cos", z[1]) * rest, _times(rest, _times(size, apply("sin", z[1])))


def _expm1(z: Parts) -> Parts:
    half = apply("sin", z[1] * 0.5)
    real = apply("expm1", z[0]) * apply("cos", z[1]) - 2 * half * half
    return real, apply("exp", z[0]) * apply("sin", z[1])


@_analytic(lambda z: [_reciprocal(z)])
def _log(z: Parts) -> Parts:
    a, b = (apply("absolute", part) for part in z)
    large, small, size = apply("maximum", a, b), apply("minimum", a, b), apply("hypot", a, b)
    near_one = apply("log1p", apply("fma", small, small, (large - 1) * (large + 1))) * 0.5
    real = where((size > 0.7) & (size < 1.5), near_one, apply("log", size))
    return real, apply("arctan2", z[1], z[0])


@_analytic(lambda z: [_scaled(_reciprocal(_sqrt(z)), 0.5)])
def _sqrt(z: Parts) -> Parts:
    a, b = z
    # Scaling by a power of 4 keeps the sum finite, and tiny values precise.
    huge = apply("maximum", apply("absolute", a), apply("absolute", b)) > 1
    scale = where(huge, 0.25, ops.full(a.shape, 2.0**60, a.dtype))
    total = apply("absolute", a * scale) + apply("hypot", a * scale, b * scale)
    root = apply("sqrt", total * 0.5) * where(huge, 2, ops.full(a.shape, 2.0**-30, a.dtype))
    other = where(_is_zero(root), root, apply("absolute", b) / (root + root))
    result = where(a < 0, other, root), apply("copysign", where(a < 0, root, other), b)
    return _choose(apply("isinf", b), (apply("absolute", b), b), result)


def power(z: Parts, w: Parts, exponent: complex | None = None) -> Parts:
    """`exponent` is the value of every element of `w`, if that is known."""
    if exponent is not None and exponent.imag == 0 and float(exponent.real).is_integer():
        count = int(exponent.real)
        if count == 0:
            return _number(z[0], 1)
        if abs(count) < _MAX_REPEATS:
            result: Parts = repeated(z, abs(count), multiply)
            undefined = _number(z[0], math.nan, math.nan)
            return (
                result if count > 0 else _choose(_all(_is_zero, z), undefined, _reciprocal(result))
            )
    return _power(z, w)


def _power_slopes(z: Parts, w: Parts) -> tuple[Parts, Parts]:
    zero, at_origin = _number(z[0], 0), _all(_is_zero, z)
    by_base = multiply(w, _power(z, (w[0] - 1, w[1])))
    by_exponent = multiply(_power(z, w), _log(z))
    return (
        _choose(at_origin & _all(_is_zero, w), zero, by_base),
        _choose(at_origin & (w[0] >= 0), zero, by_exponent),
    )


@_analytic(_power_slopes)
def _power(z: Parts, w: Parts) -> Parts:
    at_zero = _choose(w[0] > 0, _number(z[0], 0), _number(z[0], math.nan, math.nan))
    general = _choose(_all(_is_zero, z), at_zero, _exp(multiply(w, _log(z))))
    return _choose(_all(_is_zero, w), _number(z[0], 1), general)


@_analytic(lambda z: [_cosh(z)])
def _sinh(z: Parts) -> Parts:
    a, b = z
    return apply("sinh", a) * apply("cos", b), _times(apply("cosh", a), apply("sin", b))


@_analytic(lambda z: [_sinh(z)])
def _cosh(z: Parts) -> Parts:
    a, b = z
    return apply("cosh", a) * apply("cos", b), _times(apply("sinh", a), apply("sin", b))


def _tanh_slope(z: Parts) -> Parts:
    """4u / (1 + u)^2, where u = exp(-2z) or its reciprocal, so that it cannot overflow."""
    u = _exp(_scaled(_choose(z[0] < 0, z, _scaled(z, -1)), 2))
    successor = u[0] + 1, u[1]
    return _divide(_scaled(u, 4), multiply(successor, successor))


@_analytic(lambda z: [_tanh_slope(z)])
def _tanh(z: Parts) -> Parts:
    """After Kahan, "Branch cuts for complex elementary functions" (1987)."""
    a, b = z
    t, s = apply("tan", b), apply("sinh", a)
    beta = 1 + t * t
    divisor = 1 + beta * s * s
    size = apply("absolute", a)
    far = apply("copysign", 1, a), 4 * t / beta * apply("exp", -2 * size)
    return _choose(size > 20, far, (beta * apply("cosh", a) * s / divisor, t / divisor))


def _inverse_of_roots(z: Parts, w: Parts) -> Parts:
    """Separate roots keep to the side of a cut that the sign of zero names."""
    return _reciprocal(multiply(_sqrt(z), _sqrt(w)))


def _arcsin_slope(z: Parts) -> Parts:
    return _inverse_of_roots((1 - z[0], -z[1]), (1 + z[0], z[1]))


@_analytic(lambda z: [_arcsin_slope(z)])
def _arcsin(z: Parts) -> Parts:
    """This and the other inverse functions follow Kahan too."""
    (a, b), (c, d) = _sqrt((1 - z[0], -z[1])), _sqrt((1 + z[0], z[1]))
    return apply("arctan2", z[0], a * c - b * d), apply("arcsinh", a * d - b * c)


@_analytic(lambda z: [_scaled(_arcsin_slope(z), -1)])
def _arccos(z: Parts) -> Parts:
    (a, b), (c, d) = _sqrt((1 - z[0], -z[1])), _sqrt((1 + z[0], z[1]))
    return apply("arctan2", a, c) * 2, apply("arcsinh", b * c - a * d)


@_analytic(lambda z: [_inverse_of_roots((z[0] - 1, z[1]), (z[0] + 1, z[1]))])
def _arccosh(z: Parts) -> Parts:
    angle, size = _arccos(z)
    return apply("absolute", size), apply("copysign", angle, z[1])


@_analytic(lambda z: [_reciprocal(multiply((1 - z[0], -z[1]), (1 + z[0], z[1])))])
def _arctanh(z: Parts) -> Parts:
    x, y = apply("absolute", z[0]), z[1]
    distance = apply("hypot", 1 - x, y)
    size = apply("log1p", x / distance * 4 / distance) * 0.25
    angle = (apply("arctan2", y, 1 + x) + apply("arctan2", y, 1 - x)) * 0.5
    return apply("copysign", where(apply("isinf", distance), 0, size), z[0]), angle


def _turned(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """-i f(iz), which makes an odd hyperbolic function circular, and the reverse."""

    def circular(z: Parts) -> Parts:
        real, imaginary = function((-z[1], z[0]))
        return imaginary, -real

    return circular


def _sign(z: Parts) -> Parts:
    size = apply("hypot", *z)
    return _choose(_is_zero(size), _number(size, 0), (z[0] / size, z[1] / size))


def _all(test: Callable[[Node], Node], z: Parts) -> Node:
    return test(z[0]) & test(z[1])


def _any(name: str, z: Parts) -> Node:
    return apply(name, z[0]) | apply(name, z[1])


def _equal(z: Parts, w: Parts) -> Node:
    return apply("equal", z[0], w[0]) & apply("equal", z[1], w[1])


def _before(name: str, z: Parts, w: Parts) -> Node:
    """Complex numbers are ordered by their real parts first."""
    ordered = ~_any("isnan", (z[1], w[1]))
    return ((z[0] < w[0]) & ordered) | (apply("equal", z[0], w[0]) & apply(name, z[1], w[1]))


COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": multiply,
    "divide": _divide,
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "square": lambda z: multiply(z, z),
    "reciprocal": lambda z: _choose(
        _all(_is_zero, z), _number(z[0], math.nan, math.nan), _reciprocal(z)
    ),
    "absolute": lambda z: (apply("hypot", *z),),
    "sign": _sign,
    "rint": lambda z: (apply("rint", z[0]), apply("rint", z[1])),
    "sqrt": _sqrt,
    "power": power,
    "float_power": power,
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(_log(z), 1 / math.log(10)),
    "log1p": lambda z: _log((z[0] + 1, z[1])),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh((-z[1], z[0])),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "isnan": lambda z: (_any("isnan", z),),
    "isinf": lambda z: (_any("isinf", z),),
    "isfinite": lambda z: (apply("isfinite", z[0]) & apply("isfinite", z[1]),),
    "equal": lambda z, w: (_equal(z, w),),
    "not_equal": lambda z, w: (~_equal(z, w),),
    "less": lambda z, w: (_before("less", z, w),),
    "less_equal": lambda z, w: (_before("less_equal", z, w),),
    "greater": lambda z, w: (_before("less", w, z),),
    "greater_equal": lambda z, w: (_before("less_equal", w, z),),
    "maximum": lambda z, w: _choose(_any("isnan", z) | _before("less_equal", w, z), z, w),
    "minimum": lambda z, w: _choose(_any("isnan", z) | _before("less_equal", z, w), z, w),
    "fmax": lambda z, w: _choose(_any("isnan", w) | _before("less_equal", w, z), z, w),
    "fmin": lambda z, w: _choose(_any("isnan", w) | _before("less_equal", z, w), z, w),
}
