"""Arrays of coordinates, and the index objects `mgrid`, `ogrid`, `r_` and `c_`."""

from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.functions.creation import zeros
from canela.arrays.functions.parameters import array_of, require, shape_of, unboxed
from canela.arrays.functions.ranges import arange, linspace, positions
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.operands import as_traced, from_size, is_weak, result_type, to_size
from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return vector[tuple(slice(None) if k == axis else None for k in range(rank))]


def _open_mesh(vectors: list[Any]) -> tuple[Any, ...]:
    return tuple(_on_axis(vector, axis, len(vectors)) for axis, vector in enumerate(vectors))


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    grids = _open_mesh([array_of(x).reshape(-1) for x in xi])
    if indexing == "xy" and len(grids) > 1:
        grids = tuple(grid.swapaxes(0, 1) for grid in grids)
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = [array_of(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [x.astype(INT64) if x.sizes == (0,) else x for x in vectors]
    return _open_mesh([np.flatnonzero(x) if x.dtype == BOOL else x for x in vectors])


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = shape_of(dimensions)
    if sparse:
        return _open_mesh([positions(count).astype(dtype) for count in shape])
    if not shape:
        return zeros(0, dtype)
    return np.stack([fresh(ops.iota(shape, k)) for k in range(len(shape))]).astype(dtype)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    flat, extents = array_of(indices).astype(INT64, casting="same_kind"), shape_of(shape)
    inside = (flat >= 0) & (flat < from_size(sizes.product(extents)))
    require(inside, "index is out of bounds for the shape")
    return coordinates(flat, extents) if order == "C" else coordinates(flat, extents[::-1])[::-1]


def coordinates(flat: Any, shape: sizes.Shape) -> tuple[Any, ...]:
    """The index on each axis, for positions in C order that are in range."""
    found = []
    for size in shape[:0:-1]:
        flat, place = np.divmod(flat, from_size(size))
        found.append(place)
    return (unboxed(flat), *found[::-1]) if shape else ()


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    extents, given = shape_of(dims), list(multi_index)
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if len(given) != len(extents):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(extents)}")
    flat = zeros((), INT64)
    for index, size, rule in [*zip(given, extents, modes, strict=True)][
        :: 1 if order == "C" else -1
    ]:
        index, count = array_of(index).astype(INT64, casting="same_kind"), from_size(size)
        if rule == "raise":
            require((index >= 0) & (index < count), "invalid entry in coordinates array")
        else:
            index = {"wrap": index % count, "clip": index.clip(0, count - 1)}[rule]
        flat = flat * count + index
    return flat


def _bounds(item: slice) -> tuple[Any, Any, Any]:
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _counts_samples(step: Any) -> bool:
    return as_traced(step).dtype.kind == "c"


def _samples(step: Any) -> Any:
    return int(abs(concrete(step))) if step.real != 0 else abs(as_traced(step.imag)).astype(INT64)


def _grid_axis(item: slice, dtype: Any) -> Any:
    start, stop, step = _bounds(item)
    if _counts_samples(step):
        count = from_size(to_size(_samples(step)))
        step = 1 if count == 1 else (stop - start) / (count - 1)
    else:
        count = arange(start, stop, step).size
    return (positions(count).astype(dtype) * step + start).astype(dtype)


@implements(type(np.mgrid).__getitem__)
def _grid(grid: Any, key: Any) -> Any:
    key = tuple(key) if isinstance(key, list) else key
    items = key if isinstance(key, tuple) else (key,)
    numbers = (as_traced(x).real if is_weak(x) else x for item in items for x in _bounds(item))
    dtype = result_type(0, *numbers)
    if not isinstance(key, tuple):
        return _grid_axis(key, dtype) if _counts_samples(_bounds(key)[2]) else arange(*_bounds(key))
    mesh = _open_mesh([_grid_axis(item, dtype) for item in items])
    return mesh if grid.sparse else np.stack(np.broadcast_arrays(*mesh)).copy()


@implements(type(np.r_).__getitem__)
def _concatenation(joiner: Any, key: Any) -> Any:
    pieces = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, str):
            raise folding.not_compiled("np.r_ or np.c_ with a string")
        if isinstance(item, slice):
            start, stop, step = _bounds(item)
            spaced = _counts_samples(step)
            item = linspace(start, stop, _samples(step)) if spaced else arange(start, stop, step)
        pieces.append(item)
    dtype = result_type(*pieces)
    arrays = [np.atleast_1d(array_of(piece, dtype)) for piece in pieces]
    if joiner.ndmin == 1:
        return np.concatenate(arrays)
    return np.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)
