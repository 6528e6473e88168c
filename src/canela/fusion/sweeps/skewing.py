"""Sweeps that work in the arrays themselves, such as several passes of a time-stepping loop.

Each stage trails what it depends on, so it finds its rows still in the cache, and may overwrite
what no earlier stage needs any more. To keep strips independent, each stage stops short of their
ends; the wedges between them are done next (split tiling). Tiles of columns lean back likewise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from canela.fusion.grouping import Group
from canela.fusion.sweeps.geometry import HERE, Line, Passes, Span, Sweep
from canela.fusion.sweeps.halos import even_tile
from canela.fusion.sweeps.reach import Layout, Reach, bytes_within
from canela.fusion.sweeps.strands import Strand
from canela.types import sizes
from canela.types.sizes import Size, Symbol, estimate

_MOST_PASSES = 16
_LEAST_STRIPS = 8
_MOST_STRIPS = 32
_WEDGE_SHARE = 2
"""A strip is at least so many times as high as a wedge."""
_LEAN_SHARE = 3
"""A tile is at least so many times as wide as it leans."""
_LEAST_RUN = 2 << 10


@dataclass(frozen=True)
class _Slope:
    """How far short of the two ends of a range the strands stop: `low` is from its start, and
    `high`, which is not positive, from its end."""

    insets: list[Span]
    drift: Span
    """What each period adds."""

    def after(self, repeats: int) -> Span:
        """The most, over so many periods."""
        low, high = max(x.low for x in self.insets), min(x.high for x in self.insets)
        return Span(low + (repeats - 1) * self.drift.low, high + (repeats - 1) * self.drift.high)


def _slope(strands: Sequence[Strand], reach: Reach) -> _Slope:
    insets: list[Span] = []

    def behind(later: int, count: int) -> Span:
        """The least inset at which a strand finds all that it needs of the first `count` done."""
        limits = [
            Span(insets[earlier].low - link.low, insets[earlier].high - link.high)
            for earlier in range(count)
            for link in reach.links(strands, earlier, later)
        ]
        return _innermost(limits)

    for later in range(len(strands)):
        insets.append(behind(later, later))
    again = [behind(later, len(strands)) for later in range(len(strands))]
    gains = [Span(b.low - a.low, b.high - a.high) for a, b in zip(insets, again, strict=True)]
    return _Slope(insets, _innermost(gains))


def _innermost(insets: Sequence[Span]) -> Span:
    return Span(max([0, *(x.low for x in insets)]), min([0, *(x.high for x in insets)]))


def _spread(reach: Reach) -> int:
    return max((max(-x.low, x.high) for spans in reach.spans for x in spans.values()), default=0)


def _fitted(
    layout: Layout, rows: _Slope, columns: _Slope | None, repeats: int, row_bytes: int, cache: int
) -> tuple[int, int | None] | None:
    """The least height of a strip, and the tile, if so many periods at once suit the cache."""
    wedge, spread = -rows.after(repeats).width, _spread(layout.rows)
    height = max(_WEDGE_SHARE * wedge, wedge + 2 * spread, 1)
    units = estimate(layout.rows.blocks) // height * estimate(sizes.product(layout.batch))
    if units < _LEAST_STRIPS or estimate(layout.rows.blocks) < height:
        return None
    live = row_bytes * (2 * spread + 1 - rows.after(repeats).high)
    if columns is None or layout.columns is None:
        return (height, None) if live <= 2 * cache else None
    extent, lean = estimate(layout.columns.blocks), -columns.after(repeats).high
    fitting = cache * extent // live - lean
    widest = max(bytes_within(storage, layout.axis + 1) for storage in layout.rows.scales)
    least = max(_LEAN_SHARE * lean, min(_LEAST_RUN, cache // 64) // widest, 1)
    return (height, even_tile(layout, fitting)) if fitting >= min(least, extent) else None


def skewed(
    strands: Sequence[Strand],
    layout: Layout,
    cache_bytes: int,
    count: Size = 1,
    counter: Symbol | None = None,
) -> Group | None:
    """The strands are those of the first passes of `count`, after which the same ones repeat."""
    period, scales = strands[-1].turn + 1, layout.rows.scales
    rows = _slope(strands, layout.rows)
    columns = _slope(strands, layout.columns) if layout.columns else None
    # What is only read has to stay in the cache too.
    tall = {
        storage: scales.get(storage, max(scales.values()))
        for strand in strands
        for storage in (*strand.written, *(read for read, _ in strand.reads))
        if storage in scales or len(storage.shape) > layout.axis + 1
    }
    row_bytes = sum(n * bytes_within(storage, layout.axis) for storage, n in tall.items())
    periods = -(-count // period) if isinstance(count, int) else None
    for repeats in range(min(max(_MOST_PASSES // period, 1), periods or _MOST_PASSES), 0, -1):
        is_even = periods is None or -(-periods // -(-periods // repeats)) == repeats
        if is_even and (fit := _fitted(layout, rows, columns, repeats, row_bytes, cache_bytes)):
            break
    else:
        return None

    (height, tile), blocks = fit, layout.rows.blocks
    tiles: Size = 1
    leans = [HERE] * len(strands)
    passes = Passes(count, counter, period, repeats, rows.drift if repeats > 1 else HERE, 0)
    if tile and columns and layout.columns:
        tiles = sizes.ceil_divide(layout.columns.blocks - columns.after(repeats).high, tile)
        leans = [Span(inset.high, inset.high) for inset in columns.insets]
        passes = replace(passes, columns=-columns.drift.high)
    lines = tuple(
        Line(len(x.stages), scales[x.first.storage], -inset.high, inset, lean, x.turn)
        for x, inset, lean in zip(strands, rows.insets, leans, strict=True)
    )
    strips = sizes.minimum(sizes.maximum(blocks // height, 1), _MOST_STRIPS)
    sweep = Sweep(
        layout.batch, blocks, layout.rows.is_cyclic, height, strips, tile, tiles, lines, (), passes
    )
    return Group([stage for strand in strands for stage in strand.stages], 0, sweep=sweep)
