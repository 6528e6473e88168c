"""`ufunc.reduce`, `.accumulate`, `.outer`, `.at` and `.reduceat`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from canela.arrays import folding
from canela.arrays.calls import calling, delegating, probing
from canela.arrays.calls.calling import Expected
from canela.arrays.indexing.access import combine_at
from canela.arrays.operators import complexes, reals
from canela.arrays.operators.ufuncs import call, deliver, name_of
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray, fresh, from_memory, scalar
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.operands import (
    as_item,
    as_traced,
    broadcast_parts,
    cast_parts,
    checked_dtype,
    common_order,
    is_weak,
    parts_as,
)
from canela.arrays.values.selection import Selection
from canela.arrays.values.storage import Parts
from canela.catalogue import CATALOGUE
from canela.graph import builder, ops
from canela.graph.library.selection import run_numbers
from canela.graph.nodes import Combiner, Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, UINT8, DType

_ABSENT: Any = np._NoValue
_COMBINERS: dict[str, Combiner] = {
    "add": "add",
    "multiply": "multiply",
    "maximum": "maximum",
    "minimum": "minimum",
    "logical_or": "maximum",
    "logical_and": "minimum",
}
_SKIPPING: dict[str, Combiner] = {"fmax": "maximum", "fmin": "minimum"}
_MASKABLE = ("add", "logical_or", "logical_and")
"""Their reductions of `x[mask]` run at full size, with no need to compact it."""
_WRAPPING = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")


def reduce_in_memory_order(
    x: TracedArray,
    axes: Sequence[int],
    keepdims: bool,
    function: Callable[[Parts, tuple[int, ...]], Node | Sequence[Node]],
) -> TracedArray:
    """Apply `function(parts, axes)`, which removes the axes, to `x` as it lies in memory."""
    order = x.order
    result = function(x.ordered(order), tuple(sorted(order.index(axis) for axis in axes)))
    kept = [axis for axis in order if axis not in axes]
    if not kept and not (keepdims and x.ndim):
        return scalar(result)
    reduced = from_memory(result, [sorted(kept).index(axis) for axis in kept])
    if not keepdims:
        return reduced
    remaining = iter(reduced.sizes)
    shape = tuple(1 if axis in axes else next(remaining) for axis in range(x.ndim))
    return reduced.viewed(shape, tuple(sizes.axes(shape)[axis] for axis in sorted(kept)))


def _accumulator_type(ufunc: np.ufunc, x: TracedArray, dtype: Any, out: Any) -> DType:
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("reduce and accumulate are only supported for binary functions")
    out = out[0] if isinstance(out, tuple) else out
    signature = (None if dtype is None else np.dtype(dtype), None, None)
    types = (getattr(out, "dtype", None), x.dtype, None)
    loop = ufunc.resolve_dtypes(types, signature=signature, casting="unsafe", reduction=True)
    return checked_dtype(loop[0])


def _extreme(kind: str, dtype: DType) -> float:
    return dtypes.limits(dtype)[kind == "minimum"]


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    """A value that changes no result, or None."""
    name = ufunc.__name__
    if name in ("maximum", "minimum") or (name in _SKIPPING and not dtypes.is_float(dtype)):
        return np.array(_extreme(_SKIPPING.get(name, name), dtype), dtype)
    identity = np.nan if name in _SKIPPING else ufunc.identity
    return None if identity is None else np.array(identity).astype(dtype)


def _rows(node: Node, axes: Sequence[int]) -> Node:
    """With `axes` merged into the first."""
    kept = [axis for axis in range(node.ndim) if axis not in axes]
    count = sizes.product(node.shape[axis] for axis in axes)
    return ops.reshape(ops.transpose(node, (*axes, *kept)), (count, *(node.shape[k] for k in kept)))


def _scan(name: str, node: Node, axis: int) -> Node:
    if name not in CATALOGUE or (name == "power" and node.dtype.kind == "i"):
        raise folding.not_compiled(f"accumulating np.{name} on {node.dtype}")
    return ops.scan(name, node, axis)


def _complex_scan(name: str, parts: Parts, axis: int) -> Parts:
    """A scan of pairs by doubling the distance (Hillis and Steele), as a node holds only one."""
    if name in ("add", "subtract"):
        return tuple(ops.scan(name, part, axis) for part in parts)
    if name not in ("multiply", "maximum", "minimum", "fmax", "fmin"):
        raise folding.not_compiled(f"accumulating np.{name} on complex numbers")
    count, distance = parts[0].shape[axis], 1
    while builder.at_least(count, distance + 1):
        earlier, later = (
            tuple(ops.slice_axis(part, axis, start, count - distance) for part in parts)
            for start in (0, distance)
        )
        parts = tuple(
            ops.concatenate([ops.slice_axis(part, axis, 0, distance), joined], axis)
            for part, joined in zip(parts, complexes.COMPLEX[name](earlier, later), strict=True)
        )
        distance *= 2
    return parts


def _running_type(name: str, dtype: DType) -> DType:
    """In which to combine terms one after another, to be as exact as NumPy's innermost loop."""
    if name == "add" and dtypes.is_float(dtype):
        return FLOAT64  # NumPy's sum is pairwise.
    return FLOAT32 if dtype == FLOAT16 and name in ("subtract", "multiply", "divide") else dtype


