"""Which axes of each primitive are independent, and how they run through to its operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, axes

_COMBINERS = ("add", "multiply", "maximum", "minimum")


@dataclass(frozen=True)
class Link:
    """The positions that a node reads along one axis of an operand."""

    positions: range
    axis: int | None = None
    """The node's axis that runs through them in order, or None if any element may read any.

    The two differ in length where a reshape merges or splits axes.
    """


@dataclass(frozen=True)
class Axes:
    extents: tuple[int, ...]
    """The node's shape, and then the axes that it folds, over which partial results combine."""
    free: frozenset[int]
    """Those along which a part can be computed alone."""
    links: tuple[tuple[Link, ...], ...]
    """For each axis of each operand."""

    def grain(self, axis: int) -> int:
        """A part must begin and end at multiples of this, to be a whole part of each operand."""
        extent = self.extents[axis]
        lengths = (len(x.positions) for links in self.links for x in links if x.axis == axis)
        return extent // math.gcd(extent, *lengths) if extent else 1

    def reshapes(self, link: Link) -> bool:
        return link.axis is not None and len(link.positions) != self.extents[link.axis]


def shape_of(node: Node) -> tuple[int, ...]:
    """A call with Dask arrays is traced at their full, fixed sizes."""
    return cast(tuple[int, ...], node.shape)


def analyse(node: Node) -> Axes:
    rank, operands = node.ndim, node.operands
    every: list[int | None] = list(range(rank))
    match node.op:
        case op.Input() | op.Constant() | op.Iota():
            return Axes(shape_of(node), frozenset(range(rank)), ())
        case op.Map() | op.Cast():
            return _following(node, *[every] * len(operands))
        case op.View(index):
            return _view(node, index)
        case op.Update(index):
            return _update(node, index)
        case op.Concat(axis) | op.Scan(axis=axis):
            return _following(node, *[[None if k == axis else k for k in every]] * len(operands))
        case op.Sort() | op.Fourier():
            return _following(node, every[:-1])
        case op.Search():
            return _following(node, [], every)
        case op.Reduce(axes=reduced):
            order = [k for k in range(operands[0].ndim) if k not in reduced] + list(reduced)
            folded = [shape_of(operands[0])[k] for k in reduced]
            return _following(node, [order.index(k) for k in range(len(order))], folded=folded)
        case op.Contract():
            left, right = [*every[:-1], rank], [*every[:-2], rank, rank - 1]
            return _following(node, left, right, folded=shape_of(operands[0])[-1:])
        case op.Convolve():
            return _following(node, [0], [])
        case op.Cholesky():
            return _following(node, every[:-2])
        case op.Substitute():
            return _following(node, every[:-2], [*every[:-2], None, rank - 1])
        case op.Gather():
            source = aligned(operands[0], operands[1:])
            return _following(node, source, *[every] * (len(operands) - 1))
        case op.Scatter(combine):
            return _scatter(node, combine is not None and combine.name in _COMBINERS)
    return _following(node, *[[]] * len(operands))


def _following(node: Node, *followed: Sequence[int | None], folded: Sequence[int] = ()) -> Axes:
    """Each operand's leading axes follow these axes of the node. The rest are needed whole."""
    links = tuple(
        tuple(Link(range(n), own[k] if k < len(own) else None) for k, n in enumerate(shape_of(x)))
        for x, own in zip(node.operands, followed, strict=True)
    )
    free = frozenset(axis for own in followed for axis in own if axis is not None)
    return Axes((*shape_of(node), *folded), free, links)


def aligned(array: Node, indices: Sequence[Node]) -> list[int | None]:
    """For each axis of an indexed array, the axis of the indices that merely counts through it."""
    counters = axes(indices[0].shape) if indices else ()
    found = [
        counters.index(x.op.formula)
        if isinstance(x.op, op.Iota) and x.op.formula in counters
        else None
        for x in indices
    ]
    return [
        k if k is not None and indices[0].shape[k] == size and found.count(k) == 1 else None
        for k, size in zip(found, array.shape, strict=True)
    ]


