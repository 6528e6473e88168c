"""Chooses how each matrix product is computed, and packs its right operand."""

import numpy as np

from canela.graph import nodes as op
from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node
from canela.graph.staged import Assemble, Keep, Product, Unrolled
from canela.targets.cpu.machine import Machine
from canela.targets.cpu.passes.reductions import Reducer
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.types.sizes import Shape, Size, axes, estimate

_MANY_ROWS = 256
"""Up to so many rows, each tile of the result packs for itself what it needs."""
_MANY_BATCHED_ROWS = 24


def panel_width(machine: Machine, dtype: DType, columns: Size) -> int:
    """The columns of the register tile: as many vectors as leave room for about six rows."""
    lanes = machine.vector_bytes // max(dtype.itemsize, 4)
    most = 2 if machine.registers == 16 else 3 if machine.vector_bytes == 64 else 4
    if not isinstance(columns, int):
        return most * lanes
    widths = [count * lanes for count in range(most + (most == 3), 0, -1)]
    return min(widths, key=lambda width: -(-columns // width) * (width + lanes // 2))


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
    while len(inner) > 1 and strides.mergeable(a, a.ndim - 2):
        inner = (*inner[:-2], inner[-2] * inner[-1])
        a, b = ops.reshape(a, outer + rows + inner), ops.reshape(b, (*outer, *inner, shape[-1]))
    return ops.reshape(_multiply(reducer, a, b, outer, rows, inner), shape)


def _multiply(reducer: Reducer, a: Node, b: Node, outer: Shape, rows: Shape, inner: Shape) -> Node:
    columns, owned = b.shape[-1], _constant(b)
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
    panel = panel_width(reducer.machine, a.dtype, columns)
    enough = _MANY_BATCHED_ROWS if outer else _MANY_ROWS
    packed = owned is not None or (reducer.steady and estimate(sizes.product(rows)) >= enough)
    if owned is not None:
        b = ops.constant(_pack_constant(owned, len(outer), panel))
    elif packed:
        b = _pack(b, len(outer), panel)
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


def _constant(b: Node) -> Array | None:
    """The value of a constant, or of a strided view of one that repeats nothing."""
    source = b.operands[0] if isinstance(b.op, op.View) else b
    if not isinstance(source.op, op.Constant) or not isinstance(b.size, int):
        return None
    ((_, index),) = strides.leaves(b)
    start = sizes.substitute(
        strides.offset(source, index), dict.fromkeys(sizes.symbols_of(*axes(b.shape)), 0)
    )
    (steps,) = strides.steps(b)
    numbers = [step * b.dtype.itemsize for step in steps if isinstance(step, int)]
    if not isinstance(start, int) or len(numbers) < b.ndim or b.size > source.op.value.size:
        return None
    flat = source.op.value.reshape(-1)[start:]
    return np.lib.stride_tricks.as_strided(
        flat, tuple(map(estimate, b.shape)), numbers, writeable=False
    )


def _pack_constant(b: Array, batch: int, panel: int) -> Array:
    count = -(-b.shape[-1] // panel)
    shape = (*b.shape[:batch], count, *b.shape[batch:-1], panel)
    size = int(np.prod(shape)) * b.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    packed = memory[start : start + size].view(b.dtype).reshape(shape)
    for k, part in enumerate(np.moveaxis(packed, batch, 0)):
        width = min(panel, b.shape[-1] - k * panel)
        part[..., :width] = b[..., k * panel : k * panel + width]
        part[..., width:] = 0
    return packed


def _pack(b: Node, batch: int, panel: int) -> Node:
    """The last panel is filled out with copies of the last column."""
    columns = b.shape[-1]
    whole, count = columns // panel, sizes.ceil_divide(columns, panel)
    # The copy reads in the order in which b lies.
    place = b.ndim - 1 if strides.is_contiguous(b, b.ndim - 1) else batch
    values, indices = [], []
    for first, panels in ((0, whole), (whole, count - whole)):
        shape = (*b.shape[:place], panels, *b.shape[place:-1], panel)
        *others, lane = axes(shape)
        number = first + others.pop(place)
        column = number * panel + lane
        if first != 0 or whole == 0:
            column = sizes.minimum(column, columns - 1)
        if panels != 0:
            values.append(ops.view(b, shape, (*others, column)))
            indices.append((*others[:batch], number, *others[batch:], lane))
    shape = (*b.shape[:batch], count, *b.shape[batch:-1], panel)
    return emit(Assemble(tuple(indices)), values, shape, b.dtype)
