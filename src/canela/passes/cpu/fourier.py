"""Chooses the passes of a batch of Fourier transforms, and works out their tables."""

import math
from functools import cache
from itertools import count

import numpy as np

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Fourier, Node
from canela.graph.staged import Butterflies
from canela.hardware.machine import Machine
from canela.types.dtypes import Array
from canela.types.sizes import Shape

_MOST_POINTS = 1 << 14
"""A vector of each has to stay in a cache."""
_LARGEST_PRIME = 13
_CHIRP_PRIMES = 2**20 * 3**2 * 5
"""Every length that Bluestein's method is padded to divides this."""


@cache
def _radices(points: int, largest: int) -> tuple[int, ...] | None:
    """The fewest factors up to `largest`, or primes, and of those the most even."""
    if points == 1:
        return ()
    allowed = (r for r in range(2, max(largest, _LARGEST_PRIME) + 1) if points % r == 0)
    choices = [
        tuple(sorted((radix, *rest), reverse=True))
        for radix in allowed
        if radix <= largest or all(radix % k for k in range(2, radix))
        if (rest := _radices(points // radix, largest)) is not None
    ]
    return min(choices, key=lambda radices: (len(radices), sum(radices)), default=None)


def _roots(exponents: Array, order: int, sign: int) -> Array:
    """`exp(sign * 2 pi i * exponent / order)`, by sines of small angles, for exact zeros."""
    quarters = 4 * (exponents % order)
    quarters = np.where(quarters > 2 * order, quarters - 4 * order, quarters)
    away, unit = np.abs(quarters), 2 * np.arctan(np.longdouble(1)) / order
    nearest = np.sign(quarters) * np.minimum(away, 2 * order - away)
    roots: Array = np.sin((order - away) * unit) + 1j * sign * np.sin(nearest * unit)
    return roots


def _twiddles(radices: tuple[int, ...], sign: int) -> list[Array]:
    """For each pass but the last: [position within a part, part]."""
    orders = [math.prod(radices[k:]) for k in range(len(radices) - 1)]
    return [
        _roots(np.outer(np.arange(order // radix), np.arange(radix)), order, sign)
        for order, radix in zip(orders, radices, strict=False)
    ]


def _chirps(points: int, radices: tuple[int, ...], sign: int) -> list[Array]:
    """Bluestein's chirp, and the spectrum that convolves with it, in the order of the passes."""
    wide = math.prod(radices)
    away = np.minimum(np.arange(wide), wide - np.arange(wide))
    chirp = _roots(away * away, 2 * points, sign)
    response = np.where(away < points, chirp.conj(), 0)
    spectrum = np.fft.fft(response if sign < 0 else response.conj()) / wide
    spectrum = spectrum if sign < 0 else spectrum.conj()
    return [chirp[:points], spectrum.reshape(radices[::-1]).transpose().ravel()]


def transform(primitive: Fourier, x: Node, shape: Shape, machine: Machine) -> Node | None:
    """The lanes of a vector take different rows, so this is not for one row alone."""
    length, sign, real = primitive.length, primitive.sign, primitive.real
    points, largest = length // 2 if real else length, machine.registers // 2
    radices = _radices(points, largest)
    if radices is None:
        wide = next(n for n in count(2 * points - 1) if _CHIRP_PRIMES % n == 0)
        radices = _radices(wide, largest)
    assert radices is not None
    if math.prod(radices) > _MOST_POINTS or all(size == 1 for size in x.shape[:-1]):
        return None
    tables = _twiddles(radices, sign)
    if math.prod(radices) != points:
        tables += _chirps(points, radices, sign)
    if real:
        tables.append(_roots(np.arange(points // 2 + 1), length, sign))
    pairs = (np.stack([table.real, table.imag], -1).astype(x.dtype) for table in tables)
    return emit(
        Butterflies(points, sign, real, radices), [x, *map(ops.constant, pairs)], shape, x.dtype
    )