def _scatter(node: Node, folds: bool) -> Axes:
    base, values, *indices = node.operands
    sources = aligned(base, indices)
    loose = [k for k in range(values.ndim) if k not in sources] if folds else []
    places = {k: node.ndim + n for n, k in enumerate(loose)}
    places |= {k: axis for axis, k in enumerate(sources) if k is not None}
    return _following(
        node,
        [None if k is None else axis for axis, k in enumerate(sources)],
        *[[places.get(k) for k in range(values.ndim)]] * (1 + len(indices)),
        folded=[shape_of(values)[k] for k in loose],
    )


def as_slice(position: Size, shape: Shape) -> Link | None:
    """One part of an index in `axes(shape)`, if it is an integer or a slice along one axis."""
    if isinstance(position, int):
        return Link(range(position, position + 1))
    for axis, counter in enumerate(axes(shape)):
        step = sizes.coefficient(position, counter) if isinstance(counter, Symbol) else None
        if isinstance(step, int) and step and isinstance(start := position - step * counter, int):
            return Link(range(start, start + step * cast(int, shape[axis]), step), axis)
    return None


def _view(node: Node, index: Shape) -> Axes:
    source, counters = shape_of(node.operands[0]), axes(node.shape)
    links = [Link(range(size)) for size in source]
    used = {k for k, counter in enumerate(counters) if counter in sizes.symbols_of(*index)}
    for position, part in enumerate(index):
        link = as_slice(part, node.shape)
        others = sizes.symbols_of(*index[:position], *index[position + 1 :])
        if link is not None and (link.axis is None or counters[link.axis] not in others):
            links[position] = link
            continue
        for axis in sorted(used):
            if _moves_together(node, index, axis, position):
                links[position] = Link(range(source[position]), axis)
                break
    free = {*range(node.ndim)} - used | {link.axis for link in links if link.axis is not None}
    return Axes(shape_of(node), frozenset(free), (tuple(links),))


def _moves_together(node: Node, index: Shape, axis: int, position: int) -> bool:
    """Whether equal parts of a view's axis read the like parts of an operand's, in the same way."""
    extent, size = shape_of(node)[axis], shape_of(node.operands[0])[position]
    parts = math.gcd(extent, size)
    if parts < 2:
        return False
    part, point = sizes.symbol("part", 0, parts - 1), list(axes(node.shape))
    point[axis] = part * (extent // parts) + sizes.counter("within", extent // parts)
    moved = list(sizes.index_at(index, node.shape, tuple(point)))
    within = moved[position] = moved[position] - part * (size // parts)
    inside = sizes.nonnegative(within) and sizes.nonnegative(size // parts - 1 - within)
    return inside and part not in sizes.symbols_of(*moved)


def _update(node: Node, index: Shape) -> Axes:
    value = node.operands[1]
    places = {
        k: index.index(counter)
        for k, counter in enumerate(axes(value.shape))
        if isinstance(counter, Symbol)
        and counter in index
        and node.shape[index.index(counter)] == value.shape[k]
        and sum(counter in sizes.symbols_of(part) for part in index) == 1
    }
    base = [k if k in places.values() else None for k in range(node.ndim)]
    assigned = [places.get(k) for k in range(value.ndim)]
    return _following(node, base, *[assigned] * len(node.operands[1:]))


def assigned_slices(node: Node) -> list[Link] | None:
    """If the node is `base[...] = value` with integers and slices, those for each axis."""
    if not isinstance(node.op, op.Update):
        return None
    found = [as_slice(part, node.operands[1].shape) for part in node.op.index]
    links = [link for link in found if link is not None]
    order = [link.axis for link in links if link.axis is not None]
    return links if len(links) == len(found) and order == sorted(set(order)) else None