def _in_sequence(name: str, parts: Parts, axes: Sequence[int], first: Parts | None) -> Parts:
    """The last of the running results, which start from `first` if that is given."""
    rows = [_rows(part, axes) for part in parts]
    shape = rows[0].shape[1:]
    if first is not None:
        starts = (ops.broadcast_to(part, (1, *shape)) for part in first)
        rows = [ops.concatenate(pair, 0) for pair in zip(starts, rows, strict=True)]
    count = rows[0].shape[0]
    message = f"zero-size array to reduction operation {name} which has no identity"
    ops.require_at_least(count, 1, message)
    running = _complex_scan(name, tuple(rows), 0) if rows[1:] else [_scan(name, rows[0], 0)]
    return tuple(ops.view(part, shape, (count - 1, *sizes.axes(shape))) for part in running)


def _at_once(name: str, node: Node, axes: Sequence[int]) -> Node | None:
    """The reduction by the graph's own primitive, where that can do it."""
    if node.dtype == BOOL:
        name = name.replace("bitwise", "logical")
    if node.dtype == BOOL and name in ("maximum", "minimum", *_SKIPPING):
        message = f"zero-size array to reduction operation {name} which has no identity"
        ops.require_at_least(sizes.product(node.shape[axis] for axis in axes), 1, message)
    if name in _COMBINERS:
        return ops.reduce(_COMBINERS[name], node, axes)
    if name == "logical_xor":
        return ops.cast(ops.reduce("add", ops.cast(node, UINT8), axes) & 1, BOOL)
    if name not in _SKIPPING:
        return None
    kind = _SKIPPING[name]
    if not dtypes.is_float(node.dtype):
        return ops.reduce(kind, node, axes)
    missing = ops.apply("isnan", node)
    best = ops.reduce(kind, ops.where(missing, _extreme(kind, node.dtype), node), axes)
    return ops.where(ops.reduce("minimum", missing, axes), np.nan, best)


