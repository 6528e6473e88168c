"""Derivatives of matrix products, convolution, factorisation and Fourier transforms."""

from dataclasses import replace

from canela.graph import ops
from canela.graph.autodiff import masks
from canela.graph.autodiff.movement import add_through
from canela.graph.autodiff.selection import Selection, where
from canela.graph.autodiff.sweep import Sweep
from canela.graph.builder import emit
from canela.graph.library.convolutions import reversed_filter
from canela.graph.library.factorisation import transposed, triangular_solve
from canela.graph.library.fourier import adjoint
from canela.graph.nodes import Convolve, Fourier, Node, View
from canela.types import sizes
from canela.types.dtypes import BOOL, FLOAT32
from canela.types.sizes import Size


def _selection(sweep: Sweep, node: Node) -> Selection:
    """Of a product, without a rectifier's factors unless they can guard something.

    A rectifier drops an infinite row only if all of it has one sign, as a single column has.
    """
    selection = sweep.selection(node)
    if node in sweep.singular or (node.shape[-1] == 1 and not isinstance(node.op, Convolve)):
        return selection
    return selection.split(lambda factor: factor.passes_nan)[1]


def contract(sweep: Sweep, node: Node, cotangent: Node) -> None:
    """A line of an operand that reaches nothing selected counts as zeros.

    That is enough: a NaN or infinity in any other line is in a selected result too.
    """
    for side, operand in enumerate(node.operands):
        if operand in sweep.active:
            _add_product(sweep, node, cotangent, side)


def _add_product(sweep: Sweep, node: Node, cotangent: Node, side: int) -> None:
    """Where the operand is one matrix for the whole batch, the batch joins the summed axis."""
    operand, other = node.operands[side], sweep.operands(node)[1 - side]
    selection, batch = _selection(sweep, node), range(node.ndim - 2)
    kept, summed = node.ndim - 2 + side, node.ndim - 1 - side
    is_shared = isinstance(operand.op, View) and all(_repeats(operand, k) for k in batch)
    all_summed = [*batch, summed] if is_shared else [summed]
    terms, lines = selection.along(all_summed)
    repeated = [k for k in batch if _repeats(other, k)]
    other = transposed(terms.any_along([*repeated, kept]).kept(other))
    left, right = (other, cotangent) if side else (cotangent, other)
    selection = selection.any_along(all_summed)
    if not is_shared:
        sweep.add(operand, lines.kept(ops.matmul(left, right)), selection)
        return
    assert isinstance(operand.op, View)
    depth, matrix = sizes.product(right.shape[:-1]), operand.shape[-2:]
    columns = ops.reshape(transposed(left), (depth, matrix[0]))
    product = ops.matmul(transposed(columns), ops.reshape(right, (depth, matrix[1])))
    point = (*(0 for _ in batch), *sizes.axes(matrix))
    index = sizes.index_at(operand.op.index, operand.shape, point)
    lines, selection = (
        part.moved(lambda mask: ops.reshape(mask, mask.shape[-2:])) for part in (lines, selection)
    )
    add_through(sweep, operand.operands[0], lines.kept(product), index, selection)


def _repeats(x: Node, axis: int) -> bool:
    return isinstance(x.op, View) and sizes.axes(x.shape)[axis] not in sizes.symbols_of(*x.op.index)


def convolve(sweep: Sweep, node: Node, cotangent: Node) -> None:
    forward = node.op
    assert isinstance(forward, Convolve)
    (x, w), selection, last = sweep.operands(node), _selection(sweep, node), node.ndim - 1
    filters = selection.any_along(range(last))
    read = _inputs_read(forward, x, w, cotangent, selection)
    sweep.add(
        node.operands[0],
        lambda: read.kept(_data_gradient(forward, x, filters.along([last])[0].kept(w), cotangent)),
        read,
    )
    used = x if selection.is_everything else read.kept(x)
    sweep.add(
        node.operands[1],
        lambda: filters.kept(_filter_gradient(forward, used, w, cotangent)),
        filters,
    )


