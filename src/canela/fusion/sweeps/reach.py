"""How far from the element that it writes a strand reads what the sweep writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_

from canela.fusion.bends import interior
from canela.fusion.stages import Storage
from canela.fusion.sweeps.geometry import HERE, Span
from canela.fusion.sweeps.strands import Strand
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, estimate

_FARTHEST = 32
"""In blocks or columns."""
_FEW_POINTS = 16
_MOST_SCALE = 32
_BLOCKS_IN_CACHE = 512
"""A block has about the cache's bytes over this in elements, to be worth a step's bookkeeping."""


@dataclass(frozen=True)
class Reach:
    """The strands' reads along one axis."""

    scales: dict[Storage, int]
    """For each storage that is written, its positions in a block."""
    blocks: Size
    spans: list[dict[Storage, Span]]
    """For each strand, the blocks that it reads of those storages, counted from its own."""
    is_cyclic: bool

    @property
    def is_flat(self) -> bool:
        return all(span == HERE for spans in self.spans for span in spans.values())

    def links(self, strands: Sequence[Strand], earlier: int, later: int) -> Iterator[Span]:
        """The blocks of one strand that must be done before a block of a later one."""
        for storage in strands[earlier].written:
            if storage in self.spans[later]:
                yield self.spans[later][storage]
        for storage in strands[later].written:
            if storage in self.spans[earlier]:
                yield -self.spans[earlier][storage]
            if storage in strands[earlier].written:
                yield HERE


@dataclass(frozen=True)
class Layout:
    batch: Shape
    rows: Reach
    columns: Reach | None
    """None if rows cannot be cut."""

    @property
    def axis(self) -> int:
        return len(self.batch)

    @property
    def is_stencil(self) -> bool:
        return not self.rows.is_flat or (self.columns is not None and not self.columns.is_flat)


def bytes_within(storage: Storage, axis: int) -> int:
    """Those at one position of the axis."""
    return estimate(sizes.product(storage.shape[axis + 1 :])) * storage.dtype.itemsize


def _pieces(gap: Size, written: Size) -> Iterator[Size]:
    """The gap over parts of its counter's range that cover it, in none of which an index bends."""
    counters = sizes.sweeping(written)
    if len(counters) != 1 or sizes.coefficient(gap, counter := counters.pop()) is not None:
        yield gap
        return
    assert counter.high is not None
    points: list[Size]
    if (inner := interior([gap], counter)) is not None:
        assert isinstance(inner.low, int)
        points = [inner, *(p for k in range(inner.low) for p in (k, counter.high - k))]
    elif isinstance(counter.high, int) and counter.high < _FEW_POINTS:
        points = [*range(counter.high + 1)]
    else:
        points = [counter]
    yield from (sizes.substitute(gap, {counter: point}) for point in points)


def _bounds(size: Size) -> Span | None:
    """The size algebra bounds `x - d * (x // d)` loosely, so remainders get symbols first."""
    for atom in sizes.atoms_of(size):
        if isinstance(atom, sizes.Operation) and atom.kind == "//" and isinstance(atom.right, int):
            assert not isinstance(size, int)
            factor = dict(size.terms).get((atom,), 1)
            if factor % atom.right == 0:
                rest: Symbol = sizes.symbol(f"rest{len(size.text)}", 0, atom.right - 1)
                return _bounds(size - factor * atom + factor // atom.right * (atom.left - rest))
    high, low = sizes.greatest(size), sizes.greatest(-size)
    return None if high is None or low is None else Span(-low, high)


@lru_cache(1 << 12)
def _distances(read: Size, written: Size, source: int, own: int) -> tuple[Span, ...] | None:
    """In blocks, which have `source` positions where it reads, and `own` where it writes."""
    found = []
    for piece in _pieces(own * read - source * written, written):
        if (gap := _bounds(piece)) is None:
            return None
        unit, within_block = own * source, source * (own - 1)
        found.append(Span(gap.low // unit, (gap.high + within_block) // unit))
    return (HERE,) if read == written and source == own else tuple(found)


def _is_near(span: Span) -> bool:
    return max(-span.low, span.high) <= _FARTHEST


def _reach(strands: Sequence[Strand], axis: int, scales: dict[Storage, int]) -> Reach | None:
    counts = {sizes.ceil_divide(storage.shape[axis], n) for storage, n in scales.items()}
    blocks = reduce(sizes.maximum, sorted(counts, key=str))
    closes = isinstance(blocks, int) and all(s.shape[axis] == n * blocks for s, n in scales.items())
    spans: list[dict[Storage, Span]] = []
    is_cyclic = False
    for strand in strands:
        if len(own := {scales[storage] for storage in strand.written}) > 1:
            return None
        found: dict[Storage, list[Span]] = {}
        for storage, index in (read for read in strand.reads if read[0] in scales):
            distances = _distances(index[axis], strand.first.written[axis], scales[storage], *own)
            if distances is None:
                return None
            for span in distances:
                turns = 0
                if closes and isinstance(blocks, int):
                    turns = round((span.low + span.high) / (2 * blocks)) * blocks
                is_cyclic |= turns != 0
                found.setdefault(storage, []).append(span + Span(-turns, -turns))
        spans.append({storage: reduce(or_, each) for storage, each in found.items()})
        if not all(map(_is_near, spans[-1].values())):
            return None
    return Reach(scales, blocks, spans, is_cyclic)


def _rows(
    strands: Sequence[Strand], written: Sequence[Storage], axis: int, least: int
) -> Reach | None:
    """The scales are a guess from the sizes. If it is wrong, some read proves to be far."""
    fewest = max(min(estimate(storage.shape[axis]) for storage in written), 1)
    scales = {storage: max(round(estimate(storage.shape[axis]) / fewest), 1) for storage in written}
    if max(scales.values()) > _MOST_SCALE:
        return None
    block = max(n * bytes_within(s, axis) // s.dtype.itemsize for s, n in scales.items())
    grain = 1 << (least // max(2 * block, 1)).bit_length()
    coarse = _reach(strands, axis, {storage: n * grain for storage, n in scales.items()})
    return coarse or (_reach(strands, axis, scales) if grain > 1 else None)


def _is_batch(strands: Sequence[Strand], written: Sequence[Storage], axis: int) -> bool:
    """Whether every strand covers the whole axis, and keeps to its own position of it."""
    shapes = {storage.shape[: axis + 1] for storage in written}
    whole = sizes.axes(tuple(size for size in written[0].shape[: axis + 1] if size != 1))
    position = 0 if written[0].shape[axis] == 1 else whole[-1]
    indices = [strand.first.written for strand in strands]
    indices += [index for x in strands for storage, index in x.reads if storage in written]
    return len(shapes) == 1 and all(index[axis] == position for index in indices)


def lay_out(strands: Sequence[Strand], cache_bytes: int) -> Layout | None:
    written = list(dict.fromkeys(storage for strand in strands for storage in strand.written))
    rank, axis = min(len(storage.shape) for storage in written), 0
    while (
        axis < rank - 2
        and 8 * max(bytes_within(storage, axis) for storage in written) > cache_bytes
        and _is_batch(strands, written, axis)
    ):
        axis += 1
    if (rows := _rows(strands, written, axis, cache_bytes // _BLOCKS_IN_CACHE)) is None:
        return None
    columns = _reach(strands, axis + 1, dict.fromkeys(written, 1)) if axis + 1 < rank else None
    return Layout(written[0].shape[:axis], rows, None if columns and columns.is_cyclic else columns)
