"""Chooses the chunks of every node from those of the inputs, and refuses what cannot be split."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from canela.errors import UnsupportedError
from canela.frontends.dask.axes import Axes, Link, analyse, assigned_slices, shape_of
from canela.fusion.explanation import operation_name
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node

Cuts: TypeAlias = tuple[int, ...]
"""Where along an axis one chunk ends and the next begins. A whole axis has none."""


def cuts_of(chunks: Sequence[int]) -> Cuts:
    """Empty chunks vanish."""
    return tuple(sorted({*accumulate(chunks)} - {0, sum(chunks)}))


def chunks_of(cuts: Cuts, extent: int) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise((0, *cuts, extent)))


class Chunking:
    def __init__(
        self, graph: Graph, given: Mapping[Node, Sequence[Sequence[int]]], budget: int
    ) -> None:
        """`given` has the chunks of the Dask inputs. A block should stay within `budget` bytes."""
        self.budget = budget
        self.axes: dict[Node, Axes] = {}
        self.cuts: dict[Node, tuple[Cuts, ...]] = {}
        """For each of a node's `Axes.extents`."""
        self.spliced: set[Node] = set()
        """Concatenations and assignments along a chunked axis, which only move Dask's chunks."""
        self._origins: dict[Node, int] = {}
        """The size of the largest chunked input that a node depends on."""
        for node in graph.nodes:
            _require_portable(node)
            self.axes[node] = analyse(node)
            if node in given:
                self.cuts[node] = tuple(map(cuts_of, given[node]))
                self._origins[node] = math.prod(shape_of(node)) * any(self.cuts[node])
            else:
                self._origins[node] = max((self._origins[x] for x in node.operands), default=0)
                self.cuts[node] = self._inherited(node)

    def stored_cuts(self, node: Node) -> tuple[Cuts, ...]:
        """Those of a node that is computed into a Dask array."""
        cuts = list(self.cuts[node])
        self._shrink(node, cuts, node, [Link(range(n), k) for k, n in enumerate(shape_of(node))])
        return tuple(cuts)

    def _inherited(self, node: Node) -> tuple[Cuts, ...]:
        own = self.axes[node]
        cuts: list[Cuts] = [()] * len(own.extents)
        gathered: list[tuple[Node, tuple[Link, ...]]] = []
        for operand, links in zip(node.operands, own.links, strict=True):
            for link, theirs in zip(links, self.cuts[operand], strict=False):
                if link.axis is not None:
                    cuts[link.axis] = max(cuts[link.axis], _carried(theirs, link, own), key=len)
                elif theirs and len(link.positions) > 1:
                    gathered.append((operand, links))
        if gathered and self._splice(node, cuts):
            return tuple(cuts)
        for operand, links in gathered:
            self._require_divisible(node, operand, links)
            self._shrink(node, cuts, operand, links)
        return tuple(cuts)

    def _splice(self, node: Node, cuts: list[Cuts]) -> bool:
        if isinstance(node.op, op.Concat):
            axis = node.op.axis
            parts = (chunks_of(self.cuts[x][axis], shape_of(x)[axis]) for x in node.operands)
            cuts[axis] = cuts_of([size for part in parts for size in part])
        elif slices := assigned_slices(node):
            base, value = (self.cuts[x] for x in node.operands)
            for axis, link in enumerate(slices):
                moved = () if link.axis is None else (link.positions[c] for c in value[link.axis])
                cuts[axis] = base[axis] or tuple(sorted({*moved} - {0}))
        else:
            return False
        self.spliced.add(node)
        return True

    def _require_divisible(self, node: Node, operand: Node, links: Sequence[Link]) -> None:
        """What an earlier operation has made small may be gathered into one chunk."""
        own = self.axes[node]
        if any(x.axis is not None and own.extents[x.axis] > own.grain(x.axis) for x in links):
            return
        elements = math.prod(len(link.positions) for link in links)
        if 2 * elements > self._origins[operand] or elements * operand.dtype.itemsize > self.budget:
            name = operation_name(node) or "reshape or index"
            raise UnsupportedError(
                f"`{name}` needs all of a chunked array of shape {shape_of(operand)} at once, "
                "so it cannot be split.",
                "If the array fits in one worker's memory, pass `x.rechunk(-1)`.",
                node.location,
            )

    def _shrink(self, node: Node, cuts: list[Cuts], block: Node, links: Sequence[Link]) -> None:
        """Cuts the node's free axes finer, until what a task holds of `block` fits the budget."""
        own = self.axes[node]

        def longest(link: Link) -> float:
            if link.axis is None or not link.positions:
                return len(link.positions)
            extent = own.extents[link.axis]
            return max(chunks_of(cuts[link.axis], extent)) * len(link.positions) / extent

        for link in links:
            excess = math.prod(map(longest, links)) * block.dtype.itemsize / self.budget
            if excess > 1 and link.axis is not None and link.axis in own.free:
                extent, grain = own.extents[link.axis], own.grain(link.axis)
                step = max(1, int(max(chunks_of(cuts[link.axis], extent)) / excess) // grain)
                cuts[link.axis] = tuple(range(step * grain, extent, step * grain))


def _carried(cuts: Cuts, link: Link, own: Axes) -> Cuts:
    """An operand's cuts, as positions on the node's axis."""
    assert link.axis is not None
    extent, positions = own.extents[link.axis], link.positions
    if own.reshapes(link):
        grain = own.grain(link.axis)
        moved = {cut * extent // len(positions) // grain * grain for cut in cuts}
    else:
        moved = {
            len(range(positions.start, c - (positions.step < 0), positions.step)) for c in cuts
        }
    return tuple(sorted(cut for cut in moved if 0 < cut < extent))


def _require_portable(node: Node) -> None:
    match node.op:
        case _ if op.places_written(node):
            raise UnsupportedError(
                "a call with Dask arrays is lazy, so it cannot write to an array in place.",
                "Write `x = x + y` for `x += y`, or assign to a copy, and return the result.",
                node.location,
            )
        case op.Bind():
            raise UnsupportedError(
                "a size that depends on the data, as that of `nonzero`, `unique` or `x[mask]`, "
                "cannot be split into chunks.",
                "Keep the full-size array and use np.where.",
                node.location,
            )
