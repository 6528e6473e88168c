"""Which elements of a value reach the function's result.

The cotangent of any other is zero, and stays so even where a slope is infinite or NaN. A cotangent
that merely equals zero has no such claim, so a true NaN is never hidden. The masks are ordinary
nodes, and the program computes only those that guard something.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from canela.graph import ops
from canela.graph.autodiff import masks
from canela.graph.autodiff.transposition import transpose_view
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Shape


class Factor(NamedTuple):
    mask: Node
    """Of the value's rank, with size 1 along the axes along which it does not vary."""
    passes_nan: bool
    """It leaves out no NaN, as a rectifier does not: see `singularities.py`."""


@dataclass(frozen=True, slots=True)
class Selection:
    """The elements at which every factor holds."""

    factors: tuple[Factor, ...] = ()

    @property
    def is_everything(self) -> bool:
        return not self.factors

    def mask(self, rank: int) -> Node:
        if self.is_everything:
            return ops.full((1,) * rank, True, BOOL)
        return reduce(masks.both, (factor.mask for factor in self.factors))

    def kept(self, x: Node, otherwise: Node | float = 0.0) -> Node:
        """`x` where it is selected."""
        if self.is_everything:
            return x
        return ops.where(masks.spread(self.mask(x.ndim), x.shape), x, otherwise)

    def __and__(self, other: Selection) -> Selection:
        return Selection(tuple(dict.fromkeys(self.factors + other.factors)))

    def __or__(self, other: Selection) -> Selection:
        common, mine = self.split(other.factors.__contains__)
        _, theirs = other.split(self.factors.__contains__)
        if mine.is_everything or theirs.is_everything:
            return common
        rank = mine.factors[0].mask.ndim
        first, second = mine.mask(rank), theirs.mask(rank)
        if masks.inverse(first) is second or masks.inverse(second) is first:
            return common
        return common & where(masks.either(first, second), (mine & theirs).passes_nan)

    @property
    def passes_nan(self) -> bool:
        return bool(self.factors) and all(factor.passes_nan for factor in self.factors)

    def split(self, test: Callable[[Factor], object]) -> tuple[Selection, Selection]:
        """The factors that pass, and the rest."""
        passed = tuple(filter(test, self.factors))
        return Selection(passed), Selection(tuple(f for f in self.factors if f not in passed))

    def along(self, axes: Iterable[int]) -> tuple[Selection, Selection]:
        """The factors that vary along any of the axes, and the rest."""
        wanted = set(axes)
        return self.split(lambda factor: masks.varying(factor.mask) & wanted)

    def moved(self, move: Callable[[Node], Node]) -> Selection:
        """After a rearrangement that takes each element from one place."""
        return _all(where(move(mask), passes_nan) for mask, passes_nan in self.factors)

    def merged(self, rank: int, merge: Callable[[Node], Node]) -> Selection:
        """After one that takes an element from several places."""
        return where(merge(self.mask(rank)), self.passes_nan)

    def any_along(self, axes: Collection[int]) -> Selection:
        """Whole lines along the axes, if any of their elements is selected."""
        return self._changed_along(axes, lambda mask: masks.any_along(mask, axes))

    def any_from(self, axis: int) -> Selection:
        """Along the axis, everything up to the last selected element."""
        return self._changed_along([axis], lambda mask: masks.any_from(mask, axis))

    def _changed_along(self, axes: Collection[int], merge: Callable[[Node], Node]) -> Selection:
        varied, rest = self.along(axes)
        if varied.is_everything:
            return rest
        return rest & varied.merged(varied.factors[0].mask.ndim, merge)

    def viewed(self, source: Shape, shape: Shape, index: Shape) -> Selection:
        """That of `x[index]`, which has `shape`, if this is that of an x of shape `source`."""
        return self.moved(lambda mask: ops.view(masks.spread(mask, source), shape, index))

    def placed(self, shape: Shape, index: Shape, source: Shape) -> Selection:
        """The reverse: what is read of x, if this is the selection of `x[index]`."""
        uniform = self.along(range(len(shape)))[1]
        parts = [uniform.moved(lambda mask: ops.reshape(mask, (1,) * len(source)))]
        for own, read in self._tied_axes(shape, index):
            part = self.along(own)[0]
            if part.is_everything and all(source[k] == 1 for k in read):
                continue
            if part.is_everything and (run := masks.covered_run(shape, index, source, read)):
                parts += map(where, run)
                continue
            at = tuple(position if k in read else 0 for k, position in enumerate(index))
            used = {k for k in own if sizes.axes(shape)[k] in sizes.symbols_of(*at)}
            mask = masks.any_along(part.mask(len(shape)), own - used)
            mask = masks.spread(mask, masks.only(shape, used))
            reached = transpose_view(mask, at, masks.only(source, read), None)
            parts.append(where(reached, part.passes_nan))
        return _all(parts)

    def _tied_axes(self, shape: Shape, index: Shape) -> list[tuple[set[int], set[int]]]:
        """Groups of the view's axes and the source's, which neither index nor factor connects."""
        counters = list(enumerate(sizes.axes(shape)))
        ties = [
            ({k for k, counter in counters if counter in sizes.symbols_of(position)}, {axis})
            for axis, position in enumerate(index)
        ]
        ties += [(own, set()) for f in self.factors if (own := masks.varying(f.mask))]
        groups: list[tuple[set[int], set[int]]] = []
        for own, read in ties:
            for group in [group for group in groups if group[0] & own]:
                groups.remove(group)
                own, read = own | group[0], read | group[1]
            groups.append((own, read))
        return groups

    def gathered(self, indices: Sequence[Node]) -> Selection:
        """That of `x[indices]`, if this is that of x."""
        return self.moved(lambda mask: masks.picked(mask, indices))

    def scattered(self, indices: Sequence[Node], source: Shape) -> Selection:
        """The reverse."""
        return self.merged(indices[0].ndim, lambda mask: masks.marked(source, mask, indices))

    def complement(self, rank: int) -> Selection:
        return self.merged(rank, masks.inverse)


EVERYTHING = Selection()


def where(mask: Node, passes_nan: bool = False) -> Selection:
    simple = masks.settled(mask)
    return EVERYTHING if simple is None else Selection((Factor(simple, passes_nan),))


def _all(parts: Iterable[Selection]) -> Selection:
    return reduce(Selection.__and__, parts, EVERYTHING)
