"""Hard inputs for the catalogue's functions, their true values, and errors in ULP."""

from itertools import product

import ml_dtypes
import mpmath as mp
import numpy as np

from canela.catalogue import CATALOGUE
from canela.types import dtypes

MATH = [name for name, entry in CATALOGUE.items() if entry.ulps]


def _log_of_sum(base):
    def function(a, b):
        return max(a, b) + mp.log1p(mp.exp(-abs(a - b) * mp.log(base))) / mp.log(base)

    return function


_MPMATH = {
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "logaddexp": _log_of_sum(mp.e),
    "logaddexp2": _log_of_sum(2),
}


def arity(name):
    return len(CATALOGUE[name].prototypes[0].arguments)


def special_values(dtype):
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtypes.is_integer(dtype):
        width, top = dtypes.bits(dtype), np.iinfo(dtype).max
        sizes = [0, 1, 2, 3, 7, 10, width - 1, width, width + 1, top - 1, top, top + 1]
        patterns = [sign * size % 2**width for size in sizes for sign in (1, -1)]
        return np.array(patterns, dtypes.unsigned(dtype)).view(dtype)
    info = ml_dtypes.finfo(dtype)
    edges = [info.max, info.smallest_normal, info.smallest_subnormal, 1 - info.epsneg, 1 + info.eps]
    whole = 2.0**info.nmant
    sizes = [0, 0.5, 0.5 - info.epsneg / 2, 1, 1.5, 2, 2.5, 3, whole - 0.5, whole + 1, *edges]
    sizes = np.array([*sizes, np.inf, np.nan], np.float64)
    return np.concatenate([sizes, -sizes]).astype(dtype)


@np.errstate(all="ignore")
def random_values(dtype, count, rng):
    """A shuffled mix of all bit patterns and of the ranges where functions change method."""
    if dtype == dtypes.BOOL:
        return rng.random(count) < 0.5
    patterns = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    if dtypes.is_integer(dtype):
        shifted = patterns >> rng.integers(0, dtypes.bits(dtype), count).astype(dtype)
        return np.where(rng.random(count) < 0.3, patterns, shifted)
    info = ml_dtypes.finfo(dtype)
    signs, unit = rng.choice([-1, 1], count), rng.uniform(-1, 1, count)
    kinds = [
        # Arithmetic quiets the signalling NaNs, on which NumPy's own loops disagree.
        patterns.astype(np.float64) + 0,
        unit,
        unit * 3,
        unit * 30,
        unit * (info.maxexp + info.nmant),
        signs * 2 ** rng.uniform(-60, 45, count),
        1 + signs * 2 ** rng.uniform(-info.nmant, 0, count),
        np.rint(2 ** rng.uniform(0, 45, count)) * (np.pi / 2),
        np.rint(unit * 40) / 2,
        unit * float(info.smallest_normal) * 4,
    ]
    return np.choose(rng.choice([0, *range(len(kinds))], count), kinds).astype(dtype)


def operands(types, count, seed=0):
    """An array for each type: every combination of special values, then `count` random ones."""
    rng = np.random.default_rng(seed)
    specials = zip(*product(*map(special_values, types)), strict=True)
    return [
        np.concatenate([np.array(special, dtype), random_values(dtype, count, rng)])
        for dtype, special in zip(types, specials, strict=True)
    ]


@np.errstate(all="ignore")
def math_operands(name, dtype, count):
    arrays = operands([dtype] * arity(name), count)
    if name == "power":
        # Random pairs mostly overflow. These spread the result over the type's whole range.
        x, y = (array[-(count // 2) :] for array in arrays)
        reach = ml_dtypes.finfo(dtype).maxexp * np.random.default_rng(1).uniform(-1.1, 1.1, x.size)
        exponent = reach / np.log2(abs(x.astype(np.float64)))
        y[:] = np.where(x < 0, np.rint(exponent), exponent)
    return arrays


def unit_in_last_place(values, dtype):
    info = ml_dtypes.finfo(dtype)
    size = np.clip(np.nan_to_num(abs(values)), float(info.smallest_normal), float(info.max))
    return np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant)


@np.errstate(all="ignore")
def true_values(name, arrays):
    """The values in float64, and how many ULP more the true ones are.

    NumPy's float64 is exact enough for the narrower types, and decides all special cases.
    """
    values = CATALOGUE[name].reference(*(x.astype(np.float64) for x in arrays))
    excess = np.zeros(values.shape)
    if arrays[0].dtype == dtypes.FLOAT64:
        function = _MPMATH.get(name) or getattr(mp, name.replace("arc", "a"))
        ordinary = np.all([np.isfinite(x) & (x != 0) for x in (values, *arrays)], axis=0)
        if name.startswith("logaddexp"):
            ordinary = np.all(np.isfinite(arrays), axis=0)
        with mp.workprec(160):
            for i in np.flatnonzero(ordinary):
                exact = function(*(mp.mpf(x[i]) for x in arrays))
                values[i] = float(exact)
                unit = unit_in_last_place(values[i], dtypes.FLOAT64)
                excess[i] = (exact - mp.mpf(values[i])) / mp.mpf(unit)
    return values, excess


@np.errstate(all="ignore")
def errors(name, found, arrays, truth):
    """In ULP; infinite for a wrong NaN, infinity or sign."""
    values, excess = truth
    unit = unit_in_last_place(values, found.dtype)
    distance = abs((found.astype(np.float64) - values) / unit - excess)
    flipped = np.signbit(found) != np.signbit(values)
    if name.startswith("logaddexp"):
        larger = np.maximum(*arrays).astype(np.float64)
        cancels = (larger < 0) & (abs(values) < abs(larger))
        distance /= 1 + cancels * unit_in_last_place(larger, dtypes.FLOAT64) / unit
        flipped &= ~cancels
    distance[np.isnan(distance) | flipped] = np.inf
    distance[np.isinf(found) & (found == values.astype(found.dtype))] = 0
    distance[np.isnan(found) & np.isnan(values)] = 0
    return distance
