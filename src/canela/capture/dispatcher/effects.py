"""What a function does to the world outside it, as a log that each call replays in order."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Effect:
    what: str
    """How a message names it."""
    statement: str
    """The dispatcher's text, with `{}` for each of the values."""
    values: tuple[Any, ...]
    position: int
    """How many nodes of the graph came before it."""
    is_claim: bool = False
    """Whether `statement` is one of `claims`, which is made before the program runs."""


class Log:
    """The effects so far. Of many stores to one place, only those that can be seen are kept."""

    def __init__(self) -> None:
        self._effects: dict[int, Effect] = {}
        self._latest: dict[Hashable, tuple[int, bool]] = {}
        """The last store to each place, and whether an earlier one has created that place."""
        self._count = 0

    def __iter__(self) -> Iterator[Effect]:
        return iter(self._effects.values())

    def __len__(self) -> int:
        return len(self._effects)

    def add(self, effect: Effect) -> None:
        self._effects[self._count] = effect
        self._count += 1

    def store(self, place: Hashable, effect: Effect) -> None:
        earlier, was_created = self._latest.get(place, (None, False))
        if earlier is not None and was_created:
            del self._effects[earlier]
        self._latest[place] = self._count, earlier is not None
        self.add(effect)

    def settle(self) -> None:
        """From here on the stores so far can be seen, by an error or by other code."""
        self._latest.clear()
