"""Rounding to integers, and the entries that take a float apart or put one together."""

import numpy as np

from canela.catalogue.casts import widened
from canela.catalogue.entries import Expansion, Prototype, entry, uniform
from canela.catalogue.formats import (
    FORMATS,
    bits,
    choose,
    clamp,
    is_nan,
    pattern,
    power_of_two,
    sign_bit,
    signed_bits,
)
from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, convert, equal, select
from canela.types import dtypes
from canela.types.dtypes import ALL, BFLOAT16, BOOL, FLOAT16, FLOATS, INT32, INT64, NUMBERS, Array


def _rounding(op: str) -> Expansion:
    return lambda x: scalar.apply(op, x) if dtypes.is_float(x.dtype) else x


entry("floor", uniform(1, ALL), np.floor, lambda call, y, x: (None,))(_rounding("floor"))
entry("ceil", uniform(1, ALL), np.ceil, lambda call, y, x: (None,))(_rounding("ceil"))
entry("trunc", uniform(1, ALL), np.trunc, lambda call, y, x: (None,))(_rounding("trunc"))
entry("rint", uniform(1, FLOATS), np.rint, lambda call, y, x: (None,))(_rounding("rint"))


def _round_away_reference(x: Array) -> Array:
    if dtypes.is_integer(x.dtype):
        return x
    part, whole = np.modf(x.astype(np.float64))
    return np.where(abs(part) >= 0.5, whole + np.sign(part), whole).astype(x.dtype)


@entry("round_away", uniform(1, NUMBERS), _round_away_reference, lambda call, y, x: (None,))
def round_away(x: Expr) -> Expr:
    """The nearest integer, with ties away from zero."""
    if dtypes.is_integer(x.dtype):
        return x
    # Adding a full half would carry the float just below 0.5 up to 1.
    almost_half = 0.5 - 2.0 ** -(FORMATS[x.dtype].fraction + 2)
    return scalar.apply("trunc", x + scalar.apply("copysign", almost_half, x))


@entry(
    "copysign",
    uniform(2, FLOATS),
    np.copysign,
    lambda call, y, a, b: (call("sign", a) * call("sign", y), None),
)
def copysign(magnitude: Expr, sign: Expr) -> Expr:
    return scalar.apply("copysign", magnitude, sign)


@entry("signbit", uniform(1, FLOATS, BOOL), np.signbit, widens=False)
def signbit(x: Expr) -> Expr:
    return signed_bits(x) < 0


@entry("nextafter", uniform(2, FLOATS), np.nextafter, lambda call, y, a, b: (1, None), widens=False)
def nextafter(x: Expr, toward: Expr) -> Expr:
    a, b = widened(x), widened(toward)
    stepped = select(equal(a < b, a > 0), bits(x) + 1, bits(x) - 1)
    moved = select(equal(a, 0), sign_bit(toward) | 1, stepped)
    # Between the two zeros, NumPy's float16 stays where C moves.
    result = select(equal(a, b), bits(x if x.dtype == FLOAT16 else toward), moved)
    return bitcast(select(is_nan(a) | is_nan(b), pattern(np.nan, x.dtype), result), x.dtype)


@entry("spacing", uniform(1, FLOATS), np.spacing, lambda call, y, x: (None,), widens=False)
def spacing(x: Expr) -> Expr:
    wide = widened(x)
    # NumPy steps away from zero, but always up in float16; ml_dtypes also steps down from -0.
    down = {FLOAT16: scalar.constant(False, BOOL), BFLOAT16: signbit(x)}.get(x.dtype, wide < 0)
    toward = choose(down, -np.inf, np.inf, x.dtype)
    return select(abs(wide) < np.inf, widened(nextafter(x, toward)) - wide, np.nan)


def _ldexp_reference(x: Array, exponent: Array) -> Array:
    wide = x.astype(dtypes.computed_in(x.dtype))
    return np.ldexp(wide, np.clip(exponent, -9999, 9999).astype(np.int32)).astype(x.dtype)


@entry(
    "ldexp",
    tuple(Prototype((t, INT64), t) for t in FLOATS),
    _ldexp_reference,
    lambda call, y, x, exponent: (call("ldexp", call("heaviside", x * x, 1.0), exponent), None),
)
def ldexp(x: Expr, exponent: Expr) -> Expr:
    bias = FORMATS[x.dtype].bias
    left = convert(clamp(exponent, 3 - 3 * bias, 3 * bias), INT32)
    steps = []
    for _ in range(3):
        steps.append(clamp(left, 1 - bias, bias))
        left = left - steps[-1]
    # With the largest step last, whatever an earlier one rounds ends as zero anyway.
    for step in reversed(steps):
        x = x * power_of_two(step, x.dtype)
    return x


def _frexp(x: Expr) -> tuple[Expr, Expr]:
    form = FORMATS[x.dtype]
    subnormal = abs(x) < form.smallest_normal
    normal = select(subnormal, x * 2.0**form.fraction, x)
    field = convert(bits(abs(normal)) >> form.fraction, INT32)
    exponent = field - choose(subnormal, form.bias - 1 + form.fraction, form.bias - 1, INT32)
    mantissa = (bits(normal) & ~pattern(np.inf, x.dtype)) | pattern(0.5, x.dtype)
    ordinary = (abs(x) > 0) & (abs(x) < np.inf)
    return select(ordinary, bitcast(mantissa, x.dtype), x), select(ordinary, exponent, 0)


@entry(
    "frexp_mantissa",
    uniform(1, FLOATS),
    lambda x: np.frexp(x)[0],
    lambda call, y, x: (call("where", call("equal", x, 0.0), 1.0, y / x),),
)
def frexp_mantissa(x: Expr) -> Expr:
    """The first result of `np.frexp`."""
    return _frexp(x)[0]


@entry("frexp_exponent", uniform(1, FLOATS, INT32), lambda x: np.frexp(x)[1])
def frexp_exponent(x: Expr) -> Expr:
    """The second result of `np.frexp`."""
    return _frexp(x)[1]
