"""From what users pass (arrays, lists, numbers, dtypes, shapes) to nodes, types and sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.values import context, layout
from canela.arrays.values.array import TracedArray, TracedScalar, fresh, from_memory, scalar
from canela.arrays.values.broadcasting import broadcast_shapes, stretched
from canela.arrays.values.context import unsupported
from canela.arrays.values.layout import Order
from canela.arrays.values.numbers import (
    PYTHON_NUMBERS,
    ReadInt,
    TracedInt,
    TracedNumber,
    from_size,
    size_of,
)
from canela.arrays.values.script import fingerprint
from canela.arrays.values.storage import COMPLEX64, COMPLEX128, Parts, part_type
from canela.arrays.values.traced import Traced
from canela.catalogue.casts import cast_array
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64, Array, DType
from canela.types.sizes import Shape, Size

__all__ = [
    "as_item",
    "as_traced",
    "broadcast_parts",
    "cast_parts",
    "checked_dtype",
    "common_order",
    "contains_traced",
    "elementwise",
    "from_size",
    "is_contiguous",
    "is_sequence",
    "is_swapped",
    "is_weak",
    "native",
    "parts_as",
    "require_plain",
    "resolve_order",
    "result_type",
    "to_shape",
    "to_size",
    "weak_type",
]

_SUPPORTED = {dtype: dtype for dtype in (*dtypes.ALL, COMPLEX64, COMPLEX128)}
_KINDS = {
    "O": "object",
    "U": "string",
    "S": "string",
    "T": "string",
    "V": "structured",
    "M": "datetime",
    "m": "timedelta",
}
_PLAIN_ARRAYS = (np.ndarray, np.memmap)


def is_swapped(like: Any) -> bool:
    return not np.dtype(like).isnative


def native(like: Any) -> DType:
    """The supported type that `like` names, whatever its byte order."""
    dtype = np.dtype(like)
    return checked_dtype(dtype if dtype.isnative else dtype.newbyteorder("="))


def checked_dtype(like: Any) -> DType:
    """The supported type that `like` names, which must be in native byte order."""
    dtype = np.dtype(like)
    if not dtype.isnative:
        raise unsupported(
            f"this use of the byte-swapped dtype {dtype} is not compiled.",
            "Give a native dtype here, and convert the result with .astype.",
        )
    if (found := _SUPPORTED.get(dtype)) is None:
        raise unsupported(
            f"{_KINDS.get(dtype.kind, dtype.name)} arrays (dtype {dtype}) are not compiled.",
            "Convert to bool, an integer type, or a float or complex type of up to 64 bits a part.",
        )
    return found


def require_plain(array: Array) -> None:
    """Refuse a subclass of ndarray, whose operations mean something else."""
    if type(array) in _PLAIN_ARRAYS:
        return
    if isinstance(array, np.matrix):
        raise unsupported("np.matrix is not compiled.", "Pass np.asarray(m), and multiply with @.")
    if isinstance(array, np.ma.MaskedArray):
        raise unsupported(
            "masked arrays (np.ma.MaskedArray) are not compiled.",
            "Pass the array's .data and .mask, and use np.where.",
        )
    raise unsupported(
        f"{type(array).__name__}, a subclass of ndarray, is not compiled.",
        "Pass np.asarray(x) if the plain array is what you mean.",
    )


def is_weak(value: Any) -> bool:
    """Whether it is a Python number, which takes the type of the arrays that it meets."""
    return type(value) in PYTHON_NUMBERS or isinstance(value, TracedNumber)


def weak_type(value: Any) -> type:
    return value.kind if isinstance(value, TracedNumber) else type(value)


def is_sequence(value: Any) -> bool:
    """Whether it is a list, tuple or range, or an array with at least one axis."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def contains_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(contains_traced, value))
    return isinstance(value, Traced)


def _constant(value: Any, dtype: DType | None = None) -> TracedArray:
    if isinstance(value, np.ndarray):
        require_plain(value)
    with np.errstate(all="ignore"):
        if dtype is not None and isinstance(value, np.ndarray | np.generic):
            array = cast_array(np.asarray(value), dtype)
        else:
            array = np.array(value, dtype)
        swapped, array = is_swapped(array.dtype), array.astype(native(array.dtype), copy=False)
    order = layout.order_of(array)
    array = array.transpose(order)
    parts = [
        ops.constant(x) for x in ([array.real, array.imag] if array.dtype.kind == "c" else [array])
    ]
    result = scalar(parts) if isinstance(value, np.generic) else from_memory(parts, order)
    result.storage.swapped = swapped
    return result


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _stacked(value: Any, dtype: DType) -> Parts:
    if not (isinstance(value, list | tuple) and contains_traced(value)):
        return parts_as(value, dtype)
    items = [_stacked(as_item(item, dtype), dtype) for item in value]
    if len({item[0].ndim for item in items}) > 1:
        raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
    columns = zip(*items, strict=True)
    return tuple(ops.concatenate([ops.expand_dims(x, (0,)) for x in nodes], 0) for nodes in columns)


