"""Remembers the sizes and ints that a function has met, to decide which become symbolic."""

from collections.abc import Sequence

_STATIC_INTS = 2
"""An int is often an axis or a mode with a few values, so it takes a third to look like a count."""
_MOST_SOURCES = 100_000


class History:
    def __init__(self) -> None:
        self._shapes: dict[tuple[str, int], list[int | None]] = {}
        self._ints: dict[str, set[int]] = {}

    def varying_axes(self, name: str, shape: Sequence[int]) -> frozenset[int]:
        """The axes whose size has ever changed."""
        self._bound()
        sizes = self._shapes.setdefault((name, len(shape)), list(shape))
        sizes[:] = [old if old == new else None for old, new in zip(sizes, shape, strict=True)]
        return frozenset(axis for axis, size in enumerate(sizes) if size is None)

    def keeps_changing(self, name: str, value: int) -> bool:
        self._bound()
        seen = self._ints.setdefault(name, set())
        if len(seen) <= _STATIC_INTS:
            seen.add(value)
        return len(seen) > _STATIC_INTS and -(2**63) <= value < 2**63

    def _bound(self) -> None:
        for table in (self._shapes, self._ints):
            if len(table) > _MOST_SOURCES:
                table.clear()
