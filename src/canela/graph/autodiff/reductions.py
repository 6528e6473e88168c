"""Derivatives of reductions and scans."""

from collections.abc import Sequence

from canela.catalogue import CATALOGUE
from canela.graph import builder, ops
from canela.graph.autodiff import masks
from canela.graph.autodiff.elementwise import chosen, partials, scaled
from canela.graph.autodiff.selection import Selection, where
from canela.graph.autodiff.sweep import Sweep
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node, Reduce, Scan
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT32
from canela.types.sizes import Size


def reduce(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Reduce) and node.op.chunk is None
    (x,), axes = sweep.operands(node), node.op.axes
    spread = ops.expand_dims(cotangent, axes)
    selection = sweep.selection(node).moved(lambda mask: ops.expand_dims(mask, axes))
    if node.op.kind == "add":
        gradient = spread
    elif node.op.kind == "multiply":
        gradient = selection.kept(spread * _product_of_others(x, axes))
    else:
        wins = attains(x, ops.expand_dims(sweep.values[node], axes))
        if node.op.first_wins:
            wins = _first(wins, axes)
        else:
            spread = spread / ops.reduce("add", ops.cast(wins, x.dtype), axes, keepdims=True)
        gradient = ops.where(wins, spread, 0.0)
        selection &= where(wins, passes_nan=node.op.first_wins)
    sweep.add(node.operands[0], gradient, selection)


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
    axis, selection = node.op.axis, sweep.selection(node)
    if node.op.combine is CATALOGUE["add"]:
        gradient = ops.flip(ops.scan("add", ops.flip(widen(cotangent), axis), axis), axis)
        sweep.add(
            node.operands[0], ops.cast(gradient, node.dtype), lambda: selection.any_from(axis)
        )
        return
    (x,), y = sweep.operands(node), sweep.values[node]
    slopes = partials(node.op.combine, y, [_shifted(y, axis, 1, 1.0), x], node)
    (linked, by_previous), (taken, by_element) = (
        chosen(sweep, node, node.operands[0], 0.0 if slope is None else slope) for slope in slopes
    )
    totals, selection = _carried_back(widen(cotangent), selection, by_previous, linked, axis)
    is_first = ops.iota(x.shape, axis) < 1
    selection &= taken | where(is_first)
    gradient = selection.kept(ops.where(is_first, totals, scaled(totals, by_element)))
    sweep.add(node.operands[0], ops.cast(gradient, node.dtype), selection)


def _carried_back(
    own: Node, selection: Selection, slope: Node | float, linked: Selection, axis: int
) -> tuple[Node, Selection]:
    """Each result's cotangent is its own plus, where `linked`, the next one's times its slope.

    That recurrence is solved by doubling (Hillis and Steele), which needs no primitive and no
    division.
    """
    shape = own.shape

    def ahead(x: Node, distance: int) -> Node:
        return ops.flip(_shifted(ops.flip(x, axis), axis, distance, 0.0), axis)

    def selected_ahead(part: Selection, distance: int) -> Selection:
        whole = masks.only(shape, [axis])
        mask = masks.both(part.mask(own.ndim), ops.full(whole, True, BOOL))
        return where(ahead(mask, distance))

    carry = ahead(scaled(ops.full(shape, 1, own.dtype), slope), 1)
    linked, distance = selected_ahead(linked, 1), 1
    while not builder.at_least(distance, shape[axis]):
        arriving = linked & selected_ahead(selection, distance)
        own = own + arriving.kept(carry * ahead(own, distance))
        selection = selection | arriving
        linked = where((linked & selected_ahead(linked, distance)).mask(own.ndim))
        carry, distance = carry * ahead(carry, distance), distance * 2
    return own, selection
