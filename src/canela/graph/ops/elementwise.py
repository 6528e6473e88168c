"""Intrinsics and casts on each element. Operands broadcast, but their types are never promoted."""

from canela.catalogue import CATALOGUE, Intrinsic
from canela.catalogue.saturation import saturation
from canela.graph.builder import emit
from canela.graph.nodes import Cast, Map, Node
from canela.graph.operators import Operators
from canela.graph.ops.sources import constant
from canela.graph.ops.views import broadcast_shapes, broadcast_to
from canela.types import dtypes
from canela.types.dtypes import DType


def apply(function: str | Intrinsic, *operands: Node | float) -> Node:
    """A Python number takes the type of the last node among the operands."""
    intrinsic = CATALOGUE[function] if isinstance(function, str) else function
    dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Node))
    nodes = [x if isinstance(x, Node) else constant(x, dtype) for x in operands]
    result = intrinsic.result_type([x.dtype for x in nodes])
    shape = broadcast_shapes(*(x.shape for x in nodes))
    return emit(Map(intrinsic), [broadcast_to(x, shape) for x in nodes], shape, result)


Operators.apply = apply


def where(condition: Node, if_true: Node | float, if_false: Node | float) -> Node:
    return apply("where", condition, if_true, if_false)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else emit(Cast(), (x,), x.shape, dtype)


def saturate(x: Node, dtype: DType) -> Node:
    """As `cast`, but a float that an integer type cannot hold gives its nearest end, and NaN 0."""
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        return apply(saturation(dtype), x)
    return cast(x, dtype)


def bitcast(x: Node, dtype: DType) -> Node:
    """Reinterpret as another type of the same width, other than bool."""
    return x if x.dtype == dtype else emit(Cast(bitwise=True), (x,), x.shape, dtype)
