"""Spells out the sort of a very short row, so that it fuses and the lanes run across the rows."""

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes

_LONGEST = 9
_FEWEST_ROWS = 8


def is_short(x: Node) -> bool:
    *rows, extent = x.shape
    fits = isinstance(extent, int) and 0 < extent <= _LONGEST
    return fits and sizes.estimate(sizes.product(rows)) >= _FEWEST_ROWS


def unrolled(x: Node, positions: bool) -> Node:
    """By odd-even transposition, which is stable because only neighbours change places."""
    last, count = x.ndim - 1, sizes.estimate(x.shape[-1])
    values = [ops.slice_axis(x, last, k, 1) for k in range(count)]
    places = [ops.full(values[0].shape, k, dtypes.INT32) for k in range(count)]
    for k in (k for turn in range(count) for k in range(turn % 2, count - 1, 2)):
        a, b = values[k : k + 2]
        stay = a <= b
        if dtypes.is_float(x.dtype):
            stay |= ops.apply("isnan", b)
        for column in (values, places):
            a, b = column[k : k + 2]
            column[k : k + 2] = ops.where(stay, a, b), ops.where(stay, b, a)
    columns = [ops.cast(place, dtypes.INT64) for place in places] if positions else values
    return ops.concatenate(columns, last)
