"""Derivatives of reductions and scans."""

from collections.abc import Sequence

from canela.catalogue import CATALOGUE
from canela.graph import builder, ops
from canela.graph.autodiff.elementwise import partials, scaled
from canela.graph.autodiff.sweep import Sweep
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node, Reduce, Scan
from canela.types import dtypes, sizes
from canela.types.dtypes import INT32
from canela.types.sizes import Size


def reduce(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Reduce) and node.op.chunk is None
    (x,), axes = sweep.operands(node), node.op.axes
    spread = ops.expand_dims(cotangent, axes)
    if node.op.kind == "add":
        gradient = spread
    elif node.op.kind == "multiply":
        gradient = spread * _product_of_others(x, axes)
    else:
        wins = attains(x, ops.expand_dims(sweep.values[node], axes))
        if node.op.first_wins:
            wins = _first(wins, axes)
        else:
            spread = spread / ops.reduce("add", ops.cast(wins, x.dtype), axes, keepdims=True)
        gradient = ops.where(wins, spread, 0.0)
    sweep.add(node.operands[0], gradient)


def attains(x: Node, extreme: Node) -> Node:
    return ops.apply("equal", x, extreme) | ops.apply("not_equal", x, x)


def _first(wins: Node, axes: Sequence[int]) -> Node:
    """Only the first true element of each window, which has fewer than 2^31."""
    at, window = sizes.axes(wins.shape), tuple(wins.shape[axis] for axis in axes)
    flat = sizes.dot([at[axis] for axis in axes], sizes.contiguous_strides(window))
    order = ops.cast(ops.formula(wins.shape, flat), INT32)
    candidates = ops.where(wins, order, dtypes.limits(INT32)[1])
    return ops.apply("equal", order, ops.reduce("minimum", candidates, axes, keepdims=True))


def _product_of_others(x: Node, axes: Sequence[int]) -> Node:
    """With no division, so that it is right where there are zeros."""
    others: Node | float = 1.0
    for axis in axes:
        before = ops.scan("multiply", _shifted(x, axis, 1, 1.0), axis)
        after = ops.scan("multiply", _shifted(ops.flip(x, axis), axis, 1, 1.0), axis)
        others = scaled(before * ops.flip(after, axis), others)
        x = ops.reduce("multiply", x, [axis], keepdims=True)
    assert isinstance(others, Node)
    return others


def _shifted(x: Node, axis: int, distance: int, fill: float) -> Node:
    """Moved towards the end of `axis`, whose size stays."""
    widths: list[tuple[Size, Size]] = [(distance * (k == axis), 0) for k in range(x.ndim)]
    return ops.slice_axis(ops.pad(x, widths, fill), axis, 0, x.shape[axis])


def scan(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Scan)
    axis, size = node.op.axis, node.shape[node.op.axis]
    backwards = ops.flip(widen(cotangent), axis)
    if node.op.combine is CATALOGUE["add"]:
        gradient = ops.flip(ops.scan("add", backwards, axis), axis)
    else:
        (x,), y = sweep.operands(node), sweep.values[node]
        by_previous, by_element = (
            ops.broadcast_to(slope, x.shape)
            if isinstance(slope, Node)
            else ops.full(x.shape, slope or 0, backwards.dtype)
            for slope in partials(node.op.combine, y, [_shifted(y, axis, 1, 1.0), x], node)
        )
        carry = _shifted(ops.flip(by_previous, axis), axis, 1, 0.0)
        # Each result's cotangent is its own plus `carry` times the next one's. That recurrence is
        # solved by doubling (Hillis and Steele), which needs no primitive and no division.
        distance = 1
        while not builder.at_least(distance, size):
            backwards = backwards + carry * _shifted(backwards, axis, distance, 0.0)
            carry = carry * _shifted(carry, axis, distance, 0.0)
            distance *= 2
        gradient = ops.flip(backwards, axis) * ops.where(
            ops.iota(x.shape, axis) > 0, by_element, 1.0
        )
    sweep.add(node.operands[0], ops.cast(gradient, node.dtype))
