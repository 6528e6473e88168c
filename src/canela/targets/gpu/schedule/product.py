"""The matrix product: tiles of both operands in shared memory, and of the result in registers.

The operands are loaded through their views, so a convolution needs no copy of its windows. The
group's other stages are the epilogue.
"""

from dataclasses import dataclass

from canela.fusion.stages import Stage
from canela.graph import strides
from canela.graph.nodes import Node
from canela.graph.staged import Product
from canela.ir import scalar
from canela.ir.loops import Assign, Body, Store
from canela.ir.scalar import Buffer, load, read
from canela.ir.threads import Barrier
from canela.lowering import combining
from canela.lowering.reshaping import point_in
from canela.passes.gpu.summation import DEPTH
from canela.targets.gpu.schedule.elements import in_turn
from canela.targets.gpu.schedule.frame import Frame, Grid, bound, power_of_two, repeat
from canela.types import dtypes, sizes
from canela.types.sizes import Shape, Size, estimate

_SLICE = 16
"""The depth of a shared tile."""
_SIDE = 16
"""The most threads along each side of a block."""
_REGISTERS = 4
"""The most elements that a thread has along each side."""


@dataclass(frozen=True)
class _Side:
    """The rows, or the columns, of a block's tile."""

    extent: Size
    threads: int
    each: int

    @property
    def length(self) -> int:
        return self.threads * self.each

    @property
    def pitch(self) -> int:
        """A multiple of `each`, for wide reads, that also spreads a column over the banks."""
        return self.length + self.each

    @property
    def tiles(self) -> Size:
        return sizes.ceil_divide(self.extent, self.length)


def _sides(frame: Frame, batches: Size, rows: Size, columns: Size) -> tuple[_Side, _Side]:
    architecture = frame.architecture
    across = min(_SIDE, power_of_two(estimate(columns)))
    down = min(min(architecture.block, _SIDE**2) // across, power_of_two(estimate(rows)), 2 * _SIDE)
    each = _REGISTERS
    while each > 1 and estimate(batches * rows * columns) < architecture.enough_threads * each:
        each //= 2
    height, width = (
        _Side(extent, threads, min(each, power_of_two(-(-estimate(extent) // threads))))
        for extent, threads in ((rows, down), (columns, across))
    )
    return height, width


def kernel(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    node, (a, b) = stage.value, stage.value.operands
    assert isinstance(node.op, Product)
    outer, inner = node.shape[: node.op.batch], a.shape[a.ndim - node.op.depth :]
    middle, depth = node.shape[node.op.batch : -1], sizes.product(inner)
    height, width = _sides(frame, sizes.product(outer), sizes.product(middle), node.shape[-1])
    counts = (*outer, height.tiles, width.tiles)
    grid = Grid(sizes.product(counts), height.threads * width.threads)
    *batch, top, left = sizes.unflatten(grid.unit, counts)
    row, column = frame.counter("row", height.extent), frame.counter("column", width.extent)
    rows, k = point_in(middle, (height.extent,), (row,)), frame.counter("depth", depth)
    terms = point_in(inner, (depth,), (k,))

    # Only a float sum needs its runs, and only if there is more than one.
    several = dtypes.is_float(node.dtype) and not sizes.nonnegative(DEPTH - depth)
    runs = sizes.ceil_divide(depth, DEPTH) if several else 1
    run = frame.counter("run", runs)
    slices = sizes.ceil_divide(depth, _SLICE)
    if several:
        slices = sizes.minimum(slices - run * (DEPTH // _SLICE), DEPTH // _SLICE)
    number = frame.counter("slice", DEPTH // _SLICE if several else slices)
    start, zero = run * DEPTH + number * _SLICE, scalar.constant(0, node.dtype)

    def stage_tile(
        x: Node, index: Shape, side: _Side, at: Size, first: Size
    ) -> tuple[Buffer, Body]:
        """Past the edge of x the tile holds zeros, and both tiles do, so no NaN comes of it."""
        tile = frame.array("tile", x.dtype, _SLICE * side.pitch, shared=True)
        passes = -(-_SLICE * side.length // grid.threads)
        step, value = frame.counter("step", passes), frame.variable("element", x.dtype)
        item = frame.counter("item", _SLICE * side.length)
        down, across = item // side.length, item % side.length
        if strides.is_contiguous(x, x.ndim - 1 if x is a else x.ndim - 2):
            down, across = item % _SLICE, item // _SLICE
        fetch = (Assign(value, frame.values.of(stage, x, index)),)
        body = (
            Assign(value, zero),
            *bound((at, k), (first + across, start + down), (side.extent, depth), fetch),
            Store(tile, down * side.pitch + across, (read(value),)),
        )
        body = bound((item,), (step * grid.threads + grid.thread,), (_SLICE * side.length,), body)
        return tile, repeat(step, passes, body, unrolled=passes <= 2 * _REGISTERS)

    top, left = top * height.length, left * width.length
    a_tile, fill_a = stage_tile(a, (*batch, *rows, *terms), height, row, top)
    b_tile, fill_b = stage_tile(b, (*batch, *terms, column), width, column, left)

    i, j = frame.counter("i", height.each), frame.counter("j", width.each)
    y = grid.thread // width.threads * height.each + i
    x = grid.thread % width.threads * width.each + j
    slot, term = i * width.each + j, frame.counter("term", _SLICE)

    def each(*body: Body) -> Body:
        return repeat(i, height.each, repeat(j, width.each, sum(body, ()), True), True)

    totals = partial = frame.array("totals", node.dtype, height.each * width.each)
    if several:
        partial = frame.array("partial", node.dtype, height.each * width.each)
    factors = load(a_tile, term * height.pitch + y), load(b_tile, term * width.pitch + x)
    multiply = Store(partial, slot, (combining.accumulate(*factors, load(partial, slot)),))
    body = (*fill_a, *fill_b, Barrier(), *repeat(term, _SLICE, each((multiply,)), True), Barrier())
    body = repeat(number, slices, body)
    if several:
        gather = Store(totals, slot, (load(totals, slot) + load(partial, slot),))
        body = repeat(run, runs, each((Store(partial, slot, (zero,)),)) + body + each((gather,)))

    point = (*batch, *rows, column)
    position = tuple(point[axis] for axis in stage.order)
    result = load(totals, slot) + 0 if dtypes.is_float(node.dtype) else load(totals, slot)
    epilogue = in_turn(frame, frame.group.stages, position, {stage: result})
    finish = bound((row, column), (top + y, left + x), (height.extent, width.extent), epilogue)
    return grid, each((Store(totals, slot, (zero,)),)) + body + each(finish)
