"""Chooses how each matrix product is computed."""

from canela.graph import nodes as op
from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node
from canela.graph.staged import Keep, Product, Unrolled
from canela.targets.cpu.passes import packing
from canela.targets.cpu.passes.reductions import Reducer
from canela.types import sizes
from canela.types.sizes import Shape, axes, estimate

_MANY_ROWS = 256
"""Up to so many rows, each tile of the result packs for itself what it needs."""
_MANY_BATCHED_ROWS = 24


def contract(reducer: Reducer, a: Node, b: Node) -> Node:
    batch = a.ndim - 2
    while batch and strides.is_invariant(b, batch - 1):
        batch -= 1
    shape = (*b.shape[:batch], *b.shape[-2:])
    own = axes(shape)
    shared = ops.view(b, shape, (*own[:batch], *(0,) * (b.ndim - 2 - batch), *own[batch:]))
    return product(reducer, a, shared, batch, 1)


def product(reducer: Reducer, a: Node, b: Node, batch: int, depth: int) -> Node:
    """`Product`, for operands with any sizes."""
    shape = (*a.shape[: a.ndim - depth], b.shape[-1])
    if 0 in a.shape:
        return ops.full(shape, 0, a.dtype)
    outer, rows, inner = (
        strides.squeezed(part)
        for part in (a.shape[:batch], a.shape[batch : a.ndim - depth], a.shape[a.ndim - depth :])
    )
    a = ops.reshape(a, outer + rows + inner)
    b = ops.reshape(b, (*outer, *inner, shape[-1]))
    return ops.reshape(_multiply(reducer, a, b, outer, rows, inner), shape)


def _multiply(reducer: Reducer, a: Node, b: Node, outer: Shape, rows: Shape, inner: Shape) -> Node:
    columns, owned = b.shape[-1], packing.constant_value(b)
    shape = (*outer, *rows, columns)
    by_element = not inner or columns == 1 or (not rows and owned is None)
    tiny = len(inner) == 1 and isinstance(inner[0], int) and reducer.steady
    tiny = tiny and estimate(inner[0]) <= (8 if estimate(columns) <= 8 else 3)
    if by_element or tiny:
        whole = (*outer, *rows, *inner, columns)
        left = ops.broadcast_to(ops.expand_dims(a, [a.ndim]), whole)
        right = ops.broadcast_to(ops.expand_dims(b, range(len(outer), len(outer + rows))), whole)
        if not by_element:
            return emit(Unrolled("dot", len(whole) - 2), [left, right], shape, a.dtype)
        return _multiply_and_sum(reducer, left, right, len(inner))
    panel = packing.panel_width(reducer.machine, a.dtype, columns)
    enough = _MANY_BATCHED_ROWS if outer else _MANY_ROWS
    packed = owned is not None or (reducer.steady and estimate(sizes.product(rows)) >= enough)
    if owned is not None:
        b = ops.constant(packing.pack_constant(owned, len(outer), panel))
    elif packed:
        b = packing.pack(b, len(outer), panel)
    if _is_transposed(a) and len(inner) == 1 and estimate(columns) > 4 * panel:
        a = emit(Keep("a matrix product reads it by rows"), [a], a.shape, a.dtype)
    return emit(Product(len(outer), len(inner), panel, packed), [a, b], shape, a.dtype)


def _is_transposed(a: Node) -> bool:
    source = a.operands[0] if isinstance(a.op, op.View) else a
    index = a.op.index if isinstance(a.op, op.View) else axes(a.shape)
    last = axes(a.shape)[-1]
    assert isinstance(last, sizes.Symbol)
    return sizes.coefficient(strides.offset(source, index), last) not in (0, 1)


def _multiply_and_sum(reducer: Reducer, left: Node, right: Node, depth: int) -> Node:
    """A product with a vector is bound by memory, so it walks the matrix as that lies."""
    swept = list(range(left.ndim - 1 - depth, left.ndim - 1))
    kept = [axis for axis in range(left.ndim) if axis not in swept]
    moving = [axis for axis in kept if left.shape[axis] != 1]
    order = kept + swept
    if moving and swept and not all(strides.is_contiguous(x, swept[-1]) for x in (left, right)):
        split = kept.index(moving[-1])
        order = kept[:split] + swept + kept[split:]
    terms = ops.transpose(left, order) * ops.transpose(right, order)
    return reducer.reduce("add", terms, tuple(map(order.index, swept)))
