"""The part of a matrix product that one unit of work computes, and where its sums go."""

from collections.abc import Callable
from dataclasses import dataclass

from canela.fusion.stages import Stage
from canela.graph import strides
from canela.graph.staged import Product
from canela.ir import scalar
from canela.ir.loops import Body, For, If
from canela.ir.scalar import Buffer, Expr
from canela.lowering.reshaping import point_in
from canela.targets.cpu.schedule import lanes, tiling
from canela.targets.cpu.schedule.frame import Frame, Layout, Loop, locate, within
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, ceil_divide


@dataclass(frozen=True)
class Tile:
    """The part of the result that one unit computes."""

    frame: Frame
    stage: Stage
    product: Product
    rows: Loop
    columns: Loop
    height: int
    """Of the register tile."""
    sums: Buffer
    pitch: Size

    @property
    def batch(self) -> Shape:
        return tuple(self.frame.positions[: self.product.batch])

    def left(self, row: Size, depth: Shape, operand: int = 0) -> Expr:
        shape = self.stage.value.shape[self.product.batch : -1]
        count = sizes.product(shape)
        # The rows of the last register tile that lie past the end repeat the last real one.
        if any(rows % self.height != 0 for rows in self.rows.counts):
            row = sizes.minimum(row, self.rows.stop - 1)
        row = self.frame.values.position(scalar.index(row), count) if count != 1 else 0
        index = (*self.batch, *point_in(shape, (count,), (row,)), *depth)
        return self.frame.values.of(self.stage, self.stage.value.operands[operand], index)

    def right(self, index: Shape) -> Expr:
        return self.frame.values.of(self.stage, self.stage.value.operands[1], (*self.batch, *index))

    @property
    def has_rows(self) -> bool:
        return self.stage.value.ndim > self.product.batch + 1

    @property
    def cuts_columns(self) -> bool:
        return self.frame.group.shared == self.stage.value.ndim

    @property
    def whole_panels(self) -> Size:
        return (self.columns.stop - self.columns.start) // self.product.panel

    @property
    def all_panels(self) -> Size:
        return ceil_divide(self.columns.stop - self.columns.start, self.product.panel)

    @property
    def partial_panel(self) -> Size:
        """The columns past the last whole panel."""
        return self.stage.value.shape[-1] % self.product.panel

    @property
    def has_few_rows(self) -> bool:
        """With so few, a copy of the right operand costs more than it saves."""
        return sizes.nonnegative(2 * self.height - self.rows.counts[0])

    @property
    def reads_in_place(self) -> bool:
        b, wanted = self.stage.value.operands[1], self.has_few_rows or self.product.in_place
        return wanted and not self.product.packed and strides.is_contiguous(b, b.ndim - 1)

    def down_rows(self, top: Symbol, registers: Callable[[int], Body]) -> For:
        """Runs a register tile from each `top`; `registers` makes one of a given height.

        A program for any number of rows often gets one, or one for each head of a group.
        """
        body = registers(self.height)
        if not all(isinstance(count, int) for count in self.rows.counts):
            lower = {1, self.height // 2} if self.product.in_place else {1}
            for height in sorted(lower - {0, self.height}, reverse=True):
                body = (If(scalar.index(self.rows.stop - top) <= height, registers(height), body),)
        return For(top, self.rows.start, self.rows.stop, body, self.height)


def tile_of(frame: Frame, stage: Stage) -> Tile:
    node = stage.value
    product = node.op
    assert isinstance(product, Product)
    has_rows, tiled = node.ndim > product.batch + 1, frame.group.shared == node.ndim
    only = Loop.over(frame.counter("only", 1), 1)
    rows = frame.loops.get(product.batch) if has_rows else only
    if rows is None:
        start = frame.positions[product.batch]
        rows = Loop(only.counter, start, start + 1, (1,))
    columns = frame.loops[len(frame.grid) - 1] if tiled else Loop.over(only.counter, node.shape[-1])
    count = sizes.product(node.shape[product.batch : -1])
    height = tiling.product_rows(frame.machine, product, node.dtype, count)
    panels = ceil_divide(columns.counts[0], product.panel)
    # A pitch that is a multiple of 4 KB would put all rows of the register tile in one cache set.
    pitch = panels * product.panel + (
        16 if not isinstance(panels, int) or panels * product.panel % 256 == 0 else 0
    )
    sums = frame.allocate("sums", node.dtype, ceil_divide(rows.counts[0], height) * height * pitch)
    return Tile(frame, stage, product, rows, columns, height, sums, pitch)


def deliver(tile: Tile) -> Body:
    """Later stages read the sums where they are; only other kernels need a copy."""
    frame, stage, tiled = tile.frame, tile.stage, tile.cuts_columns
    steps = (*(0,) * tile.product.batch, *(tile.pitch,) * tile.has_rows, *(1,) * tiled)
    inner = (*(0,) * (stage.value.ndim - 1), 0 if tiled else 1)
    if stage.storage in frame.local:
        frame.layouts[stage.storage] = Layout(tile.sums, steps, inner)
        return ()
    loops, position = frame.space([stage])
    point, written = locate(stage, position)
    offset = sizes.dot(point, inner)
    for k, loop in frame.loops.items():
        offset += (loop.counter - loop.start) * steps[k]
    value = scalar.load(tile.sums, offset)
    vector = loops.pop()
    width = vector.fitted(lanes.lane_count(frame.machine, [value]))
    return within(loops, vector.vector(width, (frame.store(stage.storage, written, value),)))
