"""The scalar functions, searches and counts that NumPy has no name for.

Arguments broadcast and promote as they do for a ufunc. What `canela.register_intrinsic` registers
appears here too, under its name.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.api import prototypes
from canela.arrays.values.array import TracedArray, fresh, wrap
from canela.arrays.values.operands import as_traced, is_weak, parts_as, result_type, to_size
from canela.catalogue import CATALOGUE
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library import selection
from canela.graph.nodes import Node
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64

__all__ = [
    "clz",
    "count_greater",
    "count_less",
    "erf",
    "erfc",
    "exp10",
    "expand",
    "find_first",
    "find_last",
    "fma",
    "index_add",
    "logical_right_shift",
    "pop_smallest",
    "popc",
    "round_away",
    "rsqrt",
    "sigmoid",
    "top_k",
]


def expand(name: str, *operands: Expr | float) -> Expr:
    """Apply the catalogue's function of this name within an expansion.

    A Python number takes the type of the last expression among the operands.
    """
    if name not in CATALOGUE:
        raise ValueError(f"no scalar function is named {name!r}; there are {sorted(CATALOGUE)}")
    types = [x.dtype for x in operands if isinstance(x, Expr)]
    if not types:
        raise TypeError(f"{name} needs an expression among its operands, to take its type from")
    arguments = [x if isinstance(x, Expr) else scalar.constant(x, types[-1]) for x in operands]
    return CATALOGUE[name].expand(arguments)


@eager
def exp10(x: Any) -> Any:
    """10 to the power x."""
    return prototypes.apply(CATALOGUE["exp10"], x)


@eager
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return prototypes.apply(CATALOGUE["sigmoid"], x)


@eager
def erf(x: Any) -> Any:
    """The error function."""
    return prototypes.apply(CATALOGUE["erf"], x)


@eager
def erfc(x: Any) -> Any:
    """1 - erf(x), without the cancellation."""
    return prototypes.apply(CATALOGUE["erfc"], x)


@eager
def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return prototypes.apply(CATALOGUE["rsqrt"], x)


@eager
def round_away(x: Any) -> Any:
    """The nearest whole number, with ties away from zero."""
    return prototypes.apply(CATALOGUE["round_away"], x)


@eager
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return prototypes.apply(CATALOGUE["fma"], a, b, c)


@eager
def logical_right_shift(x: Any, count: Any) -> Any:
    """Shifts the two's-complement pattern right, and brings in zeros."""
    return prototypes.apply(CATALOGUE["logical_right_shift"], x, count)


@eager
def clz(x: Any) -> Any:
    """The leading zeros of the two's-complement pattern; the type's width for 0."""
    return prototypes.apply(CATALOGUE["clz"], x)


@eager
def popc(x: Any) -> Any:
    """The ones of the two's-complement pattern, so 8 for int8(-1)."""
    return prototypes.apply(CATALOGUE["popc"], x)


def _per_row(value: Any) -> Any:
    return value if is_weak(value) else as_traced(value)[..., None]


def _compare(comparison: Callable[[Any, Any], TracedArray], x: Any, value: Any, axis: Any) -> Node:
    """NumPy's comparison of each row along `axis` with its value, with that axis last."""
    array = as_traced(x)
    axis = prototypes.axis_of(array.node, axis)
    rows = array.permuted([*range(axis), *range(axis + 1, array.ndim), axis])
    return comparison(rows, _per_row(value)).node


def _count(mask: Node) -> Any:
    return wrap(ops.reduce("add", ops.cast(mask, INT64), [mask.ndim - 1]))


def _positions(name: str, value: Any) -> Node:
    node = as_traced(value).node
    if not dtypes.is_integer(node.dtype) and 0 not in node.shape:
        raise TypeError(f"{name} must hold integers, not {node.dtype}")
    if node.dtype == dtypes.UINT64:
        node = ops.apply("minimum", node, dtypes.limits(INT64)[1])
    return ops.cast(node, INT64)


@eager
def find_last(x: Any, value: Any, axis: int = -1) -> Any:
    """The index of the last element equal to `value`, or -1."""
    return wrap(selection.last_true(_compare(operator.eq, x, value, axis)))


@eager
def find_first(x: Any, value: Any, start: Any = 0, axis: int = -1) -> Any:
    """The index of the first element equal to `value` at or after `start`, or -1."""
    matches, first = _compare(operator.eq, x, value, axis), _positions("start", start)
    reached = ops.iota(matches.shape[-1:], 0) >= ops.expand_dims(first, [first.ndim])
    return wrap(selection.first_true(matches & reached))


@eager
def count_less(x: Any, value: Any, axis: int = -1) -> Any:
    """How many elements are strictly less than `value`."""
    return _count(_compare(operator.lt, x, value, axis))


@eager
def count_greater(x: Any, value: Any, axis: int = -1) -> Any:
    """How many elements are strictly greater than `value`."""
    return _count(_compare(operator.gt, x, value, axis))


@eager
def pop_smallest(x: Any, axis: int = -1) -> tuple[Any, Any]:
    """The index of the first minimum, and a copy of `x` with its type's greatest value there."""
    (node,) = prototypes.promoted("pop_smallest", dtypes.ALL, x)
    position, rest = selection.pop_smallest(node, prototypes.axis_of(node, axis))
    return wrap(position), fresh(rest)


@eager
def index_add(x: Any, index: Any, y: Any, axis: int = 0) -> Any:
    """A copy of `x` with the slices of `y` added at `index`. Repeats accumulate in order."""
    (node,) = prototypes.promoted("index_add", dtypes.ALL, x)
    if node.dtype != (common := result_type(node.dtype, y)) and (
        node.dtype == BOOL or not np.can_cast(common, dtypes.computed_in(node.dtype), "same_kind")
    ):
        raise TypeError(f"index_add cannot add {result_type(y)} values to an array of {node.dtype}")
    (slices,), positions = parts_as(y, node.dtype), _positions("index", index)
    return fresh(selection.index_add(node, positions, slices, prototypes.axis_of(node, axis)))


@eager
def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """(values, indices), best first. Equal values keep their order, and NaN is the greatest."""
    (node,) = prototypes.promoted("top_k", dtypes.ALL, x)
    values, positions = selection.top_k(
        node, to_size(k), prototypes.axis_of(node, axis), bool(largest)
    )
    return fresh(values), fresh(positions)
