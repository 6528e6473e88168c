"""Nodes with no operands: arguments, constants and index formulas."""

from typing import Any

import numpy as np

from canela.graph.builder import current, emit
from canela.graph.nodes import Constant, Input, Iota, Node, View
from canela.types import sizes
from canela.types.dtypes import INT64, DType
from canela.types.sizes import Shape, Size, Symbol

_SHARED_BYTES = 256


def parameter(
    name: str,
    shape: Shape,
    dtype: DType,
    strides: Shape | None = None,
    symbol: Symbol | None = None,
) -> Node:
    return emit(Input(name, strides, symbol), (), shape, dtype)


def constant(value: Any, dtype: DType | None = None) -> Node:
    """The graph keeps the array without a copy, so the caller must never change it."""
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype, order="C")
    builder = current()
    if array.nbytes > _SHARED_BYTES:
        return builder.emit(Constant(array), (), array.shape, array.dtype)
    key = (array.dtype, array.shape, array.tobytes())
    if key not in builder.shared:
        builder.shared[key] = builder.emit(Constant(array), (), array.shape, array.dtype)
    return builder.shared[key]


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    node = constant(value, dtype)
    return emit(View(()), (node,), shape, dtype) if shape else node


def formula(shape: Shape, value: Size) -> Node:
    """int64 elements computed from their own index, `sizes.axes(shape)`."""
    if isinstance(value, int):
        return full(shape, value, INT64)
    return emit(Iota(value), (), shape, INT64)


def iota(shape: Shape, axis: int) -> Node:
    """Each element's position along `axis`."""
    return formula(shape, sizes.axes(shape)[axis])


def size_value(size: Size) -> Node:
    """A size as a 0-d int64."""
    return formula((), size)


def uniform_value(node: Node) -> Any:
    """The NumPy scalar that fills `node`, if it is a constant or a broadcast of one; else None."""
    if isinstance(node.op, View):
        node = node.operands[0]
    return node.op.value.flat[0] if isinstance(node.op, Constant) and node.size == 1 else None
