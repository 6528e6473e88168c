"""Turns the axes that a user calls dynamic into symbols."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from canela.errors import CanelaError
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol

Dynamic: TypeAlias = Mapping[str, Iterable[int] | Mapping[int, str]]
"""For an input's name, its axes; or a label for each, where equal labels are equal sizes."""


class Axes:
    def __init__(self, dynamic: Dynamic, least: int) -> None:
        self._dynamic, self._least = dynamic, least
        self._symbols: dict[str, Symbol] = {}
        self.hints: dict[Symbol, int] = {}

    @property
    def labels(self) -> dict[Symbol, str]:
        return {symbol: label for label, symbol in self._symbols.items()}

    def shapes(self, examples: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
        for name in self._dynamic.keys() - examples.keys():
            inputs = ", ".join(map(repr, examples))
            raise CanelaError(f"`dynamic` names {name!r}, but the inputs are {inputs}.")
        return {name: self._shape(name, example) for name, example in examples.items()}

    def _shape(self, name: str, example: Sequence[int]) -> Shape:
        axes = self._dynamic.get(name, ())
        shape: list[Size] = list(example)
        for axis in axes:
            if not -len(shape) <= axis < len(shape):
                raise CanelaError(f"`dynamic` names axis {axis} of {name!r}, of rank {len(shape)}.")
            label = axes[axis] if isinstance(axes, Mapping) else f"{name}.shape[{axis}]"
            symbol = self._symbols.setdefault(
                label, sizes.symbol(f"n{len(self._symbols)}", self._least)
            )
            # In Python, an example of size 1 could take a path of its own.
            hint = max(example[axis], 2 * self._least)
            if self.hints.setdefault(symbol, hint) != hint:
                raise CanelaError(f"the examples give the size {label!r} two different values.")
            shape[axis] = symbol
        return tuple(shape)
