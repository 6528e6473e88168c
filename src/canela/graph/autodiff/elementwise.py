"""Derivatives of casts and intrinsics, from the catalogue, and of softmax as a whole."""

from collections.abc import Sequence

import numpy as np

from canela.catalogue import CATALOGUE, Intrinsic
from canela.graph import ops
from canela.graph.autodiff import masks
from canela.graph.autodiff.selection import EVERYTHING, Selection, where
from canela.graph.autodiff.sweep import Sweep, no_derivative
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Cast, Map, Node, Reduce, View
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL


def cast(sweep: Sweep, node: Node, cotangent: Node) -> None:
    if node.op == Cast(bitwise=True):
        raise no_derivative("a view of one type as another", "Use astype.", node)
    (x,) = node.operands
    sweep.add(x, lambda: ops.cast(cotangent, x.dtype), sweep.selection(node))


def intrinsic(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Map)
    result = sweep.values[node]
    if found := _softmax(node):
        x, axes = found
        gradient = result * (cotangent - ops.reduce("add", cotangent * result, axes, True))
    elif found := _log_softmax(node):
        x, axes = found
        gradient = cotangent - ops.apply("exp", result) * ops.reduce("add", cotangent, axes, True)
    else:
        slopes = partials(node.op.intrinsic, result, sweep.operands(node), node)
        add_slopes(sweep, node, cotangent, node.operands, slopes)
        return
    rows = sweep.selection(node).any_along(axes)
    sweep.add(x, rows.kept(gradient), rows)


def add_slopes(
    sweep: Sweep,
    node: Node,
    cotangent: Node,
    operands: Sequence[Node],
    slopes: Sequence[Node | float | None],
) -> None:
    """The chain rule for a function of each element."""
    selection = sweep.selection(node)
    for operand, partial in zip(operands, slopes, strict=True):
        if partial is not None and operand in sweep.active:
            choice, slope = chosen(sweep, node, operand, partial)
            guard = choice if selection.is_everything or _is_finite(slope) else selection & choice
            gradient = guard.kept(scaled(widen(cotangent), slope))
            sweep.add(operand, ops.cast(gradient, operand.dtype), selection & choice)


def chosen(
    sweep: Sweep, node: Node, operand: Node, slope: Node | float
) -> tuple[Selection, Node | float]:
    """A rule's `where` with 0 on one side selects: its selection, and the other side.

    An operand that is its own slope, as a factor is, selects nothing: zero times NaN is NaN.
    """
    if isinstance(slope, Node) and _applies("where", slope) and slope not in sweep.operands(node):
        condition, *sides = slope.operands
        for k, side in enumerate(sides):
            if ops.uniform_value(side) == 0:
                mask = masks.compact(ops.broadcast_to(condition, node.shape))
                other, value = sides[1 - k], ops.uniform_value(sides[1 - k])
                passes_nan = k == 0 and _is_threshold(condition, sweep.values[operand])
                selection = where(mask if k else masks.inverse(mask), passes_nan)
                return selection, other if value is None else float(value)
    return EVERYTHING, slope


def _is_threshold(condition: Node, x: Node) -> bool:
    """Whether it compares `x` with a constant, in a way that is false for NaN."""
    if not any(_applies(name, condition) for name in ("less", "greater")):
        return False
    varied = [side for side in condition.operands if masks.known(masks.compact(side)) is None]
    return varied in ([x], [widen(x)])


def _is_finite(slope: Node | float) -> bool:
    if not isinstance(slope, Node):
        return bool(np.isfinite(slope))
    if _applies("where", slope):
        return all(map(_is_finite, slope.operands[1:]))
    value = masks.known(masks.compact(slope))
    return value is not None and bool(np.isfinite(value).all())


def partials(
    function: Intrinsic, result: Node, operands: Sequence[Node], node: Node
) -> Sequence[Node | float | None]:
    """One for each operand, in the type that `result` is computed in; None is zero."""
    if function.derivative is None:
        cure = "Give register_intrinsic a `derivative`, or write the function in NumPy."
        raise no_derivative(function.name, cure, node)
    wide = widen(result)

    def call(name: str | Intrinsic, *values: Node | float) -> Node:
        if any(isinstance(x, Node) and x.dtype != BOOL for x in values):
            return ops.apply(name, *values)
        nodes = (x if isinstance(x, Node) else ops.constant(x, wide.dtype) for x in values)
        return ops.apply(name, *nodes)

    return function.derivative(call, wide, *map(widen, operands))


def scaled(cotangent: Node, slope: Node | float) -> Node:
    if isinstance(slope, Node):
        return cotangent * ops.cast(slope, cotangent.dtype)
    return cotangent if slope == 1 else -cotangent if slope == -1 else cotangent * slope


def _applies(name: str, node: Node) -> bool:
    return isinstance(node.op, Map) and node.op.intrinsic is CATALOGUE[name]


def _spread(node: Node, through: str | None, kind: str) -> tuple[Node, tuple[int, ...]] | None:
    """(x, axes) if `node` is `through(reduce(kind, x, axes))`, broadcast back along the axes."""
    shape, index = node.shape, sizes.axes(node.shape)
    while True:
        if isinstance(node.op, View):
            index = sizes.index_at(node.op.index, node.shape, index)
        elif through is not None and _applies(through, node):
            through = None
        else:
            break
        node = node.operands[0]
    if through is None and isinstance(node.op, Reduce) and node.op.kind == kind:
        kept = tuple(a for axis, a in enumerate(sizes.axes(shape)) if axis not in node.op.axes)
        if node.operands[0].shape == shape and index == kept:
            return node.operands[0], node.op.axes
    return None


def _unshifted(shifted: Node, axes: tuple[int, ...]) -> Node:
    """Softmax ignores a shift along its axes, so the maximum needs no gradient."""
    if _applies("subtract", shifted):
        x, shift = shifted.operands
        if _spread(shift, None, "maximum") == (x, axes):
            return x
    return shifted


def _softmax(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    if node.dtype in dtypes.HALVES or not (_applies("divide", node) or _applies("multiply", node)):
        return None
    weights, total = node.operands
    found = _spread(total, None if _applies("divide", node) else "reciprocal", "add")
    if found is None or found[0] is not weights or not _applies("exp", weights):
        return None
    return _unshifted(weights.operands[0], found[1]), found[1]


def _log_softmax(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    if node.dtype in dtypes.HALVES or not _applies("subtract", node):
        return None
    shifted, logarithm = node.operands
    found = _spread(logarithm, "log", "add")
    if found is None or not _applies("exp", found[0]) or found[0].operands[0] is not shifted:
        return None
    return _unshifted(shifted, found[1]), found[1]
