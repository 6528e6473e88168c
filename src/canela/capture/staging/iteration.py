"""The hooks of a `for`: making what it runs over, and taking the next item."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.functions.methods import Flat
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.context import MOST_UNROLLED
from canela.arrays.values.numbers import TracedInt
from canela.arrays.values.operands import to_size
from canela.arrays.values.tagged import as_index
from canela.capture.hooks import items, shadows
from canela.capture.kinds import ABSENT, ATOMS, container_base
from canela.capture.recorder import Recorder
from canela.capture.staging import sequences, tables
from canela.capture.staging.points import Point
from canela.capture.staging.sequences import Sequence
from canela.errors import LimitError, Location
from canela.graph import builder
from canela.types import sizes
from canela.types.sizes import Size

_PROBE = 4_000
"""After so many operations, a loop's length is extrapolated."""
_PASSES_IN_AN_OPERATION = 4
_LONGEST_OPEN_LOOP = 500
_LARGEST_BOUND = 2**62
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


@dataclass(eq=False, slots=True)
class Deferred:
    """A call, such as one of `range` or `zip`, whose result may never have to exist."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sequence: Sequence

    def __iter__(self) -> Iterator[Any]:
        return Walk(self.sequence)

    @property
    def held(self) -> tuple[Any, ...]:
        return self.args


class Walk:
    """An iterator that only one loop can see. A generator expression uses it as it is."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence, self.position = sequence, 0

    def __iter__(self) -> Walk:
        return self

    def __next__(self) -> Any:
        if not self.sequence.has(self.position):
            self.sequence.finish()
            raise StopIteration
        self.position += 1
        return self.sequence.item(self.position - 1)

    @property
    def held(self) -> tuple[Any, ...]:
        return (self.sequence,)


@dataclass(frozen=True, slots=True)
class Cursor:
    sequence: Sequence
    header: int
    """The loop's node in the flow."""
    position: Size = 0
    has_more: bool | None = None
    """If the driver has settled that."""
    operations: int = 0
    """How many the trace had made when the loop began."""

    @property
    def held(self) -> tuple[Any, ...]:
        return (self.sequence,)


