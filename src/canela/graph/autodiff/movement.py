"""Derivatives of the primitives that move elements."""

from collections.abc import Sequence
from functools import partial

from canela.graph import ops
from canela.graph.autodiff.reductions import attains
from canela.graph.autodiff.selection import EVERYTHING, Selection, where
from canela.graph.autodiff.sweep import Sweep, no_derivative, zeros_like
from canela.graph.autodiff.transposition import transpose_view
from canela.graph.nodes import Concat, Node, Scatter, Update, View
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Shape, Size


def add_through(
    sweep: Sweep, source: Node, cotangent: Node, index: Shape, selection: Selection
) -> None:
    """Add the cotangent of `source[index]` to that of `source`."""
    if source in sweep.active:
        total = sweep.cotangents.get(source)
        sweep.cotangents[source] = transpose_view(cotangent, index, source.shape, total)
        sweep.select(source, lambda: selection.placed(cotangent.shape, index, source.shape))


def view(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, View)
    add_through(sweep, node.operands[0], cotangent, node.op.index, sweep.selection(node))


def update(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Update)
    (base, value, *_), index, selection = node.operands, node.op.index, sweep.selection(node)
    sweep.add(
        value,
        lambda: ops.view(cotangent, value.shape, index),
        lambda: selection.viewed(node.shape, value.shape, index),
    )
    sweep.add(
        base,
        lambda: ops.update(cotangent, zeros_like(value), index),
        lambda: selection & EVERYTHING.placed(value.shape, index, node.shape).complement(node.ndim),
    )


def concat(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Concat)
    axis = node.op.axis
    varied, rest = sweep.selection(node).along([axis])
    start: Size = 0
    for part in node.operands:
        cut = partial(ops.slice_axis, axis=axis, start=start, count=part.shape[axis])
        if part in sweep.active:
            sweep.add(part, cut(cotangent), rest & varied.moved(cut))
        start += part.shape[axis]


def gather(sweep: Sweep, node: Node, cotangent: Node) -> None:
    source, indices = node.operands[0], sweep.operands(node)[1:]
    sweep.cotangents[source] = ops.scatter(sweep.total(source), cotangent, indices, "add")
    sweep.select(source, lambda: sweep.selection(node).scattered(indices, source.shape))


def sort(sweep: Sweep, node: Node, cotangent: Node) -> None:
    (x,), last = sweep.operands(node), node.ndim - 1
    indices = [*(ops.iota(x.shape, k) for k in range(last)), ops.sort(x, last, positions=True)]
    varied, rest = sweep.selection(node).along([last])
    sweep.add(
        node.operands[0],
        ops.scatter(zeros_like(x), cotangent, indices),
        rest if varied.is_everything else rest & varied.scattered(indices, x.shape),
    )


def scatter(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Scatter)
    base, values, *indices = sweep.operands(node)
    picked, of_base = ops.gather(cotangent, indices), sweep.selection(node)
    of_values = of_base.gathered(indices)
    match node.op.combine and node.op.combine.name:
        case None:
            # Of several writes to one element, only the last shows.
            flat = sizes.dot(sizes.axes(values.shape), sizes.contiguous_strides(values.shape))
            order = ops.formula(values.shape, flat)
            last = ops.gather(ops.scatter(ops.full(base.shape, 0, INT64), order, indices), indices)
            shows = where(ops.apply("equal", last, order))
            to_base = ops.scatter(cotangent, zeros_like(values), indices)
            to_values, of_values = shows.kept(picked), of_values & shows
            of_base &= EVERYTHING.scattered(indices, base.shape).complement(base.ndim)
        case "add":
            to_base, to_values = cotangent, picked
        case "subtract":
            to_base, to_values = cotangent, -picked
        case "multiply":
            to_base = of_base.kept(ops.scatter(cotangent, values, indices, "multiply"))
            others = _other_factors(base.shape, values, indices)
            to_values = of_values.kept(picked * ops.gather(base, indices) * others)
        case "maximum" | "minimum":
            result = sweep.values[node]
            stays, wins = attains(base, result), attains(values, ops.gather(result, indices))
            counts = (ops.cast(mask, base.dtype) for mask in (stays, wins))
            share = cotangent / ops.scatter(next(counts), next(counts), indices, "add")
            to_base, of_base = ops.where(stays, share, 0.0), of_base & where(stays)
            to_values = ops.where(wins, ops.gather(share, indices), 0.0)
            of_values &= where(wins)
        case name:
            cure = "Assignment, add, subtract, multiply, maximum and minimum have one."
            raise no_derivative(f"np.{name}.at", cure, node)
    sweep.add(node.operands[0], to_base, of_base)
    sweep.add(node.operands[1], to_values, of_values)


def _other_factors(shape: Shape, values: Node, indices: Sequence[Node]) -> Node:
    """For each value, the product of the others that go to its element.

    Zeros are kept apart from the division, in a way that leaves the second derivative right too.
    """

    def combined(kind: str, parts: Node) -> Node:
        identity = ops.full(shape, kind == "multiply", parts.dtype)
        return ops.gather(ops.scatter(identity, parts, indices, kind), indices)

    is_zero = ops.apply("equal", values, 0.0)
    divisors, zeros = ops.where(is_zero, 1.0, values), ops.where(is_zero, values, 0.0)
    own = ops.cast(is_zero, INT64)
    other_zeros = combined("add", own) - own
    vanishing = ops.where(other_zeros > 1, 0.0, combined("add", zeros) - zeros)
    return combined("multiply", divisors) / divisors * ops.where(other_zeros > 0, vanishing, 1.0)
