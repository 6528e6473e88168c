"""Sweeps whose intermediate arrays never reach memory.

Each is a ring of a few rows in scratch memory. A strip computes for itself the *halo* of rows and
columns that it needs beyond its ends, as Halide's sliding windows do, so strips are independent.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage, make_stage
from canela.fusion.sweeps.geometry import HERE, Line, Ring, Span, Sweep
from canela.fusion.sweeps.reach import Layout, Reach, bytes_within, lay_out
from canela.fusion.sweeps.strands import Strand, relocated, strands_of
from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Size, axes, estimate

_LEAST_ROW = 32
"""Elements. The lanes have to run along a row, as the rows of a ring are not in order."""
_LEAST_UNITS = 4
_HALO_SHARE = 8
"""A tile is at least so many times as wide as its halo."""
_STRIP_SHARE = 2
"""Likewise for a strip, though a thread joins those that it takes at once."""
_LEAST_RUN = 2 << 10
"""The bytes of a tile's row, below which memory is read slowly."""
_LANES = 64


def _exported(ring: Storage, storage: Storage, last: Stage) -> Stage:
    value = Node(op.Input("ring"), (), ring.shape, ring.dtype, last.location, None)
    return make_stage(storage, value, axes(ring.shape), {value: ring}, last.location, last.reason)


def _margins(
    strands: Sequence[Strand], reach: Reach, rings: Collection[Storage]
) -> list[Span] | None:
    """How far beyond a strip or tile each strand runs. None if neighbours would then clash."""
    needed: dict[Storage, Span] = {}
    margins = []
    for strand, spans in reversed(list(zip(strands, reach.spans, strict=True))):
        wanted = [needed[storage] for storage in strand.written if storage in needed]
        is_visible = any(storage not in rings for storage in strand.written)
        margin = reduce(or_, wanted + [HERE] * (is_visible or not wanted))
        if is_visible and margin != HERE:
            return None
        for storage, span in spans.items():
            if storage in rings:
                needed[storage] = needed.get(storage, margin + span) | margin + span
            elif margin + span != HERE:
                return None
        margins.append(margin)
    return margins[::-1]


def _leads(strands: Sequence[Strand], reach: Reach) -> list[int]:
    """How many blocks ahead each strand runs: no more than it must, which keeps the rings short."""
    leads = [0] * len(strands)
    for earlier in reversed(range(len(strands))):
        leads[earlier] = max(
            (
                leads[later] + link.high
                for later in range(earlier + 1, len(strands))
                for link in reach.links(strands, earlier, later)
            ),
            default=0,
        )
    return leads


def _touched(strands: Sequence[Strand], reach: Reach, own: Sequence[Span], ring: Storage) -> Span:
    """The positions of a ring that are touched, if each strand works at its `own`."""
    written = [span for strand, span in zip(strands, own, strict=True) if ring in strand.written]
    read = [at + spans[ring] for spans, at in zip(reach.spans, own, strict=True) if ring in spans]
    return reduce(or_, written + read)


def _tile(layout: Layout, rows: dict[Storage, int], halo: int, cache_bytes: int) -> int | None:
    """The columns of a tile whose rings, which have so many rows, fill half the cache."""
    assert layout.columns is not None
    each = {ring: bytes_within(ring, layout.axis + 1) for ring in rows}
    fitting = cache_bytes // (2 * sum(each[ring] * rows[ring] for ring in rows))
    least = min(_LEAST_RUN, cache_bytes // _LANES) // max(each.values())
    return even_tile(layout, max(fitting, _HALO_SHARE * halo, least, 1))


def even_tile(layout: Layout, most: int) -> int | None:
    """About so many columns, with no narrow tile left over. None if one tile holds them all."""
    assert layout.columns is not None
    extent = layout.columns.blocks
    if isinstance(extent, int):
        if extent <= most * 3 // 2:
            return None
        most = -(-extent // -(-extent // most))
    return most if most < 2 * _LANES else -(-most // _LANES) * _LANES


def with_halos(
    stages: Sequence[Stage], born: Collection[Storage], kept: Collection[Storage], cache_bytes: int
) -> Group | None:
    """`born` are the storages that hold nothing before, and `kept` those that are needed after."""
    read = {storage for stage in stages for storage, _ in stage.reads}
    last = {stage.storage: stage for stage in stages}
    homes = {
        storage: replace(storage, memory=None) if storage in kept else storage
        for storage in last
        if storage in born and storage in read
    }
    strands = strands_of([relocated(stage, lambda s: homes.get(s, s)) for stage in stages])
    strands += [Strand([_exported(homes[s], s, last[s])]) for s in homes if s in kept]
    rings = list(homes.values())
    if not rings or (layout := lay_out(strands, cache_bytes)) is None or not layout.is_stencil:
        return None
    if any(bytes_within(ring, layout.axis) < _LEAST_ROW * ring.dtype.itemsize for ring in rings):
        return None
    if (margins := _margins(strands, layout.rows, rings)) is None:
        return None
    height, blocks = max(_STRIP_SHARE * max(x.width for x in margins), 1), layout.rows.blocks
    if (
        isinstance(blocks, int)
        and blocks * estimate(sizes.product(layout.batch)) < _LEAST_UNITS * height
    ):
        return None

    leads, scales = _leads(strands, layout.rows), layout.rows.scales
    at_one_step = [Span(lead, lead) for lead in leads]
    windows = {ring: _touched(strands, layout.rows, at_one_step, ring) for ring in rings}
    # A row of a cyclic ring is known by its distance from the step, the shorter way round.
    farthest = max(max(-window.low, window.high) for window in windows.values())
    if layout.rows.is_cyclic and 2 * (farthest + 2) > estimate(blocks):
        return None
    lengths = {ring: window.width + 1 for ring, window in windows.items()}
    sides, tile = layout.columns and _margins(strands, layout.columns, rings), None
    tiles: Size = 1
    if layout.columns and sides:
        rows = {ring: length * scales[ring] for ring, length in lengths.items()}
        if tile := _tile(layout, rows, max(side.width for side in sides), cache_bytes):
            tiles = sizes.ceil_divide(layout.columns.blocks, tile)
    sides = sides if tile and sides else [HERE] * len(strands)

    ordered = [stage for strand in strands for stage in strand.stages]
    lines = (
        Line(len(strand.stages), scales[strand.first.storage], -lead, margin, side)
        for strand, lead, margin, side in zip(strands, leads, margins, sides, strict=True)
    )
    held = (
        Ring(
            [stage.storage for stage in ordered].index(ring),
            scales[ring],
            lengths[ring],
            _touched(strands, layout.columns, sides, ring) if tile and layout.columns else HERE,
        )
        for ring in rings
    )
    strips = sizes.ceil_divide(blocks, height)
    sweep = Sweep(
        layout.batch,
        blocks,
        layout.rows.is_cyclic,
        height,
        strips,
        tile,
        tiles,
        (*lines,),
        (*held,),
    )
    return Group(ordered, 0, set(rings), sweep=sweep)
