"""Reading and writing by arrays of indices and by masks, in their function forms."""

from typing import Any

import numpy as np

from canela.arrays.functions.grids import coordinates
from canela.arrays.functions.parameters import along, array_of, at, is_empty, operand_of, require
from canela.arrays.functions.ranges import positions
from canela.arrays.indexing.access import assignable, store_where
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, fresh, wrap
from canela.arrays.values.evaluation import known
from canela.arrays.values.operands import is_weak, result_type, weak_type
from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask = array_of(a, BOOL)
    if (value := known(mask)) is not None:
        return array_of(np.flatnonzero(value))
    return fresh(ops.nonzero(mask.node))


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (x := array_of(a)).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d first.")
    return coordinates(flatnonzero(x), x.sizes)


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    x = array_of(a)
    return np.stack(_nonzero(x)).T if x.ndim else flatnonzero(x)[:, None][:, :0]


def _in_range(indices: Any, count: Any, mode: str) -> Any:
    """With "raise", the subscript that uses them does the checking."""
    index = array_of(indices)
    from_sequence = not isinstance(indices, TracedArray | np.ndarray)
    index = index.astype(INT64, casting="unsafe" if from_sequence else "same_kind")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return (
        index if mode == "raise" else index % count if mode == "wrap" else index.clip(0, count - 1)
    )


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    x, axis = along(a, axis)
    index = _in_range(indices, x.shape[axis], mode)
    if 0 in x.sizes[:axis] and x.sizes[axis] != 0:
        index = np.zeros_like(index)  # NumPy checks them anew for each row, of which it has none.
    return deliver(wrap(x[at(axis, index)].parts), out)


def _along_axis(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    index = array_of(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        index if k == axis else positions(size)[(..., *[None] * (x.ndim - 1 - k))]
        for k, size in enumerate(x.sizes)
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, axis = along(arr, axis)
    return x[_along_axis(x, indices, axis)]


def _destination(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        raise context.unsupported(
            "this writes into an array that Canela did not see being made.",
            "Make the array with np.array or np.zeros in the function, or pass it as an argument.",
        )
    if not isinstance(value, TracedArray):
        raise TypeError(f"the destination must be a numpy.ndarray, not {type(value).__name__}")
    value.require_writeable()
    return value


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, axis = along(_destination(arr), axis)
    x[_along_axis(x, indices, axis)] = values


@implements(np.put, method="put")
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    message = "cannot replace elements of an empty array"
    require((array_of(_destination(a).size) > 0) | (array_of(ind).size == 0), message, IndexError)
    a.flat[_in_range(ind, a.size, mode).ravel()] = v


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    x, source = _destination(dst), operand_of(src)
    given = result_type(x, source) if is_weak(source) else source.dtype
    if not np.can_cast(given, x.dtype, casting):
        raise TypeError(f"Cannot cast data from {given!r} to {x.dtype!r} by the rule {casting!r}")
    if not (is_weak(source) and weak_type(source) is int):
        source = array_of(source)
    if where is True:
        x[...] = source
    else:
        store_where(x, assignable(source, x.dtype, x.ndim), array_of(where, BOOL))


def _write_cycled(x: Any, mask: Any, values: Any, turns: Any) -> None:
    """Where the flat mask is true, store the value whose turn it is. The values repeat."""
    if not is_empty(values):
        chosen = fresh([ops.gather(part, [(turns % values.size).node]) for part in values.parts])
        store_where(x, chosen.reshape(x.shape), mask.reshape(x.shape))


def _flat_mask(x: Any, mask: Any) -> Any:
    flat = array_of(mask, BOOL).ravel()
    ops.require_same(flat.sizes[0], sizes.product(x.sizes), "mask and data must be the same size")
    return flat


@implements(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    flat = _flat_mask(_destination(a), mask)
    if isinstance(values, TracedArray):
        values = values.astype(a.dtype, casting="safe" if values.ndim else "unsafe")
    values = array_of(values, a.dtype).ravel()
    _write_cycled(a, flat & (array_of(values.size) > 0), values, positions(flat.size))


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    flat, values = _flat_mask(_destination(arr), mask), array_of(vals, arr.dtype).ravel()
    require((array_of(values.size) > 0) | ~flat.any(), "Cannot insert from an empty array!")
    _write_cycled(arr, flat, values, flat.cumsum() - 1)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if array_of(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    x, axis = along(a, axis)
    if array_of(condition).sizes != (x.sizes[axis],):
        return take(x, flatnonzero(condition), axis, out)
    index = flatnonzero(condition).node  # It needs no check.
    return deliver(fresh([ops.take(part, index, axis) for part in x.parts]), out)


@implements(method="compress")
def _compress_method(x: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return _compress(condition, x, axis, out)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(array_of(condition).ravel(), arr)
