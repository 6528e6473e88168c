"""Random arrays from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

Element i in C order is a function of one block: the key is the 64-bit seed, and the counter is i
and a number for the distribution. Only exactly rounded operations follow, so every target gives the
same bits; that is why the logarithm and sine here are plain series and not the catalogue's.
"""

import math
from collections.abc import Sequence

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT32, FLOAT64, INT32, UINT32, UINT64, DType
from canela.types.sizes import Shape

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_UNIFORM, _NORMAL, _INTEGERS = range(3)
_SERIES_TERMS = {FLOAT32: 7, FLOAT64: 11}
"""With so many, the first term left out of either series is below the type's rounding error."""


def philox(counter: Sequence[Node], key: Sequence[Node]) -> list[Node]:
    """Four uint32 words, from four of counter and two of key."""
    a, b, c, d = counter
    for done in range(_ROUNDS):
        first, second = (k + done * step % 2**32 for k, step in zip(key, _KEY_STEPS, strict=True))
        a, b, c, d = (
            ops.apply("multiply_high", c, _MULTIPLIERS[1]) ^ b ^ first,
            c * _MULTIPLIERS[1],
            ops.apply("multiply_high", a, _MULTIPLIERS[0]) ^ d ^ second,
            a * _MULTIPLIERS[0],
        )
    return [a, b, c, d]


def _halves(x: Node) -> list[Node]:
    return [ops.cast(x, UINT32), ops.cast(ops.apply("right_shift", x, 32), UINT32)]


def _words(seed: Node, shape: Shape, distribution: int) -> list[Node]:
    position = ops.formula(shape, sizes.dot(sizes.axes(shape), sizes.contiguous_strides(shape)))
    counter = [*_halves(position), ops.constant(distribution, UINT32), ops.constant(0, UINT32)]
    return philox(counter, _halves(ops.cast(seed, UINT64)))


def _top_bits(word: Node, count: int, dtype: DType) -> Node:
    """As a fraction in [0, 1)."""
    kept = ops.bitcast(ops.apply("right_shift", word, 32 - count), INT32)
    return ops.cast(kept, dtype) * 2.0**-count


def _fraction(high: Node, low: Node, dtype: DType) -> Node:
    """Uniform on the multiples of 2^-24, or of 2^-53, in [0, 1)."""
    if dtype == FLOAT32:
        return _top_bits(high, 24, dtype)
    return _top_bits(high, 27, dtype) + _top_bits(low, 26, dtype) * 2.0**-27


def _odd_series(x: Node, coefficients: Sequence[float]) -> Node:
    square = x * x
    total = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * square
    return (total + coefficients[0]) * x


def _logarithm(x: Node) -> Node:
    """Of a positive normal number, split as `m * 2^e` with m between sqrt(1/2) and sqrt(2)."""
    integer, places = dtypes.signed(x.dtype), 23 if x.dtype == FLOAT32 else 52
    pattern = ops.bitcast(x, integer)
    least = ops.bitcast(ops.constant(math.sqrt(0.5), x.dtype), integer)
    exponent = ops.apply("right_shift", pattern - least, places)
    mantissa = ops.bitcast(pattern - ops.apply("left_shift", exponent, places), x.dtype)
    coefficients = [2 / (2 * k + 1) for k in range(_SERIES_TERMS[x.dtype])]
    near_one = _odd_series((mantissa - 1.0) / (mantissa + 1.0), coefficients)
    return ops.cast(ops.cast(exponent, INT32), x.dtype) * math.log(2) + near_one


def _sine(x: Node) -> Node:
    """From -pi/2 to pi/2."""
    terms = range(_SERIES_TERMS[x.dtype])
    return _odd_series(x, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])


def normal(seed: Node, shape: Shape, dtype: DType) -> Node:
    """Standard normal, by the Box-Muller transform, in float32 or float64."""
    a, b, c, d = _words(seed, shape, _NORMAL)
    if dtype == FLOAT32:
        # A second word fills in the small values, which are the tails.
        depth = _top_bits(a, 24, dtype) + (_top_bits(b, 23, dtype) + 2.0**-24) * 2.0**-24
    else:
        depth = 1.0 - _fraction(a, b, dtype)
    radius = ops.apply("sqrt", _logarithm(depth) * -2.0)
    return radius * _sine((_fraction(c, d, dtype) - 0.5) * math.pi)


def uniform(seed: Node, shape: Shape, low: Node, high: Node) -> Node:
    """In [low, high), in their type."""
    wide = dtypes.computed_in(low.dtype)
    a, b, _, _ = _words(seed, shape, _UNIFORM)
    start, stop = ops.cast(low, wide), ops.cast(high, wide)
    value = ops.cast(start + (stop - start) * _fraction(a, b, wide), low.dtype)
    return ops.where(value < high, value, ops.apply("nextafter", high, low))


def integers(seed: Node, shape: Shape, first: Node, last: Node) -> Node:
    """From `first` to `last`, both included, in their type.

    All 128 bits are scaled to the range, so that no probability is off by more than 2^-128.
    """
    a, b, c, d = (ops.cast(word, UINT64) for word in _words(seed, shape, _INTEGERS))
    high, low = ops.apply("left_shift", a, 32) | b, ops.apply("left_shift", c, 32) | d
    start = ops.cast(first, UINT64)
    span = ops.cast(last, UINT64) - start + 1
    middle = high * span
    carry = middle + ops.apply("multiply_high", low, span) < middle
    offset = ops.apply("multiply_high", high, span) + ops.cast(carry, UINT64)
    return ops.cast(start + ops.where(span > 0, offset, high), first.dtype)
