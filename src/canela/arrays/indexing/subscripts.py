"""Reads what stands between the brackets: a strided view, and the arrays that index it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar, fresh
from canela.arrays.values.broadcasting import is_open
from canela.arrays.values.evaluation import known
from canela.arrays.values.numbers import ReadInt, TracedInt
from canela.arrays.values.operands import as_traced, to_size
from canela.arrays.values.traced import Traced
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size

_PLAIN = frozenset({int, type(None), type(...)})
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)


@dataclass(frozen=True, slots=True)
class Picker:
    """An integer array, or a mask over as many axes as it has."""

    array: TracedArray
    axis: int
    """Of the view."""
    source_axis: int
    """Of the array that was subscripted, for messages."""

    @property
    def is_mask(self) -> bool:
        return self.array.dtype == BOOL

    @property
    def axes(self) -> range:
        return range(self.axis, self.axis + (self.array.ndim if self.is_mask else 1))


@dataclass(frozen=True, slots=True)
class Subscript:
    view: TracedArray
    pickers: tuple[Picker, ...]
    position: int
    """Where the pickers' broadcast shape goes among the view's other axes."""
    is_element: bool
    """Whether it is one integer for each axis, which gives a scalar."""
    copies: bool
    """Whether a 0-d array stood for an integer, which makes NumPy copy."""


def _item(item: Any) -> Any:
    """None, Ellipsis, a slice, an int-like object or a traced array."""
    if item is None or item is ... or type(item) in (int, slice) or isinstance(item, TracedInt):
        return item
    if isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range | TracedArray):
        array = as_traced(item)
        if isinstance(item, list | tuple | range) and 0 in array.sizes:
            return as_traced(array, INT64)
        if array.dtype == BOOL or dtypes.is_integer(array.dtype):
            return array
        if isinstance(item, np.ndarray) or type(item) is TracedArray:
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
    elif not isinstance(item, Traced) and hasattr(item, "__index__"):
        return item.__index__()
    raise IndexError(_INVALID)


def _is_integer(item: Any) -> bool:
    if isinstance(item, TracedArray):
        return not item.ndim and item.dtype != BOOL
    return isinstance(item, int | TracedInt)


def _consumed(item: Any) -> int:
    if isinstance(item, TracedArray) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not ...)


def _at_least(a: Size, b: Size) -> bool | None:
    """Decide `a >= b`, unless that depends on data."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    return builder.decided(a, b)


def _clamped(value: Size, low: Size, high: Size) -> Size:
    above = _at_least(value, low)
    value = sizes.maximum(value, low) if above is None else value if above else low
    below = _at_least(high, value)
    return sizes.minimum(value, high) if below is None else value if below else high


def _bound(given: Any, size: Size, low: Size, high: Size) -> Size:
    try:
        value = to_size(given)
    except TypeError:
        raise TypeError(
            "slice indices must be integers or None or have an __index__ method"
        ) from None
    if isinstance(value, int):
        value = max(-(2**62), min(value, 2**62))
    natural = _at_least(value, 0)
    if natural is None:
        value = value + size * sizes.minimum(sizes.maximum(-value, 0), 1)
    return _clamped(value + size if natural is False else value, low, high)


def _slice(item: slice, size: Size) -> tuple[Size, Size, Size]:
    """(start, count, step)."""
    step = 1 if item.step is None else to_size(item.step)
    rising = builder.at_least(step, 1)
    if not rising and builder.at_least(step, 0):
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if rising else (-1, size - 1)
    first, last = (low, high) if rising else (high, low)
    start = first if item.start is None else _bound(item.start, size, low, high)
    stop = last if item.stop is None else _bound(item.stop, size, low, high)
    distance, stride = (stop - start, step) if rising else (start - stop, -step)
    filled = _at_least(distance, 0)
    distance = sizes.maximum(distance, 0) if filled is None else distance if filled else 0
    return start, sizes.ceil_divide(distance, stride), step


def _position(item: Any, size: Size, axis: int) -> Size | Node:
    """An integer's place along an axis, or the node that computes it from data."""
    if isinstance(item, ReadInt):
        return item.node
    value = item
    if isinstance(item, TracedArray):
        node = item.node
        if (value := known(item)) is not None:
            value = int(value)
        elif node in context.tracing().scalars:
            value = to_size(item)
        else:
            return node
    value = to_size(value)
    if (shown := builder.hint(value)) is None:
        return ops.size_value(value)
    natural = _at_least(value, 0)
    if not _at_least(size, value + 1 if natural else -value):
        message = f"index {shown} is out of bounds for axis {axis} with size {{}}"
        ops.require_at_least(size, value + 1 if natural else -value, message, IndexError)
    return value if natural else value + size


def _is_in_a_body(place: Node, size: Size) -> bool:
    """There an index becomes a size for nothing. Outside, that would end a kernel."""
    return builder.current().parent is not None and np.can_cast(place.dtype, INT64) and size != 0


