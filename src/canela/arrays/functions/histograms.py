"""Counting values into bins. A value's bin is settled by comparing it with NumPy's own edges."""

from typing import Any

import numpy as np

from canela.arrays import folding, installed
from canela.arrays.functions.empties import require_elements
from canela.arrays.functions.parameters import array_of, count_of, is_empty, operand_of, require
from canela.arrays.functions.ranges import linspace
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import from_size, is_sequence, result_type, to_size
from canela.graph import ops
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT64, INT64, UINT8
from canela.types.sizes import Shape, Size


def _tally(shape: Shape, places: list[Any], weights: Any) -> Any:
    """Counts, or sums of weights in double precision. The places are in range."""
    terms = array_of(1) if weights is None else weights.astype(result_type(weights, FLOAT64))
    index = [place.node for place in places]
    return fresh([ops.scatter(ops.full(shape, 0, x.dtype), x, index, "add") for x in terms.parts])


def _weights_for(weights: Any, shape: Shape) -> Any:
    if weights is None:
        return None
    weights, message = array_of(weights), "weights should have the same shape as the values"
    if weights.ndim != len(shape):
        raise ValueError(message)
    for have, want in zip(weights.sizes, shape, strict=True):
        ops.require_same(have, want, message)
    return weights.ravel()


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, least = array_of(x), count_of(minlength, "'minlength' must not be negative")
    if x.ndim != 1:
        raise ValueError("bincount needs an array with one dimension")
    x = x.astype(INT64, casting="unsafe" if x.sizes == (0,) else "same_kind")
    require(x >= 0, "'list' argument must have no negative elements")
    highest = x.max(initial=-1)
    require(highest < 2**60, "the largest value is too large to count up to")
    length = context.tracing().size_from(np.maximum(highest + 1, from_size(least)).node, least)
    if is_empty(x):
        weights = None  # NumPy then counts in integers.
    elif weights is not None:
        require_elements(x.sizes[0], "a weighted np.bincount")
    weights = _weights_for(weights, x.sizes)
    return _tally(
        (length,), [x], weights if weights is None else weights.astype(FLOAT64, casting="safe")
    )


def _span(x: Any, given: Any) -> tuple[Any, Any]:
    """The outer edges, which are apart."""
    if given is not None:
        first, last = map(array_of, given)
        require(~(first > last), "max must be larger than min in range parameter.")
    else:
        low, high = dtypes.limits(x.dtype)
        has_values = array_of(x.size) > 0
        first = np.where(has_values, x.min(initial=high), 0)
        last = np.where(has_values, x.max(initial=low), 1)
    require(np.isfinite(first) & np.isfinite(last), "the range of the histogram is not finite")
    is_point = first == last
    return np.where(is_point, first - 0.5, first), np.where(is_point, last + 0.5, last)


def _given_edges(bins: Any) -> Any:
    if (edges := array_of(bins)).ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    require(~(edges[:-1] > edges[1:]), "`bins` must increase monotonically, when an array")
    return edges


def _bin_count(bins: Any) -> Size:
    count = to_size(bins)
    ops.require_at_least(count, 1, "`bins` must be positive, when an integer")
    return count


def _values(a: Any) -> Any:
    x = array_of(a)
    if x.dtype.kind == "c":
        raise folding.not_compiled("a histogram of complex numbers")
    return x.astype(UINT8).ravel() if x.dtype == BOOL else x.ravel()


@implements(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise context.unsupported(f"bins={bins!r} is not compiled.", "Give the number of bins.")
    if array_of(bins).ndim:
        return _given_edges(bins)
    x = _values(a)
    dtype = result_type(x, *(() if range is None else map(operand_of, range)), 0.0)
    edges = linspace(*_span(x, range), _bin_count(bins) + 1, dtype=dtype)
    require(edges[:-1] < edges[1:], "Too many bins for data range.")
    return edges


def _even_bins(x: Any, edges: Any) -> Any:
    """An estimate by division, which is off by at most one."""
    count, wide = edges.size - 1, dtypes.computed_in(edges.dtype)
    x, edges = x.astype(edges.dtype).astype(wide), edges.astype(wide)
    guess = ((x - edges[0]) / (edges[-1] - edges[0]) * count).astype(INT64).clip(0, count - 1)
    low, high = (fresh(ops.gather(edges.node, [(guess + k).node])) for k in (0, 1))
    return guess - (x < low) + (x >= high)


def _bins_of(x: Any, edges: Any, is_even: bool) -> Any:
    """A value that is in no bin gets the one after the last."""
    count = edges.size - 1
    found = _even_bins(x, edges) if is_even else edges.searchsorted(x, "right") - 1
    return np.where((x >= edges[0]) & (x <= edges[-1]), np.minimum(found, count - 1), count)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x, weights = _values(a), _weights_for(weights, array_of(a).sizes)
    edges = _edges(x, bins, range)
    counts = _tally(edges.sizes, [_bins_of(x, edges, not array_of(bins).ndim)], weights)[:-1]
    counts = counts.astype(INT64 if weights is None else weights.declared_dtype)
    return (counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts), edges


@implements(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, list[Any]]:
    is_table = getattr(sample, "ndim", 0) == 2
    columns = list(sample.T if is_table else np.atleast_2d(array_of(sample)))
    choices = list(bins) if is_sequence(bins) else [bins] * len(columns)
    spans = [None] * len(columns) if range is None else range
    edges = [
        _given_edges(chosen)
        if array_of(chosen).ndim
        else linspace(*_span(x, span), _bin_count(chosen) + 1)
        for x, chosen, span in zip(columns, choices, spans, strict=True)
    ]
    places = [_bins_of(x, marks, False) for x, marks in zip(columns, edges, strict=True)]
    shape = tuple(marks.sizes[0] for marks in edges)
    counts = _tally(shape, places, _weights_for(weights, columns[0].sizes))
    counts = counts[(slice(-1),) * len(edges)].astype(FLOAT64)
    if density:
        total = counts.sum()
        for axis, marks in enumerate(edges):
            counts = counts / np.diff(marks)[(..., *[None] * (len(edges) - 1 - axis))]
        counts = counts / total
    return counts, edges


@implements(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, ...]:
    if is_sequence(bins) and len(bins) > 2:
        bins = [array_of(bins) if installed.histogram2d_shares_edges() else bins] * 2
    counts, edges = _histogramdd([array_of(x), array_of(y)], bins, range, density, weights)
    return counts, *edges