def sequence_of(
    recorder: Recorder, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Sequence | None:
    """What a loop over this call's result would run over, if that can be told."""
    try:
        return _MAKERS[id(function)](recorder, *args, **kwargs) if id(function) in _MAKERS else None
    except (TypeError, _Unusual):
        return None  # Python has its own answer, or its own error.


class _Unusual(Exception):
    """An argument that no sequence stands for."""


def _size(value: Any) -> Size:
    if isinstance(value, TracedArray) and not value.ndim:
        value = value[()]
    if not isinstance(value := as_index(value), int | np.integer | TracedInt | TracedScalar):
        raise _Unusual
    if isinstance(size := to_size(value), int) and abs(size) > _LARGEST_BOUND:
        raise _Unusual
    return size


def _sequence(recorder: Recorder, value: Any) -> Sequence:
    if type(value) is Deferred:
        return value.sequence
    if type(value) is range:
        return _range(recorder, value.start, value.stop, value.step)
    if isinstance(value, TracedArray) and value.ndim:
        return sequences.Rows(value)
    if type(value) is Flat:
        return sequences.Elements(value.array, has_indices=False)
    if type(value) not in (list, tuple):
        raise _Unusual
    measure, load = partial(_length, recorder), partial(_load, recorder)
    return sequences.Listed(value, measure, load, tables.is_table(_items(recorder, value)))


def _items(recorder: Recorder, container: Any) -> Any:
    return container if tables.is_grown(container) else shadows.contents(recorder, container)


def _length(recorder: Recorder, container: Any) -> Size:
    return to_size(tables.length(_items(recorder, container)))


def _load(recorder: Recorder, container: Any, position: Any) -> Any:
    return tables.item(_items(recorder, container), position)


def _range(recorder: Recorder, *bounds: Any) -> Sequence:
    if not 1 <= len(bounds) <= 3:
        raise _Unusual
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return sequences.counted(_size(start), _size(stop), _size(step))


def _enumerate(recorder: Recorder, iterable: Any, start: Any = 0) -> Sequence:
    return sequences.Numbered((_walked(recorder, iterable),), _size(start))


def _zip(recorder: Recorder, first: Any, /, *others: Any, strict: Any = False) -> Sequence:
    parts = tuple(_plain(_sequence(recorder, each)) for each in (first, *others))
    if type(strict) is not bool:
        raise _Unusual
    return sequences.Zipped(parts, strict)


def _plain(sequence: Sequence) -> Sequence:
    """One that has a length, and nothing to do at its end."""
    if sequence.length is None or getattr(sequence, "is_strict", False):
        raise _Unusual
    for part in getattr(sequence, "parts", ()):
        _plain(part)
    return sequence


def _reversed(recorder: Recorder, value: Any, /) -> Sequence:
    sequence: Any = _sequence(recorder, value)
    # A list may shrink under the loop, and the other kinds cannot be reversed.
    if type(value) in (list, Flat) or (type(value) is Deferred and value.function is not range):
        raise _Unusual
    return sequences.Reversed((sequence,), sequence.length)


def _product(recorder: Recorder, first: Any, /, *others: Any, repeat: Any = 1) -> Sequence:
    def frozen(value: Any) -> Any:
        """`product` takes all the items before the first pass."""
        if type(value) is list:
            return tuple(shadows.contents(recorder, value))
        if type(value) is Flat or (type(value) is Deferred and value.function is not range):
            raise _Unusual
        return value.copy() if isinstance(value, TracedArray) and value.ndim == 1 else value

    if type(repeat) is not int or repeat < 1:
        raise _Unusual
    parts = tuple(_sequence(recorder, frozen(each)) for each in (first, *others))
    return sequences.Product(parts * repeat)


def _ndindex(recorder: Recorder, *shape: Any) -> Sequence:
    extents = [
        _size(x) for x in (shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape)
    ]
    if not all(sizes.nonnegative(extent) or builder.throughout(extent) for extent in extents):
        raise _Unusual
    return sequences.Product(tuple(sequences.Counted(0, 1, extent) for extent in extents))


def _ndenumerate(recorder: Recorder, arr: Any) -> Sequence:
    if not isinstance(arr, TracedArray):
        raise _Unusual
    return sequences.Elements(arr, has_indices=True)


_MAKERS: dict[int, Callable[..., Sequence]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(itertools.product): _product,
    id(np.ndindex): _ndindex,
    id(np.ndenumerate): _ndenumerate,
}


def _walked(recorder: Recorder, value: Any) -> Sequence:
    try:
        return _sequence(recorder, value)
    except _Unusual:
        pass
    if type(value) in (dict, set, frozenset, str, bytes, range, *_VIEWS):
        return sequences.Pulled(iter(items.iterable(recorder, value)), None)
    raise _Unusual


def start(recorder: Recorder, value: Any) -> Any:
    if type(value) is Walk:
        return value
    try:
        return Walk(_walked(recorder, value))
    except _Unusual:
        pass
    iterator = iter(whole := items.iterable(recorder, value))
    is_private = type(whole) in ATOMS or container_base(type(whole)) or isinstance(whole, tuple)
    return Walk(sequences.Pulled(iterator, None)) if is_private else iterator


def cursor(recorder: Recorder, iterator: Any, header: int) -> Cursor:
    if type(iterator) is Cursor:
        return iterator
    if type(iterator) is Walk:
        sequence = iterator.sequence
    else:
        sequence = sequences.Pulled(iterator, builder.current())
    return Cursor(sequence, header, operations=recorder.trace.operations)


def advance(recorder: Recorder, iterator: Any, *operands: Any) -> tuple[Any, ...]:
    """From the top of the stack down: whether there is an item, the item, and the new cursor."""
    *padding, point = operands
    now = cursor(recorder, iterator, point.node)
    sequence, position, has_more = now.sequence, now.position, now.has_more
    if has_more is None:
        assert isinstance(position, int)
        _note_pass(recorder, point, now, position)
        has_more = sequence.has(position)
    if not has_more:
        sequence.finish()
        return False, ABSENT, *padding, ABSENT
    following = replace(now, position=position + 1, has_more=None)
    return True, sequence.item(position), *padding, following


def _note_pass(recorder: Recorder, point: Point, now: Cursor, position: int) -> None:
    sequence = now.sequence
    if not position:
        reason = "it is short" if sequence.is_numeric else "it runs over Python objects"
        recorder.session.unrolled.setdefault(point.location, reason)
    elif (length := sequence.length) is not None:
        require_short(recorder, point.location, now.operations, position, builder.hint(length))
    else:
        hinted = operator.length_hint(getattr(sequence, "iterator", ()))
        require_short(
            recorder, point.location, now.operations, position, hinted and hinted + position
        )


def require_short(
    recorder: Recorder, at: Location, started: int, passes: int, length: int | None
) -> None:
    """Gives up on unrolling a loop as soon as it is plain that it would take too long."""
    spent = recorder.trace.operations - started + passes // _PASSES_IN_AN_OPERATION
    is_long = spent * length > MOST_UNROLLED * passes if length else passes > _LONGEST_OPEN_LOOP
    if spent > _PROBE and is_long:
        reason = recorder.session.unrolled.get(at, "it runs over Python objects")
        raise LimitError(
            f"this loop is too long to unroll, and it is not native because {reason}.",
            "Change that, or compile only the loop's body.",
            at,
        )