def _fitted_mask(mask: TracedArray, x: TracedArray, first: int) -> TracedArray:
    """NumPy lets an empty axis of a mask stand for one of any size."""
    if 0 in mask.sizes:
        shape = tuple(x.sizes[k] if n == 0 else n for k, n in enumerate(mask.sizes, first))
        mask = fresh(ops.full(shape, False, BOOL))
    wanted = x.sizes[first : first + mask.ndim]
    for k, (size, want) in enumerate(zip(mask.sizes, wanted, strict=True)):
        if size != want and is_open(size):
            missing = want * (1 - sizes.minimum(size, 1))
            padded = ops.pad(mask.node, [(0, missing * (j == k)) for j in range(mask.ndim)], False)
            mask = fresh(padded)
    for axis, size in enumerate(mask.sizes, first):
        message = (
            f"boolean index did not match indexed array along axis {axis}; "
            "size of axis is {} but size of corresponding boolean axis is {}"
        )
        ops.require_same(x.sizes[axis], size, message, IndexError)
    return mask


def _spelling(items: tuple[Any, ...]) -> Hashable:
    """Something hashable for items that are plain ints and slices of them; None for others."""
    spelling = []
    for item in items:
        if type(item) is slice:
            item = (item.start, item.stop, item.step)
            if not _PLAIN.issuperset(map(type, item)):
                return None
        elif type(item) not in _PLAIN:
            return None
        spelling.append(item)
    return tuple(spelling)


def parse(x: TracedArray, key: Any) -> Subscript:
    """A loop repeats the same few plain subscripts, so each is worked out once."""
    items = key if isinstance(key, tuple) else (key,)
    if (spelling := _spelling(items)) is None or type(x) is not TracedArray:
        return _parse(x, list(map(_item, items)))
    shared: dict[Hashable, Any] = builder.current().shared
    if (found := shared.get(entry := (Subscript, x.sizes, x.index, spelling))) is not None:
        view = TracedArray(x.storage, found[0], found[1], x.writeable, x.dtype, x.component)
        return Subscript(view, (), 0, found[2], False)
    subscript = _parse(x, list(items))
    shared[entry] = subscript.view.sizes, subscript.view.index, subscript.is_element
    return subscript


def _parse(x: TracedArray, items: list[Any]) -> Subscript:
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    spare = x.ndim - sum(map(_consumed, items))
    if spare < 0:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, "
            f"but {x.ndim - spare} were indexed"
        )
    integers = list(map(_is_integer, items))
    is_element = not spare and all(integers)
    picking = [
        isinstance(item, TracedArray) or flag for item, flag in zip(items, integers, strict=True)
    ]
    advanced = picking != integers
    if not any(item is ... for item in items):
        items.append(...)
    shape: list[Size] = []
    # For each axis of x: its start, its step, and the axis of the view that runs along it.
    walks: list[tuple[Size, Size, int | None]] = []
    pickers: list[Picker] = []
    position = None

    def keep(count: int) -> None:
        for size in x.sizes[len(walks) : len(walks) + count]:
            walks.append((0, 1, len(shape)))
            shape.append(size)

    for item in items:
        axis = len(walks)
        if item is None:
            shape.append(1)
        elif item is ...:
            keep(spare)
        elif isinstance(item, slice):
            start, count, step = _slice(item, x.sizes[axis])
            walks.append((start, step, len(shape)))
            shape.append(count)
        else:
            position = len(shape) if position is None else position
            place = _position(item, x.sizes[axis], axis) if _is_integer(item) else item
            if isinstance(place, Node) and not advanced and _is_in_a_body(place, x.sizes[axis]):
                place = ops.position(place, x.sizes[axis], axis)
            elif isinstance(place, Node) and not (advanced or is_element):
                inside = ops.checked_index(place, x.sizes[axis], axis)
                place = context.tracing().size_from(inside, 0, x.sizes[axis] - 1)
            if isinstance(place, Node):
                place = fresh(place)
            if not isinstance(place, TracedArray):
                walks.append((place, 0, None))
            elif place.dtype == BOOL and not place.ndim:
                pickers.append(Picker(place.viewed((1,), ()), len(shape), axis))
                shape.append(1)
            else:
                if place.dtype == BOOL:
                    place = _fitted_mask(place, x, axis)
                pickers.append(Picker(place, len(shape), axis))
                keep(_consumed(place))
    counters = sizes.axes(tuple(shape))
    index = tuple(start if k is None else start + counters[k] * step for start, step, k in walks)
    marks = "".join("x" if flag else " " for flag in picking)
    position = 0 if position is None or " " in marks.strip() else position
    copies = any(type(item) is TracedArray for item in items) or isinstance(x, TracedScalar)
    return Subscript(x.viewed(tuple(shape), index), tuple(pickers), position, is_element, copies)
