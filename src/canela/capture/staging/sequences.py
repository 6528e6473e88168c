"""What a `for` runs over, as a length and a way to get the item at any position.

A position may be the counter of a native loop. Nothing here changes as the loop goes on, so that
a pass can be traced twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.arrays.values.numbers import from_size
from canela.capture.kinds import ABSENT
from canela.graph import builder, ops
from canela.graph.builder import Builder
from canela.types import sizes
from canela.types.sizes import Size

_NO_STEP = "range() arg 3 must not be zero"


class Sequence:
    is_numeric = True
    """Whether a native loop can take its items."""

    @property
    def length(self) -> Size | None:
        """None if only the end tells. It is negative for a range that is empty by some way."""
        raise NotImplementedError

    def item(self, position: Size) -> Any:
        raise NotImplementedError

    def has(self, position: int) -> bool:
        assert self.length is not None
        return builder.at_least(self.length, position + 1)

    def finish(self) -> None:
        """Called when the items have run out."""

    @property
    def held(self) -> tuple[Any, ...]:
        """The user's objects that it can hand out."""
        return ()


@dataclass(eq=False)
class Counted(Sequence):
    start: Size
    step: Size
    count: Size

    @property
    def length(self) -> Size:
        return self.count

    def item(self, position: Size) -> Any:
        return from_size(self.start + self.step * position)


def counted(start: Size, stop: Size, step: Size) -> Counted:
    if builder.hint(step) is not None:
        if not (rises := builder.at_least(step, 1)) and builder.at_least(step, 0):
            raise ValueError(_NO_STEP)
        distance, stride = (stop - start, step) if rises else (start - stop, -step)
    elif sizes.nonnegative(step - 1):
        distance, stride = stop - start, step
    else:
        ops.check(ops.apply("not_equal", ops.size_value(step), 0), ValueError, _NO_STEP.format)
        rising, span = ops.size_value(step) > 0, ops.size_value(stop - start)
        distance = ops.bind(ops.where(rising, span, -span), None)
        stride = ops.bind(ops.apply("absolute", ops.size_value(step)), 1)
    return Counted(start, step, sizes.ceil_divide(distance, stride))


@dataclass(eq=False)
class Rows(Sequence):
    array: TracedArray

    @property
    def length(self) -> Size:
        return self.array.sizes[0]

    def item(self, position: Size) -> Any:
        return self.array[from_size(position)]


@dataclass(eq=False)
class Elements(Sequence):
    """Those of an array, in C order."""

    array: TracedArray
    has_indices: bool

    @property
    def length(self) -> Size:
        return sizes.product(self.array.sizes)

    def item(self, position: Size) -> Any:
        extents = tuple(sizes.maximum(size, 1) for size in self.array.sizes)
        index = tuple(map(from_size, sizes.unflatten(position, extents)))
        return (index, self.array[index]) if self.has_indices else self.array[index]


@dataclass(eq=False)
class Listed(Sequence):
    """A list or tuple, whose length is looked up for each pass."""

    container: Any
    measure: Callable[[Any], Size]
    load: Callable[[Any, Any], Any]
    is_numeric: bool = False

    @property
    def length(self) -> Size:
        return self.measure(self.container)

    def item(self, position: Size) -> Any:
        return self.load(self.container, from_size(position))

    @property
    def held(self) -> tuple[Any, ...]:
        return (self.container,)


@dataclass(eq=False)
class Pulled(Sequence):
    """An iterator. Only one that the loop has to itself may be pulled in a branch."""

    iterator: Iterator[Any]
    owner: Builder | None
    items: dict[int, Any] = field(default_factory=dict)
    is_numeric = False

    @property
    def length(self) -> None:
        return None

    def has(self, position: int) -> bool:
        if self.owner is not None:
            if self.owner is not builder.current():
                raise unsupported(
                    f"the values in an array decide how far this {type(self.iterator).__name__} "
                    "is advanced.",
                    "Loop over a range, an array or a list.",
                )
            self.items.clear()
        if position not in self.items:
            self.items[position] = next(self.iterator, ABSENT)
        return self.items[position] is not ABSENT

    def item(self, position: Size) -> Any:
        assert isinstance(position, int)
        return self.items[position]

    @property
    def held(self) -> tuple[Any, ...]:
        return (self.iterator, *self.items.values())


@dataclass(eq=False)
class _Composed(Sequence):
    parts: tuple[Sequence, ...]

    def __post_init__(self) -> None:
        self.is_numeric = all(part.is_numeric for part in self.parts)

    @property
    def lengths(self) -> list[Any]:
        return [part.length for part in self.parts]

    @property
    def held(self) -> tuple[Any, ...]:
        return self.parts


@dataclass(eq=False)
class Zipped(_Composed):
    is_strict: bool = False

    @property
    def length(self) -> Size:
        shortest, *others = self.lengths
        for other in others:
            shortest = _least(shortest, other)
        return shortest

    def item(self, position: Size) -> Any:
        return tuple(part.item(position) for part in self.parts)

    def finish(self) -> None:
        first, *others = (sizes.maximum(length, 0) for length in self.lengths)
        for k, other in enumerate(others if self.is_strict else (), 2):
            before = "argument 1" if k == 2 else f"arguments 1-{k - 1}"
            ops.require_at_least(other, first, f"zip() argument {k} is shorter than {before}")
            ops.require_at_least(first, other, f"zip() argument {k} is longer than {before}")


def _least(a: Size, b: Size) -> Size:
    if builder.hint(a - b) is None:
        return sizes.minimum(a, b)
    return b if builder.at_least(a, b) else a


@dataclass(eq=False)
class Numbered(_Composed):
    start: Size = 0

    @property
    def length(self) -> Size | None:
        return self.parts[0].length

    def has(self, position: int) -> bool:
        return self.parts[0].has(position)

    def item(self, position: Size) -> Any:
        return from_size(self.start + position), self.parts[0].item(position)

    def finish(self) -> None:
        self.parts[0].finish()


@dataclass(eq=False)
class Reversed(_Composed):
    count: Size = 0

    @property
    def length(self) -> Size:
        return self.count

    def item(self, position: Size) -> Any:
        return self.parts[0].item(self.count - 1 - position)


@dataclass(eq=False)
class Product(_Composed):
    @property
    def length(self) -> Size:
        return sizes.product(sizes.maximum(length, 0) for length in self.lengths)

    def item(self, position: Size) -> Any:
        extents = tuple(sizes.maximum(length, 1) for length in self.lengths)
        places = sizes.unflatten(position, extents)
        return tuple(part.item(place) for part, place in zip(self.parts, places, strict=True))
