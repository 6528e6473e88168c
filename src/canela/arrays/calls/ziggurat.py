"""The usual path of `Generator`'s normal and exponential draws, as branch-free arithmetic.

The ziggurat method (Marsaglia and Tsang, 2000) splits a word into a layer and a place in it. Nearly
always the draw is that place times the layer's width. Otherwise NumPy's own function is given the
same word, so the stream is NumPy's. The widths are read off that function, and then checked.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from canela.arrays.calls.passing import integer_input
from canela.arrays.calls.streams import Stream, address_of
from canela.arrays.values import context
from canela.arrays.values.array import scalar
from canela.graph import ops
from canela.graph.nodes import NEXT_WORD, REPLAY, Node
from canela.types.dtypes import FLOAT64, INT64, Array

_LAYERS = 256
_MARGIN = 0.9999
"""Places this near to a layer's edge are left to NumPy, so the edge need not be known exactly."""
_TRIALS = 200


@dataclass(frozen=True, slots=True)
class Method:
    """NumPy's function, and the bits of a word at which each field starts."""

    symbol: str
    layer: int
    place: int
    place_bits: int
    sign: int | None

    def fields(self, word: Any) -> tuple[Any, Any]:
        return word >> self.layer & _LAYERS - 1, word >> self.place & (1 << self.place_bits) - 1


NORMAL = Method("random_standard_normal", 0, 9, 52, 8)
EXPONENTIAL = Method("random_standard_exponential", 3, 11, 53, None)


def _asker(address: int) -> Callable[[int], tuple[float, bool]]:
    """For a word: what the function draws, and whether it needs no more than that word."""
    words, asked = list[int](), list[None]()

    def next_word(_: int) -> int:
        asked.append(None)
        return words.pop() if words else 0

    def next_double(_: int) -> float:
        asked.append(None)
        return 0.5

    callbacks = (
        ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(next_word),
        ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(next_double),
    )
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(address)

    def ask(word: int) -> tuple[float, bool]:
        words[:], asked[:] = [word], []
        first, second = (ctypes.cast(each, ctypes.c_void_p) for each in callbacks)
        return function((ctypes.c_void_p * 5)(None, first, first, second, first)), len(asked) == 1

    return ask


@cache
def _tables(method: Method) -> tuple[Array, Array] | None:
    """Each layer's width, and a place below which it takes the usual path."""
    if (address := address_of(method.symbol)) is None:
        return None
    ask, layers = _asker(address), [k << method.layer for k in range(_LAYERS)]
    widths = np.array([ask(layer | 1 << method.place)[0] for layer in layers])
    if not (widths > 0).all():
        return None
    shares = _MARGIN * np.minimum(np.roll(widths, 1) / widths, 1)
    limits = (shares * 2.0**method.place_bits).astype(INT64)
    limits *= [ask(x | int(y) << method.place)[1] for x, y in zip(layers, limits, strict=True)]
    for word in np.random.PCG64(0).random_raw(_TRIALS).tolist():
        layer, place = method.fields(word)
        sign = -1 if method.sign is not None and word >> method.sign & 1 else 1
        if place < limits[layer] and ask(word) != (sign * place * widths[layer], True):
            return None
    return widths, limits


@cache
def scales_in_two_steps() -> bool:
    """Whether NumPy rounds `loc + scale * z` twice. Its compiler may have fused the two."""
    first, second = (np.random.default_rng(0) for _ in range(2))
    return bool((first.normal(0.1, 0.7, 99) == 0.1 + 0.7 * second.standard_normal(99)).all())


def draw(method: Method, stream: Stream) -> Node:
    if (tables := _tables(method)) is None:
        return stream.draw(method.symbol, FLOAT64)
    word = stream.step(NEXT_WORD, stream.bitgen)
    bits: Any = scalar(word)
    layer, place = (field.node for field in method.fields(bits))
    width, limit = (ops.gather(ops.constant(table), [layer]) for table in tables)
    usual = ops.cast(place, FLOAT64) * width
    if method.sign is not None:
        usual = ops.bitcast(ops.bitcast(usual, INT64) | (bits >> method.sign << 63).node, FLOAT64)
    function = integer_input(context.tracing().script.apply(address_of, method.symbol))
    return ops.cond(
        place < limit, lambda: [usual], lambda: [stream.step(REPLAY, stream.bitgen, word, function)]
    )[0]
