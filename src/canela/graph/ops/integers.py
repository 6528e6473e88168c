"""Single integers as Python has them: arithmetic that never wraps, and subscripts."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.catalogue.entries import Intrinsic, uniform
from canela.errors import WideIntegerError
from canela.graph import builder
from canela.graph.nodes import Iota, Node
from canela.graph.ops.checks import bind, check
from canela.graph.ops.elementwise import apply, cast
from canela.graph.ops.sources import size_value, uniform_value
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, Array
from canela.types.sizes import Size


def _fits(name: str, function: Callable[[int, int], int]) -> Intrinsic:
    reference = np.vectorize(lambda a, b: -(2**63) <= function(int(a), int(b)) < 2**63, [bool])
    expansion = partial(scalar.apply, f"{function.__name__}_fits")
    return Intrinsic(f"{name} fits", uniform(2, [INT64], BOOL), reference, expansion)


_FITS = {
    "add": _fits("add", operator.add),
    "subtract": _fits("subtract", operator.sub),
    "multiply": _fits("multiply", operator.mul),
}
_PAST_64_BITS = "a Python int has grown past 64 bits."


def _wrapped_reference(index: Array, size: Array) -> Array:
    return np.where(index < 0, index + size, index)


def _wrapped(index: Expr, size: Expr) -> Expr:
    return scalar.select(index < 0, index + size, index)


WRAPPED = Intrinsic("position", uniform(2, [INT64]), _wrapped_reference, _wrapped)
"""(index, size): where a subscript points, with -1 as the last."""
WITHIN = Intrinsic(
    "in bounds",
    uniform(2, [INT64], BOOL),
    lambda index, size: (-size <= index) & (index < size),
    lambda index, size: (-size <= index) & (index < size),
)


def require_64_bits(fits: Node) -> None:
    check(fits, WideIntegerError, _PAST_64_BITS.format)


def exactly(name: str, a: Node, b: Node) -> Node:
    """Add, subtract or multiply two 0-d int64, and raise where the result would wrap."""
    require_64_bits(apply(_FITS[name], a, b))
    return apply(name, a, b)


def position(index: Size | Node, size: Size, axis: int) -> Size:
    """Where an int, or a 0-d node that int64 can hold, points in `range(size)`; or IndexError.

    There is no check if the bounds of the counters, under a guard, prove it in range.
    """
    if isinstance(index, Node) and isinstance(index.op, Iota):
        index = index.op.formula
    elif isinstance(index, Node) and (value := uniform_value(index)) is not None:
        index = int(value)
    if not isinstance(index, Node):
        for place in (index, index + size):
            if builder.throughout(sizes.minimum(place, size - 1 - place)):
                return place
    node = cast(index, INT64) if isinstance(index, Node) else size_value(index)
    shared: dict[Any, Any] = builder.current().shared
    if (key := (WITHIN, node, size)) not in shared:
        limit, message = (
            size_value(size),
            f"index {{}} is out of bounds for axis {axis} with size {{}}",
        )
        check(apply(WITHIN, node, limit), IndexError, message.format, (node, limit))
        natural = not isinstance(index, Node) and sizes.nonnegative(index)
        shared[key] = bind(node if natural else apply(WRAPPED, node, limit), 0, size - 1)
    found: Size = shared[key]
    return found
