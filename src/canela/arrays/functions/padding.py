"""`np.pad`. Axes are padded in turn, so a corner comes from the borders that were made before."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.functions.creation import full
from canela.arrays.functions.parameters import array_of, axis_of, count_of, cut, replaced, unboxed
from canela.arrays.functions.ranges import linspace
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import as_item, is_sequence, resolve_order
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.sizes import Size

_Border = Callable[[Any, int, Size, Any], Any]
"""(array, axis, width, option) to what goes before the array. The other end is done in a mirror."""


def _picked(x: Any, axis: int, width: Size, source: Callable[[Size], Size]) -> Any:
    """`source` maps a distance from the array's first element, 1 and up, to a position in it."""
    shape = replaced(x.sizes, axis, width)
    index = sizes.axes(shape)
    index = replaced(index, axis, source(width - index[axis]))
    return fresh([ops.view(part, shape, index) for part in x.parts])


def _fits(width: Size, room: Size) -> bool:
    return builder.hint(room - width) is not None and builder.at_least(room, width)


def _constant(x: Any, axis: int, width: Size, value: Any) -> Any:
    item = as_item(unboxed(array_of(value)), x.dtype)
    return full(replaced(x.sizes, axis, width), item, x.dtype)


def _edge(x: Any, axis: int, width: Size, _: Any) -> Any:
    return _picked(x, axis, width, lambda _: 0)


def _wrap(x: Any, axis: int, width: Size, _: Any) -> Any:
    count = x.sizes[axis]
    fits = _fits(width, count)
    return _picked(x, axis, width, lambda away: count - away if fits else -away % count)


def _mirror(repeats_edge: int, x: Any, axis: int, width: Size, kind: str) -> Any:
    count = x.sizes[axis]
    room = count - 1 + repeats_edge
    if count == 1:
        return _edge(x, axis, width, None)
    if _fits(width, room):
        image = _picked(x, axis, width, lambda away: away - repeats_edge)
        return (2 * cut(x, axis, 0, 1) - image).astype(x.dtype) if kind == "odd" else image
    if kind == "odd":
        raise folding.not_compiled("np.pad with an odd reflection that is wider than the array")
    period = sizes.maximum(2 * room, 1)

    def source(away: Size) -> Size:
        phase = (away - repeats_edge) % period
        return sizes.minimum(phase, period - repeats_edge - phase)

    return _picked(x, axis, width, source)


def _ramp(x: Any, axis: int, width: Size, end: Any) -> Any:
    edge = cut(x, axis, 0, 1).squeeze(axis)
    return linspace(array_of(end), edge, width, endpoint=False, dtype=x.dtype, axis=axis)


def _statistic(function: Any, x: Any, axis: int, width: Size, length: Any) -> Any:
    value = function(cut(x, axis, None, length), axis, keepdims=True)
    value = np.rint(value) if x.dtype.kind in "iu" and value.dtype.kind == "f" else value
    return broadcast_to(value.astype(x.dtype), replaced(x.sizes, axis, width))


_MODES: dict[str, tuple[_Border, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (partial(_mirror, 0), "reflect_type", "even"),
    "symmetric": (partial(_mirror, 1), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (partial(_statistic, np.max), "stat_length", None),
    "minimum": (partial(_statistic, np.min), "stat_length", None),
    "mean": (partial(_statistic, np.mean), "stat_length", None),
    "median": (partial(_statistic, np.median), "stat_length", None),
}
"""Each mode's border, with the name and the default of its option."""


def _stretched(value: Any, count: int) -> list[Any]:
    items = list(value) if is_sequence(value) else [value]
    if len(items) not in (1, count):
        raise ValueError(f"np.pad needs 1 or {count} values here, and got {len(items)}")
    return items * count if len(items) == 1 else items


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """(before, after) for each axis."""
    nested = is_sequence(value) and is_sequence(value[0])
    return [_stretched(pair, 2) for pair in _stretched(value if nested else [value], rank)]


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    x = given = array_of(array)
    if callable(mode):
        raise folding.not_compiled("np.pad with a function as its mode")
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is not supported")
    border, name, default = _MODES[mode]
    if unknown := options.keys() - {name}:
        raise ValueError(f"unsupported keyword arguments for mode {mode!r}: {unknown}")
    if isinstance(pad_width, dict):
        chosen = {axis_of(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [_stretched(chosen.get(axis, 0), 2) for axis in range(x.ndim)]
    settings = _pairs(options.get(name or "", default), x.ndim)
    for axis, widths in enumerate(_pairs(pad_width, x.ndim)):
        pieces = [x]
        for end, width in enumerate(widths):
            if (width := count_of(width, "index can't contain negative values")) == 0:
                continue
            if border is not _constant:
                message = f"can't extend empty axis {axis} using mode {mode!r}"
                ops.require_at_least(x.sizes[axis], sizes.minimum(width, 1), message)
            piece = border(np.flip(x, axis) if end else x, axis, width, settings[axis][end])
            pieces = [*pieces, np.flip(piece, axis)] if end else [piece, *pieces]
        x = np.concatenate(pieces, axis)
    return fresh(x.parts, resolve_order(given, "A"))
