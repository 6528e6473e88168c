"""Sorting, and searching what is sorted. Every sort is stable, and a short partition is one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import installed
from canela.arrays.calls import calling, delegating
from canela.arrays.calls.calling import Expected
from canela.arrays.functions.parameters import along, array_of, axis_of, require
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh, from_memory, wrap
from canela.arrays.values.operands import resolve_order, result_type
from canela.arrays.values.storage import COMPLEX64, COMPLEX128
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64

_LONG_ROW = 256
"""From this length on, NumPy's selection is faster than a sort."""


def _descends(kind: Any, order: Any, options: dict[str, Any]) -> bool:
    """The installed NumPy checks the options, on an empty array."""
    np.sort(np.empty(0), kind=kind, order=order, **options)
    return bool(options.get("descending"))


def _turned(x: Node, descending: bool) -> Node:
    """Reverses the order of values, while NaN stays last. It is its own inverse."""
    return (-x if dtypes.is_float(x.dtype) else ~x) if descending else x


def _by_keys(keys: list[Node], axis: int) -> Node:
    """The positions that sort by the last key first."""
    found = ops.sort(keys[0], axis, positions=True)
    for key in keys[1:]:
        within = ops.sort(ops.take_along_axis(key, found, axis), axis, positions=True)
        found = ops.take_along_axis(found, within, axis)
    return found


def _keys(x: Any, descending: bool = False) -> list[Node]:
    """A complex number with NaN goes last: first those where only the imaginary part is one."""
    if x.dtype.kind != "c":
        return [_turned(x.node, descending)]
    real, imaginary = (_turned(part, descending) for part in x.parts)
    return [imaginary, real, ops.apply("isnan", real) | ops.apply("isnan", imaginary)]


@implements(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    descending = _descends(kind, order, options)
    x, axis = along(a, axis)
    return fresh(_by_keys(_keys(x, descending), axis))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    descending = _descends(kind, order, options)
    x = array_of(a)
    x, axis = along(x, None if axis is None else axis_of(axis, x.ndim))
    kept = resolve_order(x, "K")
    if x.dtype.kind == "c":
        found = _by_keys(_keys(x, descending), axis)
        return fresh([ops.take_along_axis(part, found, axis) for part in x.parts], kept)
    ordered = ops.sort(_turned(x.ordered(kept)[0], descending), kept.index(axis))
    return from_memory(_turned(ordered, descending), kept)


@implements(method="sort")
def _sort_in_place(x: Any, axis: Any = -1, *arguments: Any, **options: Any) -> None:
    x.require_writeable("sort array")
    x[...] = sort(x, axis_of(axis, x.ndim), *arguments, **options)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    arrays = [array_of(key) for key in keys]
    if not arrays:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    first = arrays[0]
    for x in arrays:
        if x.ndim != first.ndim:
            raise ValueError("all keys need to be the same shape")
        for have, want in zip(x.sizes, first.sizes, strict=True):
            ops.require_same(have, want, "all keys need to be the same shape")
    nodes = [ops.broadcast_to(node, first.sizes) for x in arrays for node in _keys(x)]
    return fresh(_by_keys(nodes, axis_of(axis, first.ndim)))


def _partitioned(
    order_by: Callable[..., Any], a: Any, kth: Any, axis: Any = -1, *others: Any, **options: Any
) -> Any:
    np.partition(np.empty(1), 0, -1, *others, **options)
    options |= dict(zip(("kind", "order", "descending"), others, strict=False))
    (x, axis), kth = along(a, axis), array_of(kth)
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if builder.decided(x.sizes[axis], _LONG_ROW) is not False and delegating.pays(
        sizes.product(x.sizes)
    ):
        function: Any = np.argpartition if order_by is argsort else np.partition
        kept = resolve_order(x, "K")
        found = (
            Expected(x.sizes, INT64) if order_by is argsort else Expected(x.sizes, x.dtype, kept)
        )
        given = x.astype(x.dtype, copy=False), kth, axis
        return calling.call(f"numpy.{function.__name__}", function, given, options, found)
    count = x.shape[axis]
    require((kth < count) & (kth >= -count) | (array_of(x.size) == 0), "kth is out of bounds")
    return order_by(x, axis, **options | {"kind": None})


implements(np.partition)(partial(_partitioned, sort))
implements(np.argpartition, method="argpartition")(partial(_partitioned, argsort))


@implements(method="partition")
def _partition_in_place(x: Any, kth: Any, axis: Any = -1, *others: Any, **options: Any) -> None:
    x.require_writeable("partition array")
    x[...] = _partitioned(sort, x, kth, axis_of(axis, x.ndim), *others, **options)


@implements(*installed.if_installed("top_k"))
def _top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: Any = "largest", sorted: Any = True) -> Any:
    if k < 0:
        raise ValueError(f"k(={k}) provided must be a non-negative integer.")
    if mode not in ("largest", "smallest"):
        raise ValueError(f'mode(="{mode}") must be either "largest" or "smallest".')
    x = array_of(a)
    x, axis = along(x, None if axis is None else axis_of(axis, x.ndim))
    require(array_of(k <= x.shape[axis]) | (array_of(x.size) == 0), "kth is out of bounds")
    order = argsort(x, axis, descending=mode == "largest")
    positions = order[(slice(None),) * axis + (slice(k),)]
    return np.take_along_axis(x, positions, axis), positions


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    x, values = array_of(a), array_of(v)
    if x.ndim != 1:
        raise ValueError("the sorted array must have one dimension")
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    x, dtype = x if sorter is None else x[array_of(sorter)], result_type(x, values)
    return wrap(ops.search(x.astype(dtype).node, values.astype(dtype).node, side))


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = array_of(x), array_of(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("x may not be complex")
    if bins.ndim != 1:
        raise ValueError("bins must have one dimension")
    rises, falls = (bins[:-1] < bins[1:]).any(), (bins[:-1] > bins[1:]).any()
    require(~(rises & falls), "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, bins[::-1], bins), x, "left" if right else "right")
    return np.where(falls, bins.size - found, found)[()]


@implements(np.sort_complex)
def _sort_complex(a: Any) -> Any:
    x = sort(a)
    is_narrow = x.dtype == COMPLEX64 or (x.dtype.kind in "iu" and x.itemsize <= 2)
    return x.astype(COMPLEX64 if is_narrow else COMPLEX128)
