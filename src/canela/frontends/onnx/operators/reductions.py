"""Reductions and running totals."""

from collections.abc import Callable, Sequence

from canela.frontends.onnx import known
from canela.frontends.onnx.known import Given, axis_of
from canela.frontends.onnx.operators.table import operator
from canela.graph import library, ops
from canela.graph.builder import emit
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Combiner, Node, Reduce
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT64

_Reduction = Callable[[Node, Sequence[int]], Node]


def _combined(kind: Combiner, x: Node, axes: Sequence[int]) -> Node:
    """Keeps the axes. Unlike NumPy's, ONNX's extreme of nothing is the identity."""
    if kind in ("add", "multiply") or not axes:
        return ops.reduce(kind, x, axes, keepdims=True)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return ops.expand_dims(emit(Reduce(kind, tuple(axes)), (x,), shape, x.dtype), axes)


def _real(x: Node) -> Node:
    return x if dtypes.is_float(x.dtype) else ops.cast(x, FLOAT64)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    peak = _combined("maximum", _real(x), axes)
    peak = ops.where(ops.apply("isfinite", peak), peak, 0)
    return ops.apply("log", _combined("add", ops.apply("exp", _real(x) - peak), axes)) + peak


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceSum": lambda x, axes: _combined("add", x, axes),
    "ReduceProd": lambda x, axes: _combined("multiply", x, axes),
    "ReduceMax": lambda x, axes: _combined("maximum", x, axes),
    "ReduceMin": lambda x, axes: _combined("minimum", x, axes),
    "ReduceMean": lambda x, axes: library.mean(_real(x), axes, keepdims=True),
    "ReduceL1": lambda x, axes: _combined("add", ops.apply("absolute", x), axes),
    "ReduceL2": lambda x, axes: ops.apply("sqrt", _combined("add", _real(x) * _real(x), axes)),
    "ReduceSumSquare": lambda x, axes: _combined("add", x * x, axes),
    "ReduceLogSum": lambda x, axes: ops.apply("log", _combined("add", _real(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _without(x: Node, axes: Sequence[int]) -> Node:
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def reduced(name: str, x: Node, axes: Sequence[int]) -> Node:
    """The operator of this name, with the axes kept."""
    return ops.cast(_REDUCTIONS[name](widen(x), axes), x.dtype)


def _reducing(name: str) -> Callable[..., Node]:
    def build(
        x: Node, axes: Given | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Node:
        chosen = sorted(known.axes_of(() if axes is None else axes, x.ndim))
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        result = reduced(name, x, chosen)
        return result if keepdims else _without(result, chosen)

    return build


def _locating(largest: bool) -> Callable[..., Node]:
    def build(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
        axis = axis_of(axis, x.ndim)
        ordered = ops.flip(x, axis) if select_last_index else x
        found = ops.reduce("argmax" if largest else "argmin", ordered, [axis], bool(keepdims))
        return ops.size_value(x.shape[axis] - 1) - found if select_last_index else found

    return build


def _accumulating(combine: str, identity: int) -> Callable[..., Node]:
    def build(x: Node, axis: Node, *, exclusive: int = 0, reverse: int = 0) -> Node:
        along = axis_of(known.number(axis), x.ndim)
        running = ops.scan(combine, widen(ops.flip(x, along) if reverse else x), along)
        if exclusive:
            widths: list[tuple[sizes.Size, sizes.Size]] = [(0, 0)] * x.ndim
            widths[along] = (1, 0)
            running = ops.slice_axis(ops.pad(running, widths, identity), along, 0, x.shape[along])
        return ops.cast(ops.flip(running, along) if reverse else running, x.dtype)

    return build


for _name in _REDUCTIONS:
    operator(_name)(_reducing(_name))
operator("ArgMax")(_locating(largest=True))
operator("ArgMin")(_locating(largest=False))
operator("CumSum")(_accumulating("add", 0))
operator("CumProd")(_accumulating("multiply", 1))


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Node, *, axis: int = 0) -> Node:
    return ops.cast(ops.scan("logaddexp", widen(x), axis_of(axis, x.ndim)), x.dtype)
