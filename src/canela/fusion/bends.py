"""Indices that bend near the ends of an axis, as those into a padded or rolled array do."""

from collections.abc import Iterator, Sequence

from canela.types import sizes
from canela.types.sizes import Operation, Size, Symbol, estimate

THICKEST = 16
"""Of a border."""


def _bends(size: Size, counter: Symbol) -> Iterator[Operation]:
    for atom in sizes.atoms_of(size):
        if isinstance(atom, Operation) and counter in atom.symbols:
            yield from (*_bends(atom.left, counter), *_bends(atom.right, counter))
            if atom.kind != "//":
                yield atom


def interior(indices: Sequence[Size], counter: Symbol) -> Symbol | None:
    """A counter that keeps clear of both ends, if the indices bend, and only near those."""
    bends = {bend for index in indices for bend in _bends(index, counter)}
    if not bends or counter.high is None:
        return None
    for margin in (1, 2, 3, 4, 6, 8, THICKEST, 2 * THICKEST):
        inner = sizes.symbol(f"{counter}_inner", margin, counter.high - margin)
        straightened = (sizes.substitute(bend, {counter: inner}) for bend in bends)
        if not {bend for index in straightened for bend in _bends(index, inner)}:
            return inner if estimate(counter.high) > 4 * margin else None
    return None
