"""Gives every dynamic axis a symbol, and says in words for which sizes the program then holds."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from canela.errors import Location
from canela.frontends.onnx.interface import Declared
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol

_LEAST_TYPICAL = 128
"""A first call is often a tiny one, which says little about any axis but a batch."""
_LARGEST_TYPICAL_BATCH = 8
"""Too few for a kernel to count on the batch alone to keep its threads busy."""
_MOST_CONDITIONS = 12
_LONGEST_CONDITION = 100


@dataclass(frozen=True)
class Sizing:
    shapes: Mapping[str, Shape]
    hints: dict[Symbol, int]
    places: Mapping[Symbol, str] = field(default_factory=dict)
    """Where each symbol first stands, as in `x.shape[0]`."""


def general(inputs: Mapping[Declared, tuple[int, ...]], least: int) -> Sizing:
    """Each dynamic axis of at least that size is a symbol, which may then be as small as that."""
    symbols: dict[Hashable, Symbol] = {}
    shapes, hints, places = {}, {}, {}
    for declared, actual in inputs.items():
        labels, shape = declared.shape or (None,) * len(actual), list[Size](actual)
        for axis, (label, size) in enumerate(zip(labels, actual, strict=True)):
            if isinstance(label, int) or size < least:
                continue
            # Some exporters call every axis "?".
            is_named = label is not None and label != "?" and labels.count(label) == 1
            if (key := (label if is_named else (declared.name, axis), size)) not in symbols:
                typical = _typical(axis, size)
                symbols[key] = new = sizes.symbol(f"n{len(symbols)}", least, typical=typical)
                hints[new], places[new] = size, f"{declared.name}.shape[{axis}]"
            shape[axis] = symbols[key]
        shapes[declared.name] = tuple(shape)
    return Sizing(shapes, hints, places)


def _typical(axis: int, size: int) -> int:
    if size >= _LEAST_TYPICAL:
        return size
    return _LEAST_TYPICAL if axis else min(max(size, 1), _LARGEST_TYPICAL_BATCH)


def conditions(sizing: Sizing, origins: Mapping[Size, Location | None]) -> Iterator[str]:
    """A line for each guard, with the node that needs it."""
    if not sizing.places:
        return
    named = ", ".join(f"{symbol} = {place}" for symbol, place in sizing.places.items())
    yield f"This program serves all sizes of {named}{', as long as:' if origins else '.'}"
    lines: dict[frozenset[Size], str] = {}
    positive = {symbol: symbol + 1 for symbol in sizing.hints}
    for guard, origin in origins.items():
        if sizes.nonnegative(sizes.substitute(guard, positive)):
            for n in sorted(sizes.symbols_of(guard), key=str):
                lines.setdefault(frozenset([n - 1, 1 - n]), f"  {origin}: {n} >= 1")
            continue
        relation = "==" if -guard in origins else ">="
        text = f"{guard} {relation} 0"
        text = text if len(text) <= _LONGEST_CONDITION else "its sizes fit together"
        lines.setdefault(frozenset([guard, -guard]), f"  {origin}: {text}")
    yield from list(lines.values())[:_MOST_CONDITIONS]
    if len(lines) > _MOST_CONDITIONS:
        yield f"  and {len(lines) - _MOST_CONDITIONS} more"