def as_traced(value: Any, dtype: Any = None) -> TracedArray:
    """As `np.asarray`, except that a NumPy scalar stays one."""
    if isinstance(value, TracedArray) and dtype is None:
        return value
    context.tracing()
    dtype = None if dtype is None else checked_dtype(dtype)
    if isinstance(value, TracedArray):
        if value.dtype == dtype:
            return value
        order = resolve_order(value, "K")
        return from_memory(cast_parts(value.ordered(order), dtype), order)
    if not contains_traced(value):
        return _constant(value, dtype)
    if dtype is None:
        found = (weak_type(x) if is_weak(x) else as_traced(x).dtype for x in _leaves(value))
        result = fresh(_stacked(value, np.result_type(*{np.dtype(x) for x in found})))
        first, *others = _leaves(value)
        is_alone = not others and isinstance(first, TracedArray)
        return result.in_byte_order_of(first) if is_alone else result
    return fresh(_stacked(value, dtype))


def cast_parts(parts: Parts, dtype: DType) -> Parts:
    """`astype`. A complex number keeps its real part, or is true if either part is."""
    if dtype.kind == "c":
        real = part_type(dtype)
        imaginary = ops.cast(parts[1], real) if parts[1:] else ops.full(parts[0].shape, 0, real)
        return ops.cast(parts[0], real), imaginary
    if len(parts) == 2 and dtype == BOOL:
        return (ops.cast(parts[0], BOOL) | ops.cast(parts[1], BOOL),)
    return (ops.cast(parts[0], dtype),)


def _number(value: float, dtype: DType) -> Node:
    shared: dict[Any, Node] = builder.current().shared
    key = (type(value), fingerprint(value), dtype)
    if key not in shared:
        with np.errstate(all="ignore"):
            shared[key] = ops.constant(np.array(value, dtype))
    return shared[key]


def _require_fits(value: TracedInt, dtype: DType) -> None:
    low, high = map(int, dtypes.limits(dtype))
    message = f"Python integer {{}} out of bounds for {dtype}"
    if dtype == INT64:
        return
    if isinstance(value, ReadInt):
        node = value.node
        ops.check(
            (node >= low) & (node <= min(high, 2**63 - 1)), OverflowError, message.format, [node]
        )
        return
    ops.require_at_least(value.size, low, message, OverflowError)
    if dtype.itemsize < 8:
        ops.require_at_least(high, value.size, message.replace("{}", "{1}"), OverflowError)


def _require_whole_fits(x: Node, dtype: DType) -> None:
    """Raise what Python's `int(x)` raises, and then what storing that int does."""
    low, high = map(int, dtypes.limits(dtype))
    message = f"Python integer {{}} out of bounds for {dtype}"
    if not dtypes.is_float(x.dtype):
        fits = x <= high if x.dtype.kind == "u" else (x >= low) & (x <= high)
        ops.check(fits, OverflowError, message.format, [ops.cast(x, INT64)])
        return
    whole = ops.apply("trunc", ops.cast(x, FLOAT64))
    ops.check(~ops.apply("isnan", x), ValueError, "cannot convert float NaN to integer".format)
    fits = (whole >= float(low)) & (whole < float(high + 1))
    ops.check(fits, OverflowError, partial(_unfit_float, dtype), [ops.bitcast(whole, INT64)])


def _unfit_float(dtype: DType, bits: Any) -> str:
    """An export passes a placeholder for the bits."""
    value = np.int64(bits).view(FLOAT64) if isinstance(bits, int) else np.nan
    if np.isinf(value):
        return "cannot convert float infinity to integer"
    if abs(value) < 2.0**63:
        return f"Python integer {int(value)} out of bounds for {dtype}"
    return "Python int too large to convert to C long"


def as_item(value: Any, dtype: DType) -> Any:
    """NumPy stores one of its scalars in a signed array by way of a Python int, which must fit.

    That holds for a list's items, `fill` and plain subscripts, but not for index arrays.
    """
    is_scalar = isinstance(value, TracedScalar | np.generic)
    if is_scalar and dtype.kind == "i" and not np.can_cast(value.dtype, dtype):
        if isinstance(value, np.generic):
            return np.array([value], dtype)[0]
        if (fixed := ops.uniform_value(value.parts[0])) is not None:
            np.array([fixed], dtype)
        else:
            _require_whole_fits(value.parts[0], dtype)
    return value


def _is_convertible(value: float, dtype: DType) -> bool:
    low, high = map(int, dtypes.limits(dtype))
    return low - 1 < value < high + 1


