"""Distinct values and membership, by sorting or by a table."""

from typing import Any

import numpy as np

from canela.arrays.calls import delegating
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.lookup import flatnonzero
from canela.arrays.functions.parameters import array_of, axis_of, replaced
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.sorting import lexsort
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import result_type
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64

_COMPARED_ONE_BY_ONE = 16
_TABLE_PER_ELEMENT = 8
_LARGEST = 2**63 - 1
_RESULTS = np.unique_all.__wrapped__.__globals__  # type: ignore[attr-defined]
"""NumPy does not export the named tuples that `unique_all` and its siblings return."""


def _rows(x: Any, index: Any) -> Any:
    """`x[index]`, clamped and so with no check."""
    return fresh([ops.take(part, index.node, 0) for part in x.parts])


def _run_starts(ordered: Any, equal_nan: bool) -> Any:
    """Whether each row differs from the one before."""
    index = sizes.axes(ordered.sizes)
    index = replaced(index, 0, sizes.maximum(index[0] - 1, 0))
    before = fresh([ops.view(part, ordered.sizes, index) for part in ordered.parts])
    differs = ordered != before
    if equal_nan and ordered.dtype.kind not in "biu":
        differs &= ~(np.isnan(ordered) & np.isnan(before))
    return differs.any(tuple(range(1, ordered.ndim))) | (positions(ordered.sizes[0]) == 0)


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = array_of(ar)
    rows = x.ravel() if axis is None else np.moveaxis(x, axis_of(axis, x.ndim), 0)
    if rows.ndim == 1:
        sources = rows.argsort()
    else:
        columns = rows.reshape(rows.shape[0], np.prod(array_of(rows.shape[1:]))).T[::-1]
        sources = lexsort([zeros(rows.shape[0], bool), *columns])
    needs_sources = return_index or return_inverse or rows.ndim > 1
    ordered = _rows(rows, sources) if needs_sources else np.sort(rows)
    is_start = _run_starts(ordered, equal_nan and rows.ndim == 1)
    starts = flatnonzero(is_start)
    results = [np.moveaxis(_rows(ordered, starts), 0, axis or 0)]
    if return_index:
        results.append(_rows(sources, starts))
    if return_inverse:
        groups = (is_start.cumsum() - 1).node
        inverse = fresh(ops.scatter(ops.full(sources.sizes, 0, INT64), groups, [sources.node]))
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        following = positions(starts.size) + 1
        ends = np.where(following == starts.size, rows.shape[0], _rows(starts, following))
        results.append(ends - starts)
    return tuple(results) if results[1:] else results[0]


@implements(np.unique_values)
def _unique_values(x: Any) -> Any:
    return _unique(x, equal_nan=False)


@implements(np.unique_counts)
def _unique_counts(x: Any) -> Any:
    return _RESULTS["UniqueCountsResult"](*_unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def _unique_inverse(x: Any) -> Any:
    return _RESULTS["UniqueInverseResult"](*_unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_all)
def _unique_all(x: Any) -> Any:
    return _RESULTS["UniqueAllResult"](*_unique(x, True, True, True, equal_nan=False))


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, members = array_of(element), array_of(test_elements).ravel()
    (count,), dtype = members.sizes, result_type(x, members)
    is_exact = dtype.kind != "c" and (dtype.kind != "f" or "f" in x.dtype.kind + members.dtype.kind)
    if not is_exact or (isinstance(count, int) and count <= _COMPARED_ONE_BY_ONE):
        found = (members[(..., *[None] * x.ndim)] == x).any(0)
    else:
        has_table = np.can_cast(dtype, INT64) and delegating.pays(sizes.product(x.sizes))
        found = _looked_up(x, members) if has_table else _searched(x, members)
    return fresh((~found if invert else found).node)


def _searched(x: Any, members: Any) -> Any:
    place = (members := np.sort(members)).searchsorted(x)
    return (_rows(np.pad(members, (0, 1)), place) == x) & (place < members.size)


def _looked_up(x: Any, members: Any) -> Any:
    """Integers in a table with a place for each value in their range, unless that is too long."""
    x, members = x.astype(INT64), members.astype(INT64)
    low, high = members.min(initial=_LARGEST), members.max(initial=-_LARGEST - 1)

    def by_table() -> list[Node]:
        table = ops.full((ops.bind((high - low + 1).node, 1),), False, BOOL)
        table = ops.scatter(table, ops.full(members.sizes, True, BOOL), [(members - low).node])
        return [((x >= low) & (x <= high)).node & ops.gather(table, [(x - low).node])]

    span = high.astype(FLOAT64) - low.astype(FLOAT64)
    is_narrow = (low <= high) & (span <= _TABLE_PER_ELEMENT * (x.size + members.size))
    return fresh(ops.cond(is_narrow.node, by_table, lambda: [_searched(x, members).node]))


@implements(np.union1d)
def _union(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([array_of(ar1), array_of(ar2)], None))


@implements(np.setdiff1d)
def _difference(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    x = array_of(ar1).ravel() if assume_unique else _unique(ar1)
    return x[_isin(x, ar2, invert=True)]


@implements(np.setxor1d)
def _symmetric_difference(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return np.sort(np.concatenate([_difference(ar1, ar2), _difference(ar2, ar1)]))


@implements(np.intersect1d)
def _intersection(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (first, first_places), (second, second_places) = _unique(ar1, True), _unique(ar2, True)
    shared = flatnonzero(_isin(first, second))
    values = _rows(first, shared).astype(result_type(first, second))
    if not return_indices:
        return values
    return values, _rows(first_places, shared), _rows(second_places, second.searchsorted(values))
