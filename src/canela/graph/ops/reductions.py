"""Combining and ordering elements along axes. Axes are never negative here."""

from collections.abc import Sequence
from typing import Literal

from canela.catalogue import CATALOGUE, Intrinsic
from canela.graph.builder import emit
from canela.graph.nodes import Combiner, Node, Reduce, Scan, Search, Sort
from canela.graph.ops.checks import require_at_least
from canela.graph.ops.elementwise import cast
from canela.graph.ops.views import expand_dims, move_axis
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64


def reduce(
    kind: Combiner | Literal["argmax", "argmin"],
    x: Node,
    axes: Sequence[int] | None = None,
    keepdims: bool = False,
) -> Node:
    """The result has the type of `x`, or int64 for a position. Half types accumulate in float32."""
    axes = tuple(range(x.ndim) if axes is None else sorted(axes))
    if not axes:
        return x
    if x.dtype == BOOL:
        kind = "maximum" if kind == "add" else "minimum" if kind == "multiply" else kind
    if kind.startswith("arg"):
        message = f"attempt to get {kind} of an empty sequence"
    else:
        message = f"zero-size array to reduction operation {kind} which has no identity"
    if kind.startswith("arg") or (kind in ("maximum", "minimum") and x.dtype != BOOL):
        for axis in axes:
            require_at_least(x.shape[axis], 1, message)
    wide = cast(x, dtypes.computed_in(x.dtype))
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if kind.startswith("arg"):
        result = emit(Reduce(kind, axes), (wide,), shape, INT64)
    else:
        result = cast(emit(Reduce(kind, axes), (wide,), shape, wide.dtype), x.dtype)
    return expand_dims(result, axes) if keepdims else result


def scan(combine: str | Intrinsic, x: Node, axis: int) -> Node:
    intrinsic = CATALOGUE[combine] if isinstance(combine, str) else combine
    return emit(Scan(intrinsic, axis), (x,), x.shape, intrinsic.result_type([x.dtype] * 2))


def sort(x: Node, axis: int, positions: bool = False) -> Node:
    rows = move_axis(x, axis, x.ndim - 1)
    done = emit(Sort(positions), (rows,), rows.shape, INT64 if positions else x.dtype)
    return move_axis(done, x.ndim - 1, axis)


def search(ordered: Node, values: Node, side: Literal["left", "right"] = "left") -> Node:
    """Both have one type."""
    return emit(Search(side), (ordered, values), values.shape, INT64)