def parts_as(value: Any, dtype: DType) -> Parts:
    """The nodes of `value` cast to `dtype`. A Python number must fit an integer type."""
    if isinstance(value, TracedArray):
        return cast_parts(value.parts, dtype)
    if type(value) in (bool, int, float) and dtype.kind != "c":
        return (_number(value, dtype),)
    if not isinstance(value, TracedNumber):
        return as_traced(value, dtype).parts
    parts = value.parts
    if value.kind is complex and dtype.kind not in "cb":
        raise TypeError(f"a Python complex cannot be converted to {dtype}")
    if isinstance(value, TracedInt) and dtypes.is_integer(dtype):
        _require_fits(value, dtype)
    elif value.kind is float and dtypes.is_integer(dtype):
        script = context.tracing().script
        if not (value.formula and script.decide(_is_convertible, value.formula, dtype)):
            _require_whole_fits(parts[0], dtype)
    elif isinstance(value, TracedInt) and dtype != BOOL:
        parts = (ops.cast(parts[0], FLOAT64),)
    return cast_parts(parts, dtype)


def result_type(*values: Any) -> DType:
    """As `np.result_type`, of values and dtypes. Python numbers are weak."""

    def stand_in(value: Any) -> Any:
        if is_weak(value):
            return weak_type(value)(0)
        if isinstance(value, np.dtype | type | str):
            return value
        return as_traced(value).dtype

    return checked_dtype(np.result_type(*map(stand_in, values)))


def to_size(value: Any) -> Size:
    """As `operator.index`, without specialising. It may depend on an array's contents."""
    if isinstance(value, sizes.Symbolic):
        return value
    if isinstance(value, TracedInt):
        return size_of(value)
    if isinstance(value, TracedNumber):
        raise TypeError(f"{value.kind.__name__!r} object cannot be interpreted as an integer")
    if not isinstance(value, TracedArray):
        return operator.index(value)
    if value.ndim or not dtypes.is_integer(value.dtype):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return context.tracing().size_from(value.node)


def to_shape(value: Any) -> Shape:
    """The sizes that an int, or a sequence of them, stands for."""
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1:
        return tuple(map(to_size, value))
    return (to_size(value),)


def is_contiguous(x: TracedArray, letter: str) -> bool:
    step = 1 if letter == "C" else -1
    return layout.is_dense(x.sizes[::step], x.byte_strides[::step], x.dtype.itemsize)


def resolve_order(x: TracedArray, letter: str | None = "K") -> Order:
    """The layout of a copy of `x` that is made with NumPy's `order=`."""
    plain, letter = layout.c_order(x.ndim), "K" if letter is None else letter.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {letter!r})")
    if letter == "K" and 0 not in x.sizes:
        return layout.among(sorted(plain, key=lambda a: -x.steps[a]), [n != 1 for n in x.sizes])
    if letter == "F" or (letter == "A" and is_contiguous(x, "F") and not is_contiguous(x, "C")):
        return plain[::-1]
    return plain


def common_order(*operands: Any) -> Order:
    """The layout that NumPy gives an element-wise result of these traced arrays and numbers."""
    arrays = [x for x in operands if isinstance(x, TracedArray)]
    plain = layout.c_order(max([x.ndim for x in arrays], default=0))
    if len(plain) < 2:
        return plain
    order = layout.iteration_order(tuple([x.steps for x in arrays]))
    if order == plain:
        return plain
    shape = broadcast_shapes(*(x.sizes for x in arrays))
    return layout.among(order, [size != 1 for size in shape])


def broadcast_parts(value: Any, dtype: DType, shape: Shape, order: Order) -> Parts:
    """A traced array or a number, cast, broadcast to `shape`, and transposed into `order`."""
    plain = order == layout.c_order(len(order))
    if not isinstance(value, TracedArray) or not value.sizes or plain:
        parts = parts_as(value, dtype)
    else:
        padded = (1,) * (len(shape) - value.ndim) + value.sizes
        padded_view = value.viewed(padded, sizes.axes(padded)[len(shape) - value.ndim :])
        parts = cast_parts(padded_view.ordered(order), dtype)
    wanted = shape if plain else tuple([shape[axis] for axis in order])
    return tuple([stretched(part, wanted) for part in parts])


def elementwise(
    function: Callable[..., Node | Sequence[Node]], operands: Sequence[Any], types: Sequence[DType]
) -> TracedArray:
    """Build `function` of each operand's parts, cast and broadcast, in the result's layout."""
    operands = [x if is_weak(x) else as_traced(x) for x in operands]
    shape = broadcast_shapes(*(x.sizes for x in operands if isinstance(x, TracedArray)))
    order = common_order(*operands)
    pairs = zip(operands, types, strict=True)
    result = function(*(broadcast_parts(x, dtype, shape, order) for x, dtype in pairs))
    return from_memory(result, order) if shape else scalar(result)