def _reduced(ufunc: np.ufunc, parts: Parts, axes: tuple[int, ...], initial: Parts | None) -> Parts:
    name, shape = ufunc.__name__, parts[0].shape
    if len(parts) == 2 and name == "add":
        totals = [ops.reduce("add", part, axes) for part in parts]
        return tuple(totals if initial is None else map(Node.__add__, initial, totals))
    filled = all(sizes.nonnegative(shape[axis] - 1) for axis in axes)
    if len(parts) == 1 and initial is not None and not filled and ufunc.identity is None:
        rows = _rows(parts[0], axes)
        start = ops.broadcast_to(initial[0], (1, *rows.shape[1:]))
        parts, axes, initial = (ops.concatenate([start, rows], 0),), (0,), None
    own, is_innermost = parts[0].dtype, all(size == 1 for size in shape[axes[-1] + 1 :])
    # NumPy rounds a product of halves at each step, except in float16's innermost loop.
    is_stepwise = name == "multiply" and (
        own == BFLOAT16
        or (own == FLOAT16 and not is_innermost)
        or (dtypes.is_float(own) and initial is not None)
    )
    if (
        len(parts) == 1
        and not is_stepwise
        and (total := _at_once(name, parts[0], axes)) is not None
    ):
        return (total if initial is None else ops.apply(name, initial[0], total),)
    if initial is None and ufunc.identity is not None:
        dtype = np.result_type(parts[0].dtype, *([1j] if parts[1:] else []))
        initial = parts_as(_neutral(ufunc, dtype), dtype)
    if parts[1:] or not is_innermost or (working := _running_type(name, own)) == own:
        return _in_sequence(name, parts, axes, initial)
    first = initial and cast_parts(initial, working)
    return cast_parts(_in_sequence(name, cast_parts(parts, working), axes, first), own)


