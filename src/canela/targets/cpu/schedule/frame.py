"""What the loop nests of one kernel share: the tile, the buffers and the scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.hardware.machine import Machine
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, Store, Vector
from canela.ir.scalar import Buffer, Expr, Variable
from canela.lowering.reshaping import choose_loops, counters, point_in
from canela.lowering.values import Values
from canela.targets.cpu.schedule import tiling
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size, Symbol, axes

_SHORT = 4


@dataclass(frozen=True)
class Loop:
    counter: Symbol
    start: Size
    stop: Size
    counts: tuple[Size, ...]
    """The usual number of passes, and then any other that occurs."""

    @staticmethod
    def over(counter: Size, extent: Size) -> Loop:
        assert isinstance(counter, Symbol)
        return Loop(counter, 0, extent, (extent,))

    def serial(self, body: Body, step: int = 1) -> Body:
        return (For(self.counter, self.start, self.stop, body, step),)

    def vector(self, lanes: int, body: Body) -> Body:
        if lanes == 1:
            return self.serial(body)
        left = {count % lanes for count in self.counts} - {0}
        known = left.pop() if len(left) == 1 else None if left else 0
        remainder = known if isinstance(known, int) else None
        return (Vector(self.counter, self.start, self.stop, lanes, body, remainder),)

    def fitted(self, lanes: int) -> int:
        """No more lanes than the loop can fill, to the next power of two."""
        count = self.counts[0]
        return min(lanes, 1 << max(count - 1, 0).bit_length()) if isinstance(count, int) else lanes


def within(loops: Sequence[Loop], body: Body) -> Body:
    for loop in reversed(loops):
        body = loop.serial(body)
    return body


def given(symbol: Size, value: Size, body: Body) -> Body:
    """The body, in which a counter has one value."""
    return (For(symbol, value, value + 1, body),) if isinstance(symbol, Symbol) else body


def piece(counter: Symbol, extent: Size, number: Size, length: Size) -> Loop:
    """The loop over one of the runs of `length` that an axis is cut into."""
    start = number * length
    last = extent % length if isinstance(extent, int) and isinstance(length, int) else extent
    if last == 0:
        return Loop(counter, start, start + length, (length,))
    return Loop(counter, start, sizes.minimum(start + length, extent), (length, last))


@dataclass(frozen=True)
class Layout:
    """Storage that lives in scratch memory, one tile at a time."""

    buffer: Buffer
    tile_strides: Shape
    strides: Shape
    """For each axis of the storage; 0 for the shared ones."""


def _row_axes(group: Group, storage: Storage) -> list[int] | None:
    """The storage's axis for each shared one, if every access stays in its own row."""
    indices = [stage.written for stage in group.stages if stage.storage is storage]
    indices += [index for stage in group.stages for read, index in stage.reads if read is storage]
    found = []
    for axis in axes(group.stages[0].domain[: group.shared]):
        matches = [k for k in range(len(storage.shape)) if all(i[k] == axis for i in indices)]
        if not matches:
            return None
        found.append(matches[0])
    return found


