"""Views that add, drop, reorder, reverse or broadcast axes."""

from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.functions.parameters import (
    array_of,
    at,
    axes_of,
    axis_of,
    replaced,
    shape_of,
    unboxed,
)
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray, fresh
from canela.arrays.values.broadcasting import broadcast_shapes, is_open, stretch_factor
from canela.arrays.values.operands import as_traced, from_size, to_shape
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Shape


@implements(np.reshape)
def _reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    return as_traced(a).reshape(shape, order=order, copy=copy)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return as_traced(a).ravel(order)


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    return as_traced(a).transpose(axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any, /) -> Any:
    return array_of(x).mT


@implements(np.swapaxes, method="swapaxes")
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    x = array_of(a)
    order, first, second = list(range(x.ndim)), axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    order[first], order[second] = second, first
    return x.permuted(order)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    x = array_of(a)
    sources, places = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return x.permuted([moved[k] if k in moved else next(others) for k in range(x.ndim)])


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    x = array_of(a)
    axis = axis_of(axis, x.ndim)
    start = x.ndim if start == x.ndim else axis_of(start, x.ndim)
    return _moveaxis(x, axis, start - (axis < start))


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    x = array_of(a)
    new = axis if isinstance(axis, list | tuple) else (axis,)
    rank = x.ndim + len(new)
    new = axes_of(new, rank)
    return x[(*(None if k in new else slice(None) for k in range(rank)), ...)]


@implements(np.squeeze, method="squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    x = as_traced(a)
    if not x.ndim and axis in (None, 0, -1):
        return x
    dropped = axes_of(axis, x.ndim)
    if axis is None:
        dropped = tuple(k for k in dropped if builder.same(x.sizes[k], 1))
    for k in dropped:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        ops.require_same(x.sizes[k], 1, message)
    if not dropped:
        return x
    return x[(*(0 if k in dropped else slice(None) for k in range(x.ndim)), ...)]


def _at_least(function: Any, *keys: Any) -> None:
    """`keys` has the subscript that adds the missing axes, for each rank that lacks some."""

    @implements(function)
    def widened(*arrays: Any) -> Any:
        found = [x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(array_of, arrays)]
        return found[0] if len(found) == 1 else tuple(found)


_at_least(np.atleast_1d, None)
_at_least(np.atleast_2d, (None, None), None)
_at_least(np.atleast_3d, (None, None, None), (None, ..., None), (..., None))


def _broadcast(x: Any, shape: Shape, writeable: bool) -> Any:
    if x.ndim > len(shape):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    index: list[sizes.Size] = []
    skipped = len(shape) - x.ndim
    for have, want, axis in zip(x.sizes, shape[skipped:], sizes.axes(shape)[skipped:], strict=True):
        if have != want and is_open(have):
            index.append(axis * stretch_factor(have, want))
            continue
        stretched = have != want and builder.hint(have) is not None and builder.same(have, 1)
        if not stretched:
            ops.require_same(have, want, "could not broadcast an axis of size {} to size {}")
        index.append(0 if stretched else axis)
    return x.viewed(shape, tuple(index), writeable)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return _broadcast(array_of(array), shape_of(shape), writeable=False)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [array_of(x) for x in args]
    shape = broadcast_shapes((), *(x.sizes for x in arrays))
    return tuple(x if x.sizes == shape else _broadcast(x, shape, writeable=True) for x in arrays)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    marks = [fresh(ops.full(shape_of(shape), False, BOOL)) for shape in args or [()]]
    return tuple(map(from_size, _broadcast_arrays(*marks)[0].sizes))


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    x = array_of(m)
    flipped = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(x.ndim))]


@implements(np.flipud)
def _flipud(m: Any) -> Any:
    return _flip(m, 0)


@implements(np.fliplr)
def _fliplr(m: Any) -> Any:
    return _flip(m, 1)


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x = array_of(m)
    first, second = axes_of(axes, x.ndim)
    turns = int(k % 4)
    x = _flip(x, [(), (second,), (first, second), (first,)][turns])
    return _swapaxes(x, first, second) if turns % 2 else x


@implements(np.unstack)
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    x = array_of(x)
    axis = axis_of(axis, x.ndim)
    return tuple(unboxed(x[at(axis, k)]) for k in range(x.shape[axis]))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    x, window = array_of(x), to_shape(window_shape)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    axes = [axis_of(k, x.ndim) for k in given]
    if len(axes) != len(window):
        raise ValueError(f"window_shape has {len(window)} sizes, but there are {len(axes)} axes")
    shape = x.sizes
    for k, width in zip(axes, window, strict=True):
        ops.require_at_least(width, 0, "`window_shape` cannot contain negative values")
        message = "window shape cannot be larger than input array shape"
        ops.require_at_least(shape[k], width, message)
        shape = replaced(shape, k, shape[k] - width + 1)
    counters = sizes.axes(shape + window)
    index = list(counters[: x.ndim])
    for k, offset in zip(axes, counters[x.ndim :], strict=True):
        index[k] = index[k] + offset
    return x.viewed(shape + window, tuple(index), writeable)


@implements(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: Any = None,
) -> Any:
    x = array_of(x)
    whole, unit = x.storage, x.itemsize
    if whole.dtype.itemsize != unit or not layout.is_dense(whole.shape, whole.strides, unit):
        raise folding.not_compiled(
            "as_strided of an argument with gaps, or of a part of an element,"
        )
    new = x.sizes if shape is None else shape_of(shape)
    if strides is None and not layout.is_dense(x.sizes, x.byte_strides, unit):
        strides = x.strides
    steps = sizes.contiguous_strides(new)
    if strides is not None:
        if not all(builder.same(stride % unit, 0) for stride in to_shape(strides)):
            raise folding.not_compiled("as_strided with a stride that splits an element")
        steps = tuple(stride // unit for stride in to_shape(strides))
    if len(steps) != len(new):
        raise ValueError("mismatch in length of strides and shape")
    start = layout.placement(x.sizes, x.index, whole.strides)[0] // unit
    low = high = start
    for size, step in zip(new, steps, strict=True):
        reach = (size - 1) * step
        low, high = (low, high + reach) if builder.at_least(step, 0) else (low + reach, high)
    inside = builder.at_least(low, 0) and builder.at_least(sizes.product(whole.shape), high + 1)
    if not inside and 0 not in new:
        raise folding.not_compiled("as_strided that reaches outside the array")
    index = sizes.unflatten(start + sizes.dot(sizes.axes(new), steps), whole.shape)
    return TracedArray(whole, new, index, writeable and x.writeable, x.dtype)
