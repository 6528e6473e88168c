"""Joining arrays along an axis, and splitting them."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from canela.arrays.functions.parameters import array_of, axis_of, cut
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import from_memory
from canela.arrays.values.operands import (
    cast_parts,
    checked_dtype,
    from_size,
    is_sequence,
    is_weak,
    result_type,
)
from canela.graph import ops
from canela.types import sizes


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    given = list(arrays)
    if not given:
        raise ValueError("need at least one array to concatenate")
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, not both")
    dtype = dtype if out is None else out.dtype
    dtype = result_type(*given) if dtype is None else checked_dtype(dtype)
    pieces = [array_of(x, dtype if is_weak(x) else None) for x in given]
    if axis is None:
        pieces, axis = [x.reshape(-1) for x in pieces], 0
    if not (rank := pieces[0].ndim):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = axis_of(axis, rank)
    for x in pieces:
        if x.ndim != rank:
            raise ValueError("all the input arrays must have same number of dimensions")
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"Cannot cast array data from {x.dtype!r} to {dtype!r} ({casting!r})")
    order = layout.joining_order([x.sizes for x in pieces], [x.steps for x in pieces])
    columns = zip(*(cast_parts(x.ordered(order), dtype) for x in pieces), strict=True)
    joined = [ops.concatenate(nodes, order.index(axis)) for nodes in columns]
    return deliver(from_memory(joined, order), out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **types: Any) -> Any:
    pieces = [array_of(x) for x in arrays]
    if not pieces:
        raise ValueError("need at least one array to stack")
    if any(x.ndim != pieces[0].ndim for x in pieces):
        raise ValueError("all input arrays must have the same shape")
    return concatenate([np.expand_dims(x, axis) for x in pieces], axis, out, **types)


@implements(np.hstack)
def _hstack(tup: Any, **types: Any) -> Any:
    pieces = [np.atleast_1d(array_of(x)) for x in tup]
    return concatenate(pieces, 0 if pieces and pieces[0].ndim == 1 else 1, **types)


@implements(np.vstack)
def _vstack(tup: Any, **types: Any) -> Any:
    return concatenate([np.atleast_2d(array_of(x)) for x in tup], 0, **types)


@implements(np.dstack)
def _dstack(tup: Any) -> Any:
    return concatenate([np.atleast_3d(array_of(x)) for x in tup], 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(array_of, tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([array_of(arr), array_of(values)], axis)


def _nesting(blocks: Any) -> tuple[int, int]:
    """The depth of the lists, and the rank of the result."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks, and not a tuple")
    if not isinstance(blocks, list):
        return 0, array_of(blocks).ndim
    if not blocks:
        raise ValueError("a list of blocks cannot be empty")
    depths, ranks = zip(*map(_nesting, blocks), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched")
    return depths[0] + 1, max(depths[0] + 1, *ranks)


@implements(np.block)
def _block(arrays: Any) -> Any:
    depth, rank = _nesting(arrays)

    def joined(blocks: Any, level: int) -> Any:
        if level:
            return concatenate([joined(inner, level - 1) for inner in blocks], -level)
        x = array_of(blocks)
        return x[(*[None] * (rank - x.ndim), ...)].copy("K")

    return joined(arrays, depth)


def _split(even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    x, given = array_of(ary), indices_or_sections
    axis = axis_of(axis, x.ndim)
    if is_sequence(given):
        return [cut(x, axis, *ends) for ends in pairwise([None, *given, None])]
    count, total = int(given), x.sizes[axis]
    if count <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, extra = total // count, total % count
    if even:
        ops.require_same(extra, 0, "array split does not result in an equal division")
        extra = 0
    ends = (from_size(k * each + sizes.minimum(k, extra)) for k in range(count + 1))
    return [cut(x, axis, start, stop) for start, stop in pairwise(ends)]


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))


def _split_along(function: Any, axis: int, rank: int) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any) -> list[Any]:
        x = array_of(ary)
        if x.ndim < rank:
            raise ValueError(f"{function.__name__} only works on arrays of {rank} or more axes")
        return _split(True, x, indices_or_sections, min(axis, x.ndim - 1))


_split_along(np.vsplit, 0, 2)
_split_along(np.hsplit, 1, 1)
_split_along(np.dsplit, 2, 3)