class Frame:
    is_bound_by_cache = False
    """Whether its loops pass many times over what is near, so that every access counts."""

    def __init__(
        self,
        group: Group,
        machine: Machine,
        grid: tuple[tiling.Axis, ...] | None = None,
        prefix: str = "",
    ) -> None:
        self.group, self.machine = group, machine
        self.shape = group.stages[0].domain[: group.shared]
        written = dict.fromkeys(stage.storage for stage in group.stages)
        rows = {s: _row_axes(group, s) for s in written if s in group.private}
        self.local = {storage: found for storage, found in rows.items() if found is not None}
        """What never leaves the tile, with its axes that are shared."""
        self.grid = grid or tiling.tile(group, set(self.local), machine)
        self.buffers: dict[Storage, Buffer] = {}
        self.layouts: dict[Storage, Layout] = {}
        self.scratch: list[tuple[Buffer, Size]] = []
        self.scratch_bytes: Size = 0
        self.forwarded: dict[tuple[Storage, Shape], Expr] = {}
        """What the nest under construction has computed, and so need not load."""
        self.values = Values(self.load)
        self._serial = 0

        self.extents = tuple(axis.extent for axis in self.grid)
        self.counts = tuple(
            1 if axis.tile == axis.extent else sizes.ceil_divide(axis.extent, axis.tile)
            for axis in self.grid
        )
        self.numbers = counters(f"{prefix}tile", self.counts)
        self.positions = list(counters(f"{prefix}row", self.extents))
        self.loops: dict[int, Loop] = {}
        """For each axis of the grid along which a tile has more than one element."""
        for k, (axis, number) in enumerate(zip(self.grid, self.numbers, strict=True)):
            counter = self.positions[k]
            if axis.tile == 1:
                self.positions[k] = number
            elif axis.tile == axis.extent:
                self.loops[k] = Loop.over(counter, axis.extent)
            else:
                assert isinstance(counter, Symbol)
                self.loops[k] = piece(counter, axis.extent, number, axis.tile)

    def name(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}{self._serial}"

    def variable(self, stem: str, dtype: DType, lanes: int = 1) -> Variable:
        return Variable(self.name(stem), dtype, lanes)

    def counter(self, stem: str, extent: Size) -> Symbol:
        return sizes.symbol(self.name(stem), 0, extent - 1)

    def strips(self, loop: Loop, length: int) -> tuple[Callable[[Body], Body], Loop]:
        """Cuts a loop: what repeats a body for each strip, and the loop over one strip."""
        if sizes.nonnegative(length - loop.counts[0]):
            return lambda body: body, loop
        start = sizes.symbol(self.name("block"))
        rests = {count % length if isinstance(count, int) else count for count in loop.counts} - {0}
        stop = sizes.minimum(start + length, loop.stop) if rests else start + length
        strip = Loop(loop.counter, start, stop, (length, *sorted(rests, key=str)))
        return lambda body: (For(start, loop.start, loop.stop, body, length),), strip

    def allocate(self, stem: str, dtype: DType, count: Size) -> Buffer:
        buffer = Buffer(self.name(stem), dtype)
        self.scratch.append((buffer, self.scratch_bytes))
        # The odd line keeps buffers whose size is a power of two out of each other's cache sets.
        self.scratch_bytes += (sizes.ceil_divide(count * dtype.itemsize, 64) + 1) * 64
        return buffer

    def space(self, stages: Sequence[Stage]) -> tuple[list[Loop], Shape]:
        """Loops over what this tile holds of the first stage's domain, and the index in that."""
        domain, shared = stages[0].domain, self.group.shared
        offsets: list[Size] = []
        for stage in stages:
            offsets += tiling.offsets_of(stage, set(self.local))
            accesses = [(stage.storage, stage.written), *stage.reads]
            offsets += [sizes.dot(i, s.strides) for s, i in accesses if s in self.local]
        inner = choose_loops(axes(domain)[shared:], domain[shared:], offsets)
        positions = counters("column", inner)
        index = point_in(self.shape, self.extents, tuple(self.positions))
        loops = [*self.loops.values(), *map(Loop.over, positions, inner)]
        return loops, index + point_in(domain[shared:], inner, positions)

    def _layout(self, storage: Storage) -> Layout:
        if storage not in self.layouts:
            tiles = tuple(axis.tile for axis in self.grid)
            rest = tuple(1 if k in self.local[storage] else n for k, n in enumerate(storage.shape))
            rows, row = sizes.product(tiles), sizes.product(rest)
            # Short rows are computed with the lanes across them, so they are stored that way.
            across = storage.shape[max(self.local[storage], default=0) + 1 :]
            short = sizes.product(across) == 1 or (isinstance(row, int) and row <= _SHORT)
            scales = (1, rows) if short else (row, 1)
            self.layouts[storage] = Layout(
                self.allocate("local", storage.dtype, rows * row),
                tuple(stride * scales[0] for stride in sizes.contiguous_strides(tiles)),
                tuple(
                    0 if k in self.local[storage] else stride * scales[1]
                    for k, stride in enumerate(sizes.contiguous_strides(rest))
                ),
            )
        return self.layouts[storage]

    def address(self, storage: Storage, index: Shape) -> tuple[Buffer, Size]:
        if storage in self.local:
            layout = self._layout(storage)
            offset = sizes.dot(index, layout.strides)
            row = tuple(index[axis] for axis in self.local[storage])
            positions = point_in(self.extents, self.shape, row)
            for k, loop in self.loops.items():
                offset += (positions[k] - loop.start) * layout.tile_strides[k]
            return layout.buffer, offset
        if storage not in self.buffers:
            self.buffers[storage] = Buffer(self.name("array"), storage.dtype)
        return self.buffers[storage], sizes.dot(index, storage.strides)

    def load(self, storage: Storage, index: Shape) -> Expr:
        if (known := self.forwarded.get((storage, index))) is not None:
            return known
        return scalar.load(*self.address(storage, index))

    def store(self, storage: Storage, index: Shape, value: Expr) -> Store:
        return Store(*self.address(storage, index), (value,))

    def foreseen(self, stages: Sequence[Stage], position: Shape, lane: Symbol, width: int) -> Body:
        """Prefetches on behalf of other nests, for a vector of these stages."""
        return ()

    def together(self, statements: Sequence[Store | Assign], width: int) -> Body:
        """Statements whose values were all meant to be computed before anything is stored."""
        stores = [s for s in statements if isinstance(s, Store)]
        stored = {store.buffer for store in stores}
        first: list[Assign] = []

        def held(value: Expr) -> Expr:
            if stored.isdisjoint(value.uses) or len(statements) == 1:
                return value
            first.append(Assign(self.variable("held", value.dtype, width), value))
            return scalar.read(first[-1].variable)

        stores = [
            replace(s, values=tuple(map(held, s.values)), masks=tuple(map(held, s.masks)))
            for s in stores
        ]
        return (*first, *(s for s in statements if isinstance(s, Assign)), *stores)


def locate(stage: Stage, position: Shape) -> tuple[Shape, Shape]:
    """The index of the stage's value, and that in its storage, at a position of its domain."""
    return (
        sizes.index_at(stage.point, stage.domain, position),
        sizes.index_at(stage.written, stage.domain, position),
    )
