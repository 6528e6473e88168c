"""Cuts the columns of a product's right operand into panels, each of which is contiguous."""

import mmap

import numpy as np

from canela.graph import nodes as op
from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node
from canela.graph.staged import Assemble
from canela.targets.cpu.machine import Machine
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.types.sizes import Size, axes, estimate


def panel_width(machine: Machine, dtype: DType, columns: Size) -> int:
    """The columns of the register tile: as many vectors as leave room for about six rows."""
    lanes = machine.vector_bytes // max(dtype.itemsize, 4)
    most = 2 if machine.registers == 16 else 3 if machine.vector_bytes == 64 else 4
    if not isinstance(columns, int):
        return most * lanes
    widths = [count * lanes for count in range(most + (most == 3), 0, -1)]
    return min(widths, key=lambda width: -(-columns // width) * (width + lanes // 2))


def constant_value(b: Node) -> Array | None:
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


def pack_constant(b: Array, batch: int, panel: int) -> Array:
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
    _release_pages(b)
    return packed


def _release_pages(array: Array) -> None:
    """Weights that are mapped from a file need not stay resident beside their packed copy."""
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        owner.obj.madvise(mmap.MADV_DONTNEED)


def pack(b: Node, batch: int, panel: int) -> Node:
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
