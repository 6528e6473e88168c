"""Reductions, running totals, sorting and distances."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from canela.frontends.torch.operators.table import (
    Call,
    Scalar,
    as_node,
    at_least_1d,
    axes_of,
    axis_of,
    operator,
)
from canela.graph import library, ops
from canela.graph.autodiff import gradients
from canela.graph.library.normalisation import peak, widen
from canela.graph.nodes import Combiner, Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, FLOAT64, INT64
from canela.types.sizes import Size

Dims: TypeAlias = Sequence[int] | int | None
_Position: TypeAlias = Literal["argmax", "argmin"]


def _reducing(kind: Combiner) -> Callable[..., Node]:
    def build(x: Node, dims: Dims = None, keep: bool = False, *, call: Call) -> Node:
        return ops.reduce(kind, ops.cast(x, call.dtype), axes_of(dims, x), keep)

    return build


def _testing(kind: Combiner) -> Callable[..., Node]:
    def build(x: Node, dims: Dims = None, keep: bool = False) -> Node:
        return ops.reduce(kind, ops.cast(x, BOOL), [] if dims == [] else axes_of(dims, x), keep)

    return build


def _locating(kind: _Position) -> Callable[..., Node]:
    def build(x: Node, dim: int | None = None, keep: bool = False, *, call: Call) -> Node:
        rows = ops.reshape(x, (x.size,)) if dim is None else at_least_1d(x)
        return ops.reshape(ops.reduce(kind, rows, [axis_of(dim or 0, x)]), call.shape)

    return build


def _with_position(kind: Combiner, position: _Position) -> Callable[..., list[Node]]:
    parts = _reducing(kind), _locating(position)
    return lambda *operands, call: [part(*operands, call=call) for part in parts]


operator("sum", "prims.sum")(_reducing("add"))
operator("prod", "prims.prod")(_reducing("multiply"))
operator("amax", "max.default", "prims.amax")(_reducing("maximum"))
operator("amin", "min.default", "prims.amin")(_reducing("minimum"))
operator("any")(_testing("maximum"))
operator("all")(_testing("minimum"))
operator("argmax")(_locating("argmax"))
operator("argmin")(_locating("argmin"))
operator("max.dim")(_with_position("maximum", "argmax"))
operator("min.dim")(_with_position("minimum", "argmin"))


@operator("mean")
def mean(x: Node, dims: Dims = None, keep: bool = False, *, call: Call) -> Node:
    return library.mean(ops.cast(x, dtypes.computed_in(call.dtype)), axes_of(dims, x), keep)


@operator("var_mean.correction")
def variance_and_mean(
    x: Node, dims: Dims = None, *, correction: Scalar | None = None, keepdim: bool = False
) -> tuple[Node, Node]:
    wide, axes = widen(x), axes_of(dims, x)
    centre = library.mean(wide, axes, keepdims=True)
    squares = ops.reduce("add", (wide - centre) * (wide - centre), axes, keepdim)
    count = as_node(sizes.product(x.shape[axis] for axis in axes), wide.dtype)
    freedom = count - as_node(1 if correction is None else correction, wide.dtype)
    return squares / ops.apply("maximum", freedom, 0), ops.reshape(centre, squares.shape)


@operator("var.correction")
def variance(
    x: Node, dims: Dims = None, *, correction: Scalar | None = None, keepdim: bool = False
) -> Node:
    return variance_and_mean(x, dims, correction=correction, keepdim=keepdim)[0]


@operator("prims.var")
def plain_variance(x: Node, dims: Dims, correction: Scalar | None = 1) -> Node:
    return variance(x, dims, correction=correction)


def _running(combine: str) -> Callable[..., Node]:
    def build(x: Node, dim: int, *, call: Call) -> Node:
        """Floats accumulate in float64, as in PyTorch."""
        rows = ops.cast(at_least_1d(x), call.dtype)
        wide = ops.cast(rows, FLOAT64) if dtypes.is_float(call.dtype) else rows
        return ops.reshape(ops.scan(combine, wide, axis_of(dim, x)), x.shape)

    return build


def _running_extreme(combine: str) -> Callable[..., list[Node]]:
    def build(x: Node, dim: int) -> list[Node]:
        """Of equal values, the last wins."""
        rows, axis = at_least_1d(x), axis_of(dim, x)
        values = ops.scan(combine, rows, axis)
        leads = ops.apply("equal", rows, values) | ops.apply("isnan", rows)
        positions = ops.scan("maximum", ops.where(leads, ops.iota(rows.shape, axis), 0), axis)
        return [ops.reshape(part, x.shape) for part in (values, positions)]

    return build


operator("cumsum")(_running("add"))
operator("cumprod")(_running("multiply"))
operator("logcumsumexp")(_running("logaddexp"))
operator("cummax")(_running_extreme("maximum"))
operator("cummin")(_running_extreme("minimum"))


@operator("topk")
def top_k(
    x: Node, k: Size, dim: int = -1, largest: bool = True, ordered: bool = True, *, call: Call
) -> list[Node]:
    found = library.top_k(at_least_1d(x), k if x.ndim else 1, axis_of(dim, x), largest)
    return [ops.reshape(part, call.shape) for part in found]


@operator("sort.default")
def sort(x: Node, dim: int = -1, descending: bool = False, *, call: Call) -> list[Node]:
    return top_k(x, at_least_1d(x).shape[dim], dim, descending, call=call)


@operator("sort.stable")
def stable_sort(x: Node, *, dim: int = -1, descending: bool = False, call: Call) -> list[Node]:
    return sort(x, dim, descending, call=call)


@operator("kthvalue")
def kth_value(x: Node, k: Size, dim: int = -1, keep: bool = False, *, call: Call) -> list[Node]:
    axis = axis_of(dim, x)
    lowest = library.top_k(at_least_1d(x), k, axis, largest=False)
    return [ops.reshape(ops.slice_axis(part, axis, k - 1, 1), call.shape) for part in lowest]


@operator("median.default")
def whole_median(x: Node) -> Node:
    """Of no elements it is NaN, which as an integer is the least one."""
    rows, blank = ops.reshape(x, (x.size,)), as_node(math.nan, x.dtype)
    ordered = ops.pad(ops.sort(rows, 0) if x.size != 0 else rows, [(0, 1)], blank)
    middle = ops.view(ordered, (), (sizes.maximum(x.size - 1, 0) // 2,))
    return ops.where(ops.reduce("maximum", ops.apply("isnan", rows)), blank, middle)


@operator("median.dim")
def median(x: Node, dim: int, keep: bool = False, *, call: Call) -> list[Node]:
    """The lower of the middle two, or the first NaN."""
    rows = at_least_1d(x)
    axis, missing = axis_of(dim, rows), ops.apply("isnan", rows)
    middle = ops.slice_axis(ops.sort(rows, axis, True), axis, (rows.shape[axis] - 1) // 2, 1)
    first_missing = ops.reduce("argmax", missing, [axis], keepdims=True)
    position = ops.where(ops.reduce("maximum", missing, [axis], True), first_missing, middle)
    value = ops.reshape(ops.take_along_axis(rows, position, axis), call.shape)
    return [value, ops.reshape(position, call.shape)]


@operator("_cdist_forward")
def distances(a: Node, b: Node, p: float, *_: object) -> Node:
    gaps = ops.expand_dims(widen(a), [a.ndim - 1]) - ops.expand_dims(widen(b), [b.ndim - 2])
    lengths, last = ops.apply("absolute", gaps), [gaps.ndim - 1]
    if p == float("inf"):
        return ops.apply("maximum", ops.reshape(peak(lengths, last), gaps.shape[:-1]), 0)
    if p in (0, 1):
        return ops.reduce("add", lengths if p else ops.apply("sign", lengths), last)
    total = ops.reduce("add", gaps * gaps if p == 2 else ops.apply("power", lengths, p), last)
    # The root is kept away from 0, where its derivative is infinite.
    same = ops.apply("equal", total, 0)
    return ops.where(same, 0, ops.apply("power", ops.where(same, 1, total), 1 / p))


@operator("_cdist_backward")
def distances_gradient(gradient: Node, a: Node, b: Node, p: float, _: Node, *, call: Call) -> Node:
    spread = ops.broadcast_to(a, call.shape)
    return gradients(lambda a: distances(a, b, p), [spread], gradient)[0]


@operator("_pdist_forward")
def pair_distances(x: Node, p: float = 2) -> Node:
    """The upper triangle of all the distances, row by row."""
    count = x.shape[0]
    rows, pairs = ops.iota((count,), 0), ops.iota((count * (count - 1) // 2,), 0)
    starts = ops.apply("right_shift", rows * (as_node(2 * count - 1, INT64) - rows), 1)
    first = ops.search(starts, pairs, "right") - 1
    second = pairs - ops.take(starts, first, 0) + first + 1
    return ops.gather(distances(x, x, p), [first, second])


@operator("_pdist_backward")
def pair_distances_gradient(gradient: Node, x: Node, p: float, _: Node) -> Node:
    return gradients(lambda x: pair_distances(x, p), [x], gradient)[0]


@operator("histc")
def histogram(x: Node, bins: int = 100, low: float = 0, high: float = 0) -> Node:
    """Equal limits stand for those of the data."""
    values = ops.reshape(widen(x), (x.size,))
    first, last = as_node(low, values.dtype), as_node(high, values.dtype)
    if low == high and x.size != 0:
        first, last = ops.reduce("minimum", values), ops.reduce("maximum", values)
    margin = ops.cast(ops.apply("equal", first, last), values.dtype)
    first, last = first - margin, last + margin
    places = ops.cast((values - first) * bins / (last - first), INT64)
    counted = ops.cast((values >= first) & (values <= last), INT64)
    return ops.scatter(ops.full((bins,), 0, INT64), counted, [places], "add")
