"""Chooses how each matrix product is computed."""

from canela.graph import nodes as op
from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node
from canela.graph.staged import Keep, Product, Unrolled
from canela.passes.cpu import packing, summation
from canela.passes.cpu.reductions import Reducer
from canela.types import sizes
from canela.types.sizes import Shape, Size, axes, estimate

_MANY_ROWS = 256
"""Up to so many rows, each tile of the result packs for itself what it needs."""
_MANY_BATCHED_ROWS = 24
_SHALLOW = 4096
_CACHED_ELEMENTS = 1 << 18
_FEW_RESULTS = 256, 1024
"""For one row, and for more."""


def contract(reducer: Reducer, a: Node, b: Node) -> Node:
    batch = a.ndim - 2
    while batch and strides.is_invariant(b, batch - 1):
        batch -= 1
    shape = (*b.shape[:batch], *b.shape[-2:])
    own = axes(shape)
    shared = ops.view(b, shape, (*own[:batch], *(0,) * (b.ndim - 2 - batch), *own[batch:]))
    return product(reducer, a, shared, batch, 1)


def product(
    reducer: Reducer, a: Node, b: Node, batch: int, depth: int, is_run: bool = False
) -> Node:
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
    return ops.reshape(_multiply(reducer, a, b, outer, rows, inner, is_run), shape)


def _multiply(
    reducer: Reducer, a: Node, b: Node, outer: Shape, rows: Shape, inner: Shape, is_run: bool
) -> Node:
    columns, owned = b.shape[-1], packing.constant_value(b)
    shape = (*outer, *rows, columns)
    tiles = rows or is_run or owned is not None or (reducer.steady and _has_long_rows(b))
    by_element = not inner or columns == 1 or not tiles
    tiny = len(inner) == 1 and isinstance(inner[0], int) and reducer.steady
    tiny = tiny and estimate(inner[0]) <= (8 if estimate(columns) <= 8 else 3)
    if by_element or tiny:
        whole = (*outer, *rows, *inner, columns)
        left = ops.broadcast_to(ops.expand_dims(a, [a.ndim]), whole)
        right = ops.broadcast_to(ops.expand_dims(b, range(len(outer), len(outer + rows))), whole)
        if not by_element:
            return emit(Unrolled("dot", len(whole) - 2), [left, right], shape, a.dtype)
        return _multiply_and_sum(reducer, left, right, len(inner))
    if (
        reducer.steady
        and owned is None
        and not (outer or is_run)
        and (_is_tall(inner, (*rows, columns)) or (not rows and _is_large(inner, columns)))
    ):
        return _by_runs(reducer, a, b)
    panel = packing.panel_width(reducer.machine, a.dtype, columns, sizes.product(rows))
    enough = _MANY_BATCHED_ROWS if outer else _MANY_ROWS
    packed = owned is not None or (reducer.steady and estimate(sizes.product(rows)) >= enough)
    if owned is not None:
        b = ops.constant(packing.pack_constant(owned, len(outer), panel))
    elif packed:
        b = packing.pack(b, len(outer), panel)
    if _is_transposed(a) and len(inner) == 1 and estimate(columns) > 4 * panel:
        a = emit(Keep("a matrix product reads it by rows"), [a], a.shape, a.dtype)
    return emit(Product(len(outer), len(inner), panel, packed), [a, b], shape, a.dtype)


def _is_tall(inner: Shape, result: Shape) -> bool:
    """Whether the result is too small to share among threads, and the depth may be great."""
    small = sizes.nonnegative(_FEW_RESULTS[len(result) > 1] - sizes.product(result))
    return small and len(inner) == 1 and not sizes.nonnegative(_SHALLOW - inner[0])


def _is_large(inner: Shape, columns: Size) -> bool:
    """Whether a matrix comes from far caches, so that each thread should read long rows of it."""
    deep = len(inner) == 1 and sizes.nonnegative(inner[0] - 2 * summation.DEPTH)
    return deep and estimate(inner[0] * columns) >= _CACHED_ELEMENTS


def _by_runs(reducer: Reducer, a: Node, b: Node) -> Node:
    """A product for each run of terms, and then their sum in order: the bits of one product."""
    (*rows, depth), columns = a.shape, b.shape[-1]
    whole, rest = depth // summation.DEPTH, depth % summation.DEPTH
    parts = []
    for first, count, length in ((0, whole, summation.DEPTH), (depth - rest, 1, rest)):
        run, *row, term = axes((count, *rows, length))
        left = ops.view(a, (count, *rows, length), (*row, first + run * length + term))
        run, term, column = axes((count, length, columns))
        right = ops.view(b, (count, length, columns), (first + run * length + term, column))
        parts.append(product(reducer, left, right, 1, 1, is_run=True))
    totals = ops.scan("add", ops.concatenate(parts, 0), 0)
    return ops.view(totals, (*rows, columns), (whole, *axes((*rows, columns))))


def _has_long_rows(b: Node) -> bool:
    """Whether b is in memory, so that a register tile can read it where it lies."""
    source = b.operands[0] if isinstance(b.op, op.View) else b
    is_stored = isinstance(source.op, op.Input | op.Result | op.Update | op.Scatter | op.Place)
    return is_stored and b.ndim == 2 and strides.is_contiguous(b, 1)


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