def _inputs_read(forward: Convolve, x: Node, w: Node, y: Node, selection: Selection) -> Selection:
    """Those in the window of a selected result, found by the same convolution of ones."""
    last, space = y.ndim - 1, range(1, y.ndim - 1)
    if forward.groups == 1:
        selection = selection.any_along([last])
    varied, images = selection.along([*space, last])
    if varied.is_everything and _reads_everything(forward, x, w, y):
        return images
    mask = varied.mask(y.ndim)
    mask = masks.spread(mask, masks.only(y.shape, {*space, *masks.varying(mask)}))
    groups = 1 if mask.shape[last] == 1 else forward.groups
    ones = ops.full((*w.shape[:-2], 1, mask.shape[last]), 1, FLOAT32)
    counts = _data_gradient(replace(forward, groups=groups), x, ones, ops.cast(mask, FLOAT32))
    shape = masks.only(x.shape, {*space, *masks.varying(mask)})
    *at, channel = sizes.axes(shape)
    read = ops.view(ops.cast(counts, BOOL), shape, (*at, channel // w.shape[-2]))
    return images & where(read, varied.is_everything or varied.passes_nan)


def _reads_everything(forward: Convolve, x: Node, w: Node, y: Node) -> bool:
    def leaves_no_gap(axis: int) -> bool:
        stride, dilation = forward.stride[axis], forward.dilation[axis]
        if dilation == 1:
            return sizes.nonnegative(w.shape[axis] - stride)
        return stride == 1 and sizes.nonnegative(y.shape[1 + axis] - dilation)

    return all(
        leaves_no_gap(axis) and all(map(sizes.nonnegative, widths))
        for axis, widths in enumerate(_padding_used(forward, x, w, y))
    )


def _padding_used(forward: Convolve, x: Node, w: Node, y: Node) -> list[tuple[Size, Size]]:
    """The padding, without what no window reaches at the end."""
    used = []
    for axis, (before, _) in enumerate(forward.padding):
        last = (y.shape[1 + axis] - 1) * forward.stride[axis] + _reach(forward, w, axis)
        used.append((before, last - before - (x.shape[1 + axis] - 1) * forward.spread[axis]))
    return used


def _reach(forward: Convolve, w: Node, axis: int) -> Size:
    return (w.shape[axis] - 1) * forward.dilation[axis]


def _data_gradient(forward: Convolve, x: Node, w: Node, cotangent: Node) -> Node:
    """The transposed convolution: stride and spread change places."""
    padding = [
        (_reach(forward, w, axis) - before, _reach(forward, w, axis) - after)
        for axis, (before, after) in enumerate(_padding_used(forward, x, w, cotangent))
    ]
    groups, filters = forward.groups, reversed_filter(w, forward.groups)
    return ops.convolve(
        cotangent, filters, forward.spread, padding, forward.dilation, groups, forward.stride
    )


def _filter_gradient(forward: Convolve, x: Node, w: Node, cotangent: Node) -> Node:
    """The cotangent slides over x: batch and channels change places, as do stride and dilation."""
    batch, *space, _ = x.shape
    rank, channels, groups = len(space), w.shape[-2], forward.groups
    split = ops.reshape(x, (batch, *space, groups, channels))
    swapped = ops.transpose(split, [rank + 2, *range(1, rank + 2), 0])
    gradient = ops.convolve(
        ops.reshape(swapped, (channels, *space, groups * batch)),
        ops.move_axis(cotangent, 0, rank),
        forward.dilation,
        _padding_used(forward, x, w, cotangent),
        forward.stride,
        groups,
        forward.spread,
    )
    assert isinstance(gradient.op, Convolve)
    marked = replace(gradient.op, gradient_of=forward)
    return ops.move_axis(emit(marked, gradient.operands, gradient.shape, gradient.dtype), 0, rank)


def _lower_triangle(a: Node) -> Selection:
    square = masks.only(a.shape, [a.ndim - 2, a.ndim - 1])
    return where(ops.iota(square, a.ndim - 2) >= ops.iota(square, a.ndim - 1))


def _leading_block(selection: Selection, rank: int) -> Selection:
    """The square that holds every row with a selected element."""
    rows = selection.any_along([rank - 1]).any_from(rank - 2)
    return rows & rows.moved(transposed)


def _identity_outside(block: Selection, a: Node) -> Node:
    diagonal = ops.apply("equal", ops.iota(a.shape, a.ndim - 2), ops.iota(a.shape, a.ndim - 1))
    return block.kept(a, ops.cast(diagonal, a.dtype))


def cholesky(sweep: Sweep, node: Node, cotangent: Node) -> None:
    """The gradient among symmetric matrices (Murray, 2016), as in JAX and PyTorch."""
    block, lower = _leading_block(sweep.selection(node), node.ndim), _lower_triangle(node)
    factor = _identity_outside(block, sweep.values[node])
    product = ops.matmul(transposed(factor), lower.kept(cotangent))
    half = triangular_solve(
        factor, lower.kept(product, transposed(product)) * 0.5, transpose_a=True
    )
    sweep.add(node.operands[0], block.kept(triangular_solve(factor, half, left=False)), block)


def substitute(sweep: Sweep, node: Node, cotangent: Node) -> None:
    (a, _), x = sweep.operands(node), sweep.values[node]
    unknowns = sweep.selection(node).any_from(node.ndim - 2)
    block = _leading_block(unknowns, node.ndim)
    solved = triangular_solve(_identity_outside(block, a), cotangent, transpose_a=True)
    solved, entries = unknowns.kept(solved), block & _lower_triangle(a)
    sweep.add(
        node.operands[0],
        lambda: entries.kept(-ops.matmul(solved, transposed(unknowns.kept(x)))),
        entries,
    )
    sweep.add(node.operands[1], solved, unknowns)


def fourier(sweep: Sweep, node: Node, cotangent: Node) -> None:
    assert isinstance(node.op, Fourier)
    rows = sweep.selection(node).any_along([node.ndim - 1])
    sweep.add(node.operands[0], adjoint(node.op, cotangent), rows)
