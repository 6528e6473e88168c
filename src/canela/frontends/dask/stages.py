"""Divides a graph into stages, each of which is one program that runs on every chunk of a grid.

A stage asks its results for one chunk, and each node passes the request on to its operands. Where
a node cannot supply such a part alone, it becomes the result of an earlier stage.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from canela.frontends.dask.axes import Axes, Link
from canela.frontends.dask.chunking import Chunking, chunks_of
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node, has_effect

_LEAVES = (op.Input, op.Constant, op.Iota)
_CHEAP = (op.Map, op.Cast, op.View, op.Cond, op.Loop, op.Extern, *_LEAVES)
"""Computed wherever they are needed. A branch or loop is reached only through its `Result`s."""
_COSTLY = (op.Contract, op.Convolve, op.Sort, op.Cholesky, op.Substitute, op.Fourier, op.Result)
"""Kept rather than computed again by a second stage."""


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis of a grid of tasks."""

    shares: tuple[int, ...]
    """The lengths of its chunks, over their greatest common divisor."""


@dataclass(frozen=True)
class Span:
    """The positions that are wanted along an axis: all at once, or a chunk to each task."""

    positions: range
    dimension: Dimension | None = None

    @property
    def scale(self) -> int:
        assert self.dimension is not None
        return len(self.positions) // sum(self.dimension.shares)

    @property
    def chunks(self) -> tuple[int, ...]:
        if self.dimension is None:
            return (len(self.positions),)
        scale = self.scale
        return tuple(share * scale for share in self.dimension.shares)


Spans: TypeAlias = tuple[Span, ...]
Part: TypeAlias = tuple[Node, Spans]


@dataclass(eq=False)
class Stage:
    grid: tuple[Dimension, ...]
    results: list[Part]
    """With spans for the folded axes too: where those are split, the result is partial."""
    computed: dict[Part, Spans] = field(default_factory=dict)
    """Each wanted part, with the spans that are computed for it, which may be wider."""
    loaded: list[Part] = field(default_factory=list)
    """Parts of Dask arrays."""


def operand_parts(node: Node, own: Axes, spans: Spans) -> Iterator[Part]:
    def follow(link: Link) -> Span:
        if link.axis is None:
            return Span(link.positions)
        inner, outer = spans[link.axis].positions, link.positions
        if not own.reshapes(link):
            start, step = outer.start + outer.step * inner.start, outer.step * inner.step
            outer = range(start, start + step * len(inner), step)
        return Span(outer, spans[link.axis].dimension)

    for operand, links in zip(node.operands, own.links, strict=True):
        yield operand, tuple(map(follow, links))


def divide(graph: Graph, chunking: Chunking, lazy: Collection[Node]) -> list[Stage | Node]:
    """The stages and the spliced nodes, each after those that it reads."""
    divider = _Divider(graph, chunking, {*lazy, *chunking.spliced})
    while True:
        steps = divider.steps(lazy)
        stages = (step for step in steps if isinstance(step, Stage))
        counts = Counter(x for stage in stages for x in {node for node, _ in stage.computed})
        repeated = [x for x, n in counts.items() if n > 1 and isinstance(x.op, _COSTLY)]
        if not repeated:
            return steps
        divider.kept.add(max(repeated, key=divider.positions.__getitem__))


