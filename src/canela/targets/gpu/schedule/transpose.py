"""Pointwise kernels that read across rows: such reads pass through a tile of shared memory."""

from canela.fusion.stages import Storage
from canela.ir import scalar
from canela.ir.loops import Body, Store
from canela.ir.scalar import Buffer, Expr
from canela.ir.threads import Barrier
from canela.lowering.reshaping import counters, point_in
from canela.targets.gpu.schedule.elements import in_turn
from canela.targets.gpu.schedule.frame import Frame, Grid, bound, repeat
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, estimate

_LEAST_SIDE = 8
_MOST_TILES = 3


def _stride(offset: Size, counter: Size) -> Size | None:
    return sizes.coefficient(offset, counter) if isinstance(counter, Symbol) else 0


def _is_turned(offset: Size, along: Size, across: Size) -> bool:
    step = _stride(offset, along)
    return _stride(offset, across) == 1 and step is not None and abs(estimate(step)) >= _LEAST_SIDE


def turned_axes(frame: Frame, loops: Shape) -> tuple[int, int] | None:
    """The axis along which the result is contiguous, and another along which an operand is."""
    stages, at = frame.group.stages, counters("turn", loops)
    domain = stages[0].domain

    def offset(storage: Storage, index: Shape) -> Size:
        point = sizes.index_at(index, domain, point_in(domain, loops, at))
        return sizes.dot(point, storage.strides)

    long = [k for k, size in enumerate(loops) if estimate(size) >= _LEAST_SIDE]
    if len(long) < 2:
        return None
    written = offset(stages[-1].storage, stages[-1].written)
    reads = [offset(s, i) for stage in stages for s, i in stage.reads if s not in frame.written]
    pairs = ((j, k) for j in long if _stride(written, at[j]) == 1 for k in long)
    return next(((j, k) for j, k in pairs if any(_is_turned(r, at[j], at[k]) for r in reads)), None)


def kernel(frame: Frame, loops: Shape, along: int, across: int) -> tuple[Grid, Body]:
    stages, side = frame.group.stages, frame.architecture.warp
    counts = tuple(
        sizes.ceil_divide(size, side) if k in (along, across) else size
        for k, size in enumerate(loops)
    )
    grid = Grid(sizes.product(counts), min(frame.architecture.block, 8 * side))
    tile, at = sizes.unflatten(grid.unit, counts), frame.counters("at", loops)
    passes = side * side // grid.threads
    step = frame.counter("step", passes)
    fast, slow = grid.thread % side, step * (grid.threads // side) + grid.thread // side
    tiles: dict[tuple[Storage, Shape], Buffer] = {}

    def load(storage: Storage, index: Shape) -> Expr:
        offset = sizes.dot(index, storage.strides)
        fixed = storage not in frame.written and not scalar.definitions(offset)
        if (storage, index) not in tiles:
            if not (
                fixed and len(tiles) < _MOST_TILES and _is_turned(offset, at[along], at[across])
            ):
                return frame.fetch(storage, index)
            # The odd pitch puts each element of a column in a bank of its own.
            tiles[storage, index] = frame.array("tile", storage.dtype, side * (side + 1), True)
        return scalar.load(tiles[storage, index], fast * (side + 1) + slow)

    def sweep(within: dict[int, Size], body: Body) -> Body:
        values = tuple(n * side + within[k] if k in within else n for k, n in enumerate(tile))
        return repeat(step, passes, bound(at, values, loops, body), unrolled=True)

    with frame.loading(load):
        compute = in_turn(frame, stages, point_in(stages[0].domain, loops, at), {})
    fill = tuple(
        Store(buffer, slow * (side + 1) + fast, (frame.fetch(*access),))
        for access, buffer in tiles.items()
    )
    return grid, (
        *sweep({along: slow, across: fast}, fill),
        Barrier(),
        *sweep({along: fast, across: slow}, compute),
        Barrier(),
    )
