"""Chooses how each matrix product is computed: in tiles, as a reduction, or spelled out."""

from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node
from canela.graph.staged import Product, Unrolled
from canela.passes.gpu.reductions import Reducer
from canela.types.sizes import axes

_SHALLOW = 4


def contract(reducer: Reducer, a: Node, b: Node) -> Node:
    """Batch axes along which b does not change become more rows of a."""
    batch = a.ndim - 2
    while batch and strides.is_invariant(b, batch - 1):
        batch -= 1
    shape = (*b.shape[:batch], *b.shape[-2:])
    *outer, depth, column = axes(shape)
    b = ops.view(b, shape, (*outer, *(0,) * (b.ndim - 2 - batch), depth, column))
    return product(reducer, a, b, batch, 1)


def product(reducer: Reducer, a: Node, b: Node, batch: int, depth: int) -> Node:
    """`Product`, for operands with any sizes."""
    split, columns = a.ndim - depth, b.shape[-1]
    shape = (*a.shape[:split], columns)
    if 0 in a.shape:
        return ops.full(shape, 0, a.dtype)
    outer, rows, inner = map(
        strides.squeezed, (a.shape[:batch], a.shape[batch:split], a.shape[split:])
    )
    a, b = ops.reshape(a, outer + rows + inner), ops.reshape(b, (*outer, *inner, columns))
    kept, split = (*outer, *rows, columns), len(outer + rows)
    with_vector = not inner or not rows or columns == 1
    shallow = reducer.steady and inner in [(size,) for size in range(_SHALLOW + 1)]
    if not (with_vector or shallow):
        tiled = Product(len(outer), len(inner), panel=1, packed=False)
        return ops.reshape(emit(tiled, [a, b], kept, a.dtype), shape)
    whole = (*outer, *rows, *inner, columns)
    left = ops.broadcast_to(ops.expand_dims(a, [a.ndim]), whole)
    right = ops.broadcast_to(ops.expand_dims(b, range(len(outer), split)), whole)
    if with_vector:
        total = reducer.reduce("add", left * right, tuple(range(split, split + len(inner))))
    else:
        total = emit(Unrolled("dot", split), [left, right], kept, a.dtype)
    return ops.reshape(total, shape)