@implements(method="ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> TracedArray:
    x, name = as_traced(array), ufunc.__name__
    total_type = _accumulator_type(ufunc, x, dtype, out)
    if name_of(ufunc) != name:
        options = {"initial": initial, "where": where, "keepdims": keepdims}
        given = {word: value for word, value in options.items() if value is not _ABSENT}
        found = probing.call(f"{name}.reduce", ufunc.reduce, (x, axis, total_type), given)
        return deliver(found, out, "unsafe")
    whole = axis in (None, 0, -1, (0,)) and where is True and keepdims in (False, _ABSENT)
    if isinstance(x, Selection) and x.pending and whole and name in _MASKABLE:
        x, axis, where = x.dense, None, fresh(x.mask, x.dense.order)
    if axis is None or (not x.ndim and axis in (0, -1)):
        axis = range(x.ndim)
    axes = normalize_axis_tuple(concrete(axis), x.ndim)
    neutral = _neutral(ufunc, total_type) if total_type.kind != "c" else ufunc.identity
    if neutral is None and len(axes) > 1 and name not in (*_COMBINERS, *_SKIPPING):
        raise ValueError(
            f"reduction operation {name!r} is not reorderable, so at most one axis may be specified"
        )
    first = (
        None
        if initial is _ABSENT or initial is None
        else parts_as(as_item(initial, total_type), total_type)
    )
    if where is not True and where is not _ABSENT:
        if ufunc.identity is None and first is None:
            raise ValueError(
                f"reduction operation {name!r} does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        if neutral is None:
            raise folding.not_compiled(f"{name}.reduce with where=")
        mask = as_traced(where, BOOL)
        if mask.ndim > x.ndim:
            raise ValueError("the where mask has more dimensions than the array")
        order = common_order(x, mask)
        chosen, values, others = (
            broadcast_parts(value, kind, x.sizes, order)
            for value, kind in ((mask, BOOL), (x, total_type), (as_traced(neutral), total_type))
        )
        x = from_memory(tuple(map(ops.where, chosen * 2, values, others)), order)

    def combine(parts: Parts, positions: tuple[int, ...]) -> Parts:
        parts = cast_parts(parts, total_type)
        if not positions:
            parts, positions = tuple(ops.expand_dims(part, (0,)) for part in parts), (0,)
        return _reduced(ufunc, parts, positions, first)

    keeps = keepdims is not _ABSENT and bool(keepdims)
    return deliver(reduce_in_memory_order(x, axes, keeps, combine), out, "unsafe")


@implements(method="ufunc.accumulate")
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> TracedArray:
    x = as_traced(array)
    total_type = _accumulator_type(ufunc, x, dtype, out)
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if axis is None and x.ndim > 1:
        raise ValueError("accumulate does not allow multiple axes")
    order, name = x.order, name_of(ufunc) or ""
    if not name:
        arguments = x, axis, total_type
        found = probing.call(f"{ufunc.__name__}.accumulate", ufunc.accumulate, arguments, {})
        return deliver(found, out, "unsafe")
    position = order.index(normalize_axis_index(concrete(axis) or 0, x.ndim))
    parts = cast_parts(x.ordered(order), total_type)
    running = _complex_scan(name, parts, position) if parts[1:] else _scan(name, parts[0], position)
    return deliver(from_memory(running, order), out, "unsafe")


@implements(method="ufunc.outer")
def outer(ufunc: np.ufunc, first: Any, second: Any, **options: Any) -> Any:
    a, b = as_traced(first), as_traced(second)
    shape = a.sizes + (1,) * b.ndim
    return call(ufunc, a.viewed(shape, sizes.axes(shape)[: a.ndim]), b, **options)


@implements(method="ufunc.at")
def at(ufunc: np.ufunc, array: Any, indices: Any, operand: Any = None) -> None:
    name = name_of(ufunc) or ""
    if not isinstance(array, TracedArray) or ufunc.nin != 2 or name not in CATALOGUE:
        raise folding.not_compiled(f"this use of {ufunc.__name__}.at")
    if operand is None:
        raise ValueError("second operand needed for ufunc")
    values = as_traced(operand)
    loop = ufunc.resolve_dtypes((array.dtype, values.dtype, None))
    working = checked_dtype(loop[0])
    exact = dtypes.is_integer(working) and dtypes.is_integer(array.dtype) and name in _WRAPPING
    if exact or (is_weak(operand) and working.kind == array.dtype.kind != "i"):
        working = array.dtype
    elif loop[2] != working or (working != array.dtype and working.kind != array.dtype.kind):
        raise unsupported(
            f"{name}.at would convert between {array.dtype} and {loop[2]} at each step.",
            f"Convert the values with .astype(np.{array.dtype}) first.",
        )
    if working.kind == "c" and name not in ("add", "subtract"):
        raise folding.not_compiled(f"{name}.at of complex numbers")
    if name == "power":
        reals.require_natural(values.node)
    combine_at(array, indices, fresh(cast_parts(values.parts, working)), name)


@implements(method="ufunc.reduceat")
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> TracedArray:
    """In a kernel, each segment starts as its first element, and the others are scattered on."""
    x, name, given = as_traced(array), name_of(ufunc) or "", as_traced(indices)
    total_type = _accumulator_type(ufunc, x, dtype, out)
    if given.ndim != 1 or not (dtypes.is_integer(given.dtype) or 0 in given.sizes):
        raise TypeError("the indices of reduceat must be a vector of integers")
    axis = normalize_axis_index(concrete(axis), x.ndim)
    across = tuple(0 if k == axis else step for k, step in enumerate(x.steps))
    order = layout.iteration_order((across,))
    has_kernel = name in CATALOGUE and name != "power" and total_type.kind != "c"
    if not has_kernel or delegating.pays(sizes.product(x.sizes)):
        expected = Expected(
            (*x.sizes[:axis], *given.sizes, *x.sizes[axis + 1 :]), total_type, order
        )
        arguments = x, given.astype(INT64), axis, total_type
        found = calling.call(f"{ufunc.__name__}.reduceat", ufunc.reduceat, arguments, {}, expected)
        return deliver(found, out, "unsafe")
    working = _running_type(name, total_type)
    values, (count,) = ops.cast(ops.cast(x.node, total_type), working), given.sizes
    starts = ops.checked_index(given.node, x.sizes[axis], axis, wrap=False)
    result = ops.take(values, starts, axis)
    if count != 0:
        end = ops.reshape(ops.size_value(x.sizes[axis]), (1,))
        stops = ops.concatenate([ops.slice_axis(starts, 0, 1, count - 1), end], 0)
        lengths = ops.apply("maximum", stops - starts - 1, 0)
        place = ops.iota((ops.bind(ops.reduce("add", lengths)),), 0)
        through = ops.scan("add", lengths, 0)
        segment = run_numbers(through, place.size)
        source = place + ops.gather(stops - through, [segment])
        targets = ops.indices_along(result.shape, segment, axis)
        result = ops.scatter(result, ops.take(values, source, axis), targets, name)
    return deliver(fresh(ops.cast(result, total_type), order), out, "unsafe")
