"""Entries whose expansions are still to be written."""

import math

import numpy as np

from canela.catalogue.entries import approximation, entry, uniform
from canela.ir import scalar
from canela.types.dtypes import FLOATS, NUMBERS


def _missing(*_):
    raise NotImplementedError("this expansion is not written yet")


def _each(f):
    return lambda x: np.vectorize(f, otypes=[float])(x.astype(float)).astype(x.dtype)


L2, L10 = math.log(2), math.log(10)
entry("sqrt", uniform(1, FLOATS), np.sqrt, lambda c, y, x: (0.5 / y,))(
    lambda x: scalar.apply("sqrt", x)
)
entry(
    "fma",
    uniform(3, FLOATS),
    lambda a, b, c: (a.astype(np.longdouble) * b + c).astype(a.dtype),
    lambda c, y, a, b, d: (b, a, 1),
)(scalar.fma)
entry(
    "power",
    uniform(2, NUMBERS),
    np.power,
    lambda c, y, a, b: (b * c("power", a, b - 1), y * c("log", a)),
)(_missing)
for n, r, d in [
    ("exp", np.exp, lambda c, y, x: (y,)),
    ("exp2", np.exp2, lambda c, y, x: (y * L2,)),
    ("exp10", lambda x: (10 ** x.astype(float)).astype(x.dtype), lambda c, y, x: (y * L10,)),
    ("expm1", np.expm1, lambda c, y, x: (y + 1,)),
    ("log", np.log, lambda c, y, x: (1 / x,)),
    ("log2", np.log2, lambda c, y, x: (1 / L2 / x,)),
    ("log10", np.log10, lambda c, y, x: (1 / L10 / x,)),
    ("log1p", np.log1p, lambda c, y, x: (1 / (1 + x),)),
    (
        "sigmoid",
        lambda x: (1 / (1 + np.exp(-x.astype(float)))).astype(x.dtype),
        lambda c, y, x: (y * (1 - y),),
    ),
    ("erf", _each(math.erf), lambda c, y, x: (2 / math.sqrt(math.pi) * c("exp", -1 * x * x),)),
    ("erfc", _each(math.erfc), lambda c, y, x: (-2 / math.sqrt(math.pi) * c("exp", -1 * x * x),)),
    (
        "rsqrt",
        lambda x: (1 / np.sqrt(x.astype(float))).astype(x.dtype),
        lambda c, y, x: (-0.5 * y / x,),
    ),
    ("cbrt", np.cbrt, lambda c, y, x: (1 / (3 * y * y),)),
    ("sin", np.sin, lambda c, y, x: (c("cos", x),)),
    ("cos", np.cos, lambda c, y, x: (-1 * c("sin", x),)),
    ("tan", np.tan, lambda c, y, x: (1 + y * y,)),
    ("arcsin", np.arcsin, lambda c, y, x: (c("rsqrt", 1 - x * x),)),
    ("arccos", np.arccos, lambda c, y, x: (-1 * c("rsqrt", 1 - x * x),)),
    ("arctan", np.arctan, lambda c, y, x: (1 / (1 + x * x),)),
    ("sinh", np.sinh, lambda c, y, x: (c("cosh", x),)),
    ("cosh", np.cosh, lambda c, y, x: (c("sinh", x),)),
    ("tanh", np.tanh, lambda c, y, x: (1 - y * y,)),
    ("arcsinh", np.arcsinh, lambda c, y, x: (c("rsqrt", 1 + x * x),)),
    ("arccosh", np.arccosh, lambda c, y, x: (c("rsqrt", x * x - 1),)),
    ("arctanh", np.arctanh, lambda c, y, x: (1 / (1 - x * x),)),
]:
    approximation(n, 1, r, d)(_missing)
for n, r, d in [
    ("hypot", np.hypot, lambda c, y, a, b: (a / y, b / y)),
    ("arctan2", np.arctan2, lambda c, y, a, b: (b / (a * a + b * b), -1 * a / (a * a + b * b))),
    ("logaddexp", np.logaddexp, lambda c, y, a, b: (c("exp", a - y), c("exp", b - y))),
    ("logaddexp2", np.logaddexp2, lambda c, y, a, b: (c("exp2", a - y), c("exp2", b - y))),
]:
    approximation(n, 2, r, d)(_missing)
