"""Arithmetic on complex nodes, and the Fourier transforms of a few of them, spelled out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from canela.graph import ops
from canela.graph.nodes import Node

RADICES = (4, 2, 3, 5, 7)
_TURN = 8 * np.arctan(np.longdouble(1))
"""In float64, the cosine of a third of it would miss -0.5 by several ULP."""


@dataclass(frozen=True, slots=True)
class Complex:
    real: Node
    imaginary: Node

    @staticmethod
    def of(real: Node, imaginary: Node | None = None) -> Complex:
        return Complex(real, imaginary or ops.full(real.shape, 0, real.dtype))

    def each(self, function: Callable[[Node], Node]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def turned(self, sign: int) -> Complex:
        """Times `sign * i`."""
        real, imaginary = self.real, self.imaginary
        return Complex(-imaginary, real) if sign > 0 else Complex(imaginary, -real)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex | float) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imaginary * other)
        return Complex(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )


def butterfly(z: Sequence[Complex], sign: int) -> list[Complex]:
    """There are as many as one of `RADICES`."""
    match z:
        case [a, b]:
            return [a + b, a - b]
        case [a, b, c, d]:
            quarter = (b - d).turned(sign)
            return [(a + c) + (b + d), (a - c) + quarter, (a + c) - (b + d), (a - c) - quarter]
    # Opposite terms share a cosine, and have opposite sines.
    first, half = z[0], range(1, len(z) // 2 + 1)
    sums, differences = [z[p] + z[-p] for p in half], [z[p] - z[-p] for p in half]
    results = [sum(sums, first)] * len(z)
    for q in half:
        angles = _TURN * (np.array(half) * q % len(z)) / len(z)
        cosines, sines = (map(float, function(angles)) for function in (np.cos, np.sin))
        even = sum(map(Complex.__mul__, sums, cosines), first)
        odd = reduce(Complex.__add__, map(Complex.__mul__, differences, sines))
        results[q], results[-q] = even + odd.turned(sign), even - odd.turned(sign)
    return results