class _Divider:
    def __init__(self, graph: Graph, chunking: Chunking, kept: set[Node]) -> None:
        self.graph, self.chunking, self.kept = graph, chunking, kept
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.dimensions: dict[tuple[tuple[int, ...], int], Dimension] = {}

    def steps(self, lazy: Collection[Node]) -> list[Stage | Node]:
        alone: dict[Node, Stage] = {}
        needs: dict[Node, Sequence[Node]] = dict.fromkeys(lazy, ())
        effects = [node for node in self.graph.nodes if has_effect(node)]
        checks = self.stage((), [(node, ()) for node in effects])
        pending = [*self.graph.outputs, *(node for node, _ in checks.loaded)]
        while pending:
            if (node := pending.pop()) in needs:
                continue
            if node in self.chunking.spliced:
                needs[node] = node.operands
            else:
                alone[node] = self.stage_of(node)
                needs[node] = [source for source, _ in alone[node].loaded]
            pending += needs[node]

        # Results that are ready together, over one grid, share a pass over the chunks.
        levels: dict[Node, int] = {}
        groups: defaultdict[tuple[int, object], list[Node]] = defaultdict(list)
        for node in sorted(needs, key=self.positions.__getitem__):
            levels[node] = 1 + max((levels[x] for x in needs[node]), default=0)
            if node not in lazy:
                grid = frozenset(alone[node].grid) if node in alone else node
                groups[levels[node], grid].append(node)
        steps: list[Stage | Node] = [
            self.stage(alone[nodes[0]].grid, [alone[x].results[0] for x in nodes])
            if nodes[0] in alone
            else nodes[0]
            for _, nodes in sorted(groups.items(), key=lambda group: group[0][0])
        ]
        return [*steps, checks] if effects else steps

    def stage_of(self, node: Node) -> Stage:
        grid: list[Dimension] = []
        spans = []
        extents = self.chunking.axes[node].extents
        for cuts, extent in zip(self.chunking.stored_cuts(node), extents, strict=True):
            if cuts:
                unit = math.gcd(*cuts, extent)
                shares = tuple(size // unit for size in chunks_of(cuts, extent))
                serial = sum(other.shares == shares for other in grid)
                grid.append(self.dimensions.setdefault((shares, serial), Dimension(shares)))
            spans.append(Span(range(extent), grid[-1] if cuts else None))
        return self.stage(tuple(grid), [(node, tuple(spans))])

    def stage(self, grid: tuple[Dimension, ...], results: list[Part]) -> Stage:
        stage, whole = Stage(grid, results), set(results)
        wanted: dict[Node, dict[Spans, None]] = {}
        latest: list[int] = []

        def want(parts: Iterable[Part]) -> None:
            for node, spans in parts:
                if node not in wanted:
                    heapq.heappush(latest, -self.positions[node])
                wanted.setdefault(node, {})[spans] = None

        want(results)
        while latest:
            node = self.graph.nodes[-heapq.heappop(latest)]
            for spans in wanted[node]:
                own = spans if (node, spans) in whole else self.supplied(node, spans, grid)
                if own is None:
                    stage.loaded.append((node, spans))
                else:
                    stage.computed[node, spans] = own
                    want(operand_parts(node, self.chunking.axes[node], own))
        return stage

    def supplied(self, node: Node, spans: Spans, grid: Sequence[Dimension]) -> Spans | None:
        """The spans in which a task can compute these for itself, or None if it should not."""
        if node in self.kept:
            return None
        own = self.chunking.axes[node]
        found = [Span(range(extent)) for extent in own.extents]
        for axis, span in enumerate(spans):
            if axis in own.free and _passes(own, axis, span):
                found[axis] = span
            elif span.dimension is not None:
                return None
        if not isinstance(node.op, _CHEAP):
            # Neither repeat it in many tasks, nor gather its operands into one.
            repeated = not {span.dimension for span in found}.issuperset(grid)
            pairs = zip(found, self.chunking.cuts[node], strict=True)
            if repeated or any(cuts and x.dimension is None for x, cuts in pairs):
                return None
        return tuple(found)


def _passes(own: Axes, axis: int, span: Span) -> bool:
    """Through a reshape, only the whole axis does, in chunks that are whole on both sides."""
    if not any(x.axis == axis and own.reshapes(x) for links in own.links for x in links):
        return True
    entire = span.positions == range(own.extents[axis])
    return entire and (span.dimension is None or span.scale % own.grain(axis) == 0)
