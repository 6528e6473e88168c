"""Operators that make a tensor from attributes or sizes."""

import math
from typing import Any

from canela.frontends.onnx import known
from canela.frontends.onnx.operators.table import Value, operator
from canela.frontends.onnx.tensors import Nibbles, element_type
from canela.graph import ops
from canela.graph.library.normalisation import widen
from canela.graph.library.quantisation import nibbles
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT32, FLOAT64, INT64, Array, DType


def stored(array: Any, dtype: DType | None = None) -> Node:
    """A tensor of the file. One of 4 bits is decoded wherever it is used."""
    if not isinstance(array, Nibbles):
        return ops.constant(array, dtype)
    shape, dtype = array.values
    return ops.reshape(
        ops.slice_axis(nibbles(ops.constant(array), dtype), 0, 0, math.prod(shape)), shape
    )


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Node:
    given = [(value, None), (sparse_value, None), (value_int, INT64), (value_ints, INT64)]
    nodes = [
        stored(x, dtype)
        for x, dtype in [*given, (value_float, FLOAT32), (value_floats, FLOAT32)]
        if x is not None
    ]
    if len(nodes) != 1:
        raise ValueError(f"it takes one value, not {len(nodes)}")
    return nodes[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Node, *, value: Array | None = None) -> Node:
    if isinstance(value, Nibbles):
        return ops.broadcast_to(ops.reshape(stored(value), ()), tuple(known.extents(shape)))
    fill, dtype = (0, FLOAT32) if value is None else (value.reshape(()), value.dtype)
    return ops.full(tuple(known.extents(shape)), fill, dtype)


@operator("EyeLike")
def eye_like(x: Node, *, dtype: int = 0, k: int = 0) -> Node:
    diagonal = ops.apply("equal", ops.iota(x.shape, 0) + k, ops.iota(x.shape, 1))
    return ops.cast(diagonal, element_type(dtype) if dtype else x.dtype)


@operator("Range")
def arange(start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    step = known.number(delta)
    if step == 0:
        raise ValueError("the step is zero")
    if dtypes.is_integer(start.dtype):
        (first,), (last,) = known.offsets(start), known.offsets(limit)
        span = last - first if step > 0 else first - last
        shape = (sizes.maximum(sizes.ceil_divide(span, abs(step)), 0),)
        return ops.cast(ops.formula(shape, first + sizes.axes(shape)[0] * step), start.dtype)
    if (first := ops.uniform_value(start)) is not None and (
        last := ops.uniform_value(limit)
    ) is not None:
        count: sizes.Size = max(math.ceil((float(last) - float(first)) / step), 0)
    else:
        steps = ops.apply("ceil", (ops.cast(limit, FLOAT64) - ops.cast(start, FLOAT64)) / step)
        (count,) = known.extents(ops.apply("maximum", steps, 0))
    origin = ops.reshape(widen(start), ())
    return ops.cast(origin + ops.cast(ops.iota((count,), 0), origin.dtype) * step, start.dtype)
