"""Reads the arguments that many NumPy functions share: arrays, axes and counts."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from canela.arrays.values import layout
from canela.arrays.values.array import TracedScalar, fresh, scalar
from canela.arrays.values.evaluation import concrete, known
from canela.arrays.values.operands import as_traced, is_weak, to_shape, to_size
from canela.graph import builder, ops
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.types.sizes import Shape, Size

ABSENT: Any = vars(np)["_NoValue"]
"""NumPy's default for an option that was not given."""


def array_of(value: Any, dtype: Any = None) -> Any:
    """`np.asarray`: always traced, and never a scalar."""
    x = as_traced(value, dtype)
    return fresh(x.parts) if isinstance(x, TracedScalar) else x


def operand_of(value: Any) -> Any:
    """As `array_of`, but Python's numbers stay weak and NumPy's scalars stay scalars."""
    return value if is_weak(value) else as_traced(value)


def unboxed(x: Any) -> Any:
    """A scalar in place of a 0-d array, as most NumPy functions return it."""
    return x if x.ndim else scalar(x.parts)


def miniature(x: Any, dtype: Any = float) -> Array:
    """Zeros, at most two along each axis, whose strides compare as those of the traced array do."""
    order = x.order
    shape = [1 if size == 1 else 2 for size in x.sizes]
    held = [1 if x.steps[axis] == 0 else shape[axis] for axis in order]
    dense = np.zeros(held, dtype).transpose(layout.inverse(order))
    return dense if dense.shape == tuple(shape) else np.broadcast_to(dense, shape)


def batched(result: Any, *operands: tuple[Any, int]) -> Any:
    """A new array as a generalised ufunc lays it out: its outer axes follow those of the operands.

    Each operand comes with the number of its core axes.
    """
    outer = [x.steps[: x.ndim - core] for x, core in operands]
    order = layout.iteration_order(tuple(outer))
    order = layout.among(order, [size != 1 for size in result.sizes])
    order = (*order, *range(len(order), result.ndim))
    return result if order == result.order else fresh(result.parts, order)


def float_limits(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def flag(value: Any) -> bool:
    return value is not ABSENT and bool(value)


def axis_of(axis: Any, rank: int) -> int:
    return normalize_axis_index(concrete(axis), rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis or several; None is all of them."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(concrete(axis), rank)


def along(value: Any, axis: Any) -> tuple[Any, int]:
    """The array and its axis, where None means the flattened array."""
    x = array_of(value)
    if axis is None or not x.ndim:
        x, axis = x.reshape(-1), 0 if axis is None else axis
    return x, axis_of(axis, x.ndim)


def at(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key, ...)


def cut(x: Any, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    return x[at(axis, slice(start, stop, step))]


def replaced(shape: Shape, axis: int, *new: Size) -> Shape:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def count_of(value: Any, message: str = "negative dimensions are not allowed") -> Size:
    size = to_size(value)
    ops.require_at_least(size, 0, message)
    return size


def shape_of(value: Any) -> Shape:
    return tuple(map(count_of, to_shape(value)))


def nonnegative_part(size: Size) -> Size:
    """`max(size, 0)`, by a guard where one is possible, which keeps the size simple."""
    if builder.hint(size) is None:
        return sizes.maximum(size, 0)
    return size if builder.at_least(size, 0) else 0


def smaller(a: Size, b: Size) -> Size:
    return a - nonnegative_part(a - b) if builder.hint(a - b) is not None else sizes.minimum(a, b)


def is_empty(x: Any) -> bool:
    """Whether it has no elements; where that depends on data, suppose that it has some."""
    return any(builder.hint(n) is not None and not builder.at_least(n, 1) for n in x.sizes)


def require(holds: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise unless every element of `holds` is true: now if that is known, else when run."""
    node = ops.reduce("minimum", as_traced(holds).node)
    if (value := known(scalar(node))) is None:
        ops.check(node, error, message.format)
    elif not value:
        raise error(message)
