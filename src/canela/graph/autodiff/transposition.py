"""The transpose of a view: adds each element of a cotangent to the place that it was read from.

A scatter always does that, but serially. So the index is simplified step by step, each step
rearranging or summing the cotangent to match, until it is a permutation, which has an inverse view,
or names no element twice, which is an update. Steps may bring in zeros whose index is out of range.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TypeAlias

from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Operation, Shape, Size, Symbol, axes, nonnegative

_MOST_STEPS = 64


@dataclass(frozen=True, slots=True)
class _Placed:
    """Values, each of which belongs at `index`, which is written in `axes(values.shape)`."""

    values: Node
    index: Shape

    @property
    def counters(self) -> dict[int, Symbol]:
        return {k: a for k, a in enumerate(axes(self.values.shape)) if isinstance(a, Symbol)}

    def slopes(self, size: Size) -> dict[int, Size] | None:
        """The step of `size` along each axis that it depends on; None unless it is affine."""
        found = {}
        for axis, counter in self.counters.items():
            slope = sizes.coefficient(size, counter)
            if slope is None or self.varies(slope):
                return None
            if slope != 0:
                found[axis] = slope
        return found

    def varies(self, size: Size) -> bool:
        return not sizes.symbols_of(size).isdisjoint(self.counters.values())

    def at(self, size: Size, point: Mapping[int, Size]) -> Size:
        return sizes.substitute(size, {a: point[k] for k, a in self.counters.items() if k in point})

    def moved(self, values: Node, point: Sequence[Size]) -> "_Placed":
        """New values, whose element `axes(values.shape)` goes where the old one at `point` did."""
        return _Placed(values, sizes.index_at(self.index, self.values.shape, tuple(point)))


def transpose_view(cotangent: Node, index: Shape, shape: Shape, total: Node | None) -> Node:
    """`total`, or else zeros of `shape`, after `np.add.at(total, index, cotangent)`."""
    unknown = [n for n in cotangent.shape if not nonnegative(n - 1) and builder.hint(n) is None]
    if not all(n in unknown or builder.at_least(n, 1) for n in cotangent.shape):
        return ops.full(shape, 0, cotangent.dtype) if total is None else total
    steps = _STEPS_FOR_EMPTY if unknown else _STEPS
    placed = _Placed(cotangent, index)
    for _ in range(_MOST_STEPS):
        if (whole := _inverse(placed, shape)) is not None:
            return whole if total is None else total + whole
        simpler = next((new for step in steps for new in step(placed)), None)
        if simpler is None:
            break
        placed = simpler
    placed = placed if unknown else _trimmed(placed, shape)
    values, index = placed.values, placed.index
    base = ops.full(shape, 0, values.dtype) if total is None else total
    inside = all(
        nonnegative(i) and nonnegative(n - 1 - i) for i, n in zip(index, shape, strict=True)
    )
    if inside and _distinct(placed):
        if total is not None:
            values = ops.view(total, values.shape, index) + values
        return ops.update(base, values, index)
    return ops.scatter(base, values, [ops.formula(values.shape, i) for i in index], "add")


def _inverse(placed: _Placed, shape: Shape) -> Node | None:
    """The values in their places, if that is a reshape or a transpose."""
    values, at = placed.values, axes(placed.values.shape)
    if values.size != sizes.product(shape):
        return None
    flat = sizes.dot(placed.index, sizes.contiguous_strides(shape))
    if flat == sizes.dot(at, sizes.contiguous_strides(values.shape)):
        return ops.reshape(values, shape)
    sources = dict(zip(placed.index, axes(shape), strict=True))
    extents = dict(zip(placed.index, shape, strict=True))
    if all(extents.get(counter) == values.shape[k] for k, counter in placed.counters.items()):
        return ops.view(values, shape, tuple(0 if a == 0 else sources[a] for a in at))
    return None


def _distinct(placed: _Placed) -> bool:
    """Whether each axis alone decides some part of the index."""
    decided = set()
    for size in placed.index:
        slopes = placed.slopes(size) or {}
        if len(slopes) == 1:
            ((axis, slope),) = slopes.items()
            if nonnegative(slope - 1) or nonnegative(-slope - 1):
                decided.add(axis)
    return decided == placed.counters.keys()


def _trimmed(placed: _Placed, shape: Shape) -> _Placed:
    """Without the zeros that lie past either end of an axis."""
    for position, extent in enumerate(shape):
        size = placed.index[position]
        slopes = placed.slopes(size) or {}
        if list(slopes.values()) == [1]:
            (axis,) = slopes
            offset = placed.at(size, {axis: 0})
            start = sizes.maximum(-offset, 0)
            stop = sizes.minimum(extent - offset, placed.values.shape[axis])
            placed = _sliced(placed, axis, start, stop - start)
    return placed


def _sliced(placed: _Placed, axis: int, start: Size, count: Size, step: int = 1) -> _Placed:
    values = ops.slice_axis(placed.values, axis, start, count, step)
    point = list(axes(values.shape))
    point[axis] = start + point[axis] * step
    return placed.moved(values, point)


def _flipped(placed: _Placed, axis: int) -> _Placed:
    count = placed.values.shape[axis]
    return _sliced(placed, axis, count - 1, count, -1)


def _sum_broadcast_axes(placed: _Placed) -> Iterator[_Placed]:
    used = sizes.symbols_of(*placed.index)
    if unused := [axis for axis, counter in placed.counters.items() if counter not in used]:
        values = ops.reduce("add", placed.values, unused, keepdims=True)
        yield placed.moved(values, axes(values.shape))


def _operations(size: Size) -> Iterator[Operation]:
    """The quotients, minima and maxima within `size`, innermost first."""
    for atom in sizes.atoms_of(size):
        if isinstance(atom, Operation):
            yield from _operations(atom.left)
            yield from _operations(atom.right)
            yield atom


def _affine_parts(placed: _Placed) -> Iterator[dict[int, Size]]:
    for size in placed.index:
        operands = (side for atom in _operations(size) for side in (atom.left, atom.right))
        yield from (slopes for part in (*operands, size) if (slopes := placed.slopes(part)))


def _reverse_axes(placed: _Placed) -> Iterator[_Placed]:
    """Flips an axis along which the index falls, where that is first seen."""
    seen: set[int] = set()
    for slopes in _affine_parts(placed):
        for axis, slope in slopes.items():
            if axis not in seen and nonnegative(-slope):
                yield _flipped(placed, axis)
        seen.update(slopes)


def _split_quotients(placed: _Placed) -> Iterator[_Placed]:
    """`(a + c) // d` becomes an axis of its own, once `a` is padded to whole runs of `d`."""
    for atom in (atom for size in placed.index for atom in _operations(size)):
        slopes = placed.slopes(atom.left) or {}
        if atom.kind != "//" or placed.varies(atom.right) or list(slopes.values()) != [1]:
            continue
        (axis,), run, old = slopes, atom.right, placed.values.shape
        before = placed.at(atom.left, {axis: 0}) % run
        runs = sizes.exact_quotient(before + old[axis], run)
        runs = sizes.ceil_divide(before + old[axis], run) if runs is None else runs
        widths: list[tuple[Size, Size]] = [(0, 0)] * len(old)
        widths[axis] = (before, runs * run - before - old[axis])
        shape = (*old[:axis], runs, run, *old[axis + 1 :])
        at = axes(shape)
        position = at[axis] * run + at[axis + 1]
        padded = ops.pad(placed.values, widths)
        values = ops.view(padded, shape, (*at[:axis], position, *at[axis + 2 :]))
        yield placed.moved(values, (*at[:axis], position - before, *at[axis + 2 :]))


def _merge_axes(placed: _Placed) -> Iterator[_Placed]:
    """Two axes that the index sees only as `fine + ratio * coarse` become that one axis."""
    old = placed.values.shape
    candidates = [
        (fine, coarse, ratio)
        for slopes in _affine_parts(placed)
        for fine, coarse in permutations(slopes, 2)
        if (ratio := sizes.exact_quotient(slopes[coarse], slopes[fine])) is not None
        and nonnegative(ratio - 1)
    ]
    # Merges that are only a reshape come first, because they may leave nothing else to do.
    for fine, coarse, ratio in sorted(candidates, key=lambda c: old[c[0]] != c[2]):
        joint = sizes.counter("joint", old[fine] + ratio * (old[coarse] - 1))
        point = {fine: joint - ratio * placed.counters[coarse]}
        if placed.counters[coarse] not in sizes.symbols_of(
            *(placed.at(size, point) for size in placed.index)
        ):
            values = _overlap_add(placed.values, fine, coarse, ratio)
            yield placed.moved(values, axes(values.shape))


def _overlap_add(values: Node, fine: int, coarse: int, ratio: Size) -> Node:
    """Sums the elements with equal `fine + ratio * coarse` into axis `fine`; `coarse` becomes 1."""
    old = values.shape
    terms = sizes.ceil_divide(old[fine], ratio) if old[fine] != ratio else 1
    by_coarse = terms != 1 and nonnegative(terms - old[coarse])
    shape = list(old)
    shape[fine] = old[fine] + ratio * (old[coarse] - 1)
    shape[coarse] = old[coarse] if by_coarse else terms
    at = axes(tuple(shape))
    index = list(at)
    index[coarse] = at[coarse] if by_coarse else at[fine] // ratio - at[coarse]
    index[fine] = at[fine] - ratio * index[coarse]
    if old[fine] == ratio:
        return ops.view(values, tuple(shape), tuple(index))
    margins = [m for k in (fine, coarse) for m in (index[k], old[k] - 1 - index[k])]
    for k in (fine, coarse):
        index[k] = sizes.minimum(sizes.maximum(index[k], 0), old[k] - 1)
    picked = ops.view(values, tuple(shape), tuple(index))
    for margin in margins:
        if not nonnegative(margin):
            picked = _where_nonnegative(margin, picked, ops.full(picked.shape, 0, picked.dtype))
    return ops.reduce("add", picked, [coarse], keepdims=True)


def _where_nonnegative(margin: Size, values: Node, others: Node) -> Node:
    """All operands get one shape, so that broadcasting cannot respell a symbolic size."""
    margins = ops.formula(values.shape, margin)
    return ops.where(margins >= ops.formula(values.shape, 0), values, others)


def _fold_clamps(placed: _Placed) -> Iterator[_Placed]:
    """Sums the run at either end of an axis over which a minimum or maximum holds the index."""
    for atom in (atom for size in placed.index for atom in _operations(size)):
        gap = atom.left - atom.right
        slopes = placed.slopes(gap) or {}
        if atom.kind == "//" or list(slopes.values()) not in ([1], [-1]):
            continue
        ((axis, slope),) = slopes.items()
        last = placed.values.shape[axis] - 1
        corner = sizes.minimum(sizes.maximum(-slope * placed.at(gap, {axis: 0}), 0), last)
        for low, high, start, stop in ((0, corner, corner, last), (corner, last, 0, corner)):
            held = sizes.symbol("held", low, high)
            if low == high or any(
                held in sizes.symbols_of(placed.at(size, {axis: held})) for size in placed.index
            ):
                continue
            run = ops.slice_axis(placed.values, axis, low, high - low + 1)
            kept = _sliced(placed, axis, start, stop - start + 1)
            distance = axes(kept.values.shape)[axis] - (corner - start)
            total = ops.broadcast_to(ops.reduce("add", run, [axis], True), kept.values.shape)
            folded = _where_nonnegative(
                -distance if start == corner else distance, total, kept.values
            )
            yield _Placed(folded, kept.index)


_Step: TypeAlias = Callable[[_Placed], Iterator[_Placed]]
_STEPS_FOR_EMPTY: tuple[_Step, ...] = (_sum_broadcast_axes, _reverse_axes)
"""The other steps would make sizes that are negative if an axis turns out to be empty."""
_STEPS: tuple[_Step, ...] = (*_STEPS_FOR_EMPTY, _split_quotients, _merge_axes, _fold_clamps)
