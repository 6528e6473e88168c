"""Arrays made from nothing or from other arrays: `zeros`, `full_like`, `array` and their kin."""

from enum import Enum
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from canela.arrays.functions.parameters import array_of, require, shape_of
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray, TracedScalar, fresh
from canela.arrays.values.context import unsupported
from canela.arrays.values.layout import Order
from canela.arrays.values.operands import (
    as_traced,
    checked_dtype,
    is_weak,
    native,
    parts_as,
    resolve_order,
)
from canela.graph import ops
from canela.types.sizes import Shape


def require_cpu(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


def _order(letter: str | None, rank: int) -> Order:
    if (letter := (letter or "C").upper()) not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return layout.c_order(rank)[:: 1 if letter == "C" else -1]


def _filled(shape: Shape, value: Any, dtype: Any, order: Order) -> Any:
    dtype = checked_dtype(dtype)
    keeps_weak = is_weak(value) and as_traced(value).dtype.kind in "iO"
    result = fresh([ops.full(shape, 0, part.dtype) for part in parts_as(0, dtype)], order)
    result[...] = value if keeps_weak else array_of(value)
    return result


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str | None = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    require_cpu(device)
    shape = shape_of(shape)
    dtype = as_traced(fill_value).dtype if dtype is None else dtype
    return _filled(shape, fill_value, dtype, _order(order, len(shape)))


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: str | None = "C", **placement: Any) -> Any:
    return full(shape, 0, np.dtype(dtype), order, **placement)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: str | None = "C", **placement: Any) -> Any:
    return full(shape, 1, np.dtype(dtype), order, **placement)


@implements(np.ndarray)
def _ndarray(
    shape: Any,
    dtype: Any = None,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: str | None = None,
) -> Any:
    if buffer is not None or strides is not None:
        raise unsupported(
            "np.ndarray with a buffer or strides is not compiled.", "Make the array outside."
        )
    return zeros(shape, dtype, order)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    x = as_traced(a)
    shape, axes = x.sizes if shape is None else shape_of(shape), resolve_order(x, order)
    if len(shape) != x.ndim:
        axes = _order("F" if order in ("F", "f") else "C", len(shape))
    return _filled(shape, fill_value, x.dtype if dtype is None else dtype, axes)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, *arguments: Any, **options: Any) -> Any:
    return full_like(a, 0, *arguments, **options)


@implements(np.ones_like)
def ones_like(a: Any, *arguments: Any, **options: Any) -> Any:
    return full_like(a, 1, *arguments, **options)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | None = None,
    like: Any = None,
) -> Any:
    if ndmax is not None:
        raise unsupported("np.array with ndmax= is not compiled.", "Leave it out.")
    if isinstance(copy, Enum):
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    existed = isinstance(object, TracedArray) and not isinstance(object, TracedScalar)
    x = object if existed else array_of(object, None if dtype is None else native(dtype))
    result = x.astype(x.declared_dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    if copy is False and result is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Any:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


def _contiguous(letter: str, a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order=letter, ndmin=1)


implements(np.ascontiguousarray)(partial(_contiguous, "C"))
implements(np.asfortranarray)(partial(_contiguous, "F"))


@implements(np.asarray_chkfinite)
def _finite(a: Any, dtype: Any = None, order: str | None = None) -> Any:
    x = asarray(a, dtype, order)
    require(np.isfinite(x), "array must not contain infs or NaNs")
    return x


@implements(np.from_dlpack)
def _from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    if as_traced(x).is_swapped:
        raise BufferError("DLPack only supports native byte order.")
    return asarray(x, device=device, copy=copy)


@implements(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> Any:
    items = list(iter if count < 0 else islice(iter, int(count)))
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but it had {len(items)} items.")
    return array(items, dtype)


@implements(np.copy)
def _copy(a: Any, order: str | None = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@implements(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    require_cpu(device)
    return as_traced(x).astype(dtype, copy=copy)


@implements(method="to_device")
def _to_device(x: Any, device: Any, /, *, stream: Any = None) -> Any:
    require_cpu(device)
    return x
