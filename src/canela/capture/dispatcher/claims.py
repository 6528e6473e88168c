"""Takes items out of shared containers atomically, as `pop` and `setdefault` do in CPython.

The guards have only looked at an item. Another thread may have seen the same one, so a call claims
it before its program runs, and gives it back if the program turns out not to fit. A test and the
change after it have no call between them, so no other thread can get in.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

Undo = Callable[[], Any]
_FEW_KEYS = 64
"""A key that is given back regains its place in a dict of up to this size."""


def take_end(sequence: Any, index: int, item: Any) -> Undo | None:
    """Removes `item` from the end of a list or deque that `index`, 0 or -1, names."""
    if not sequence or sequence[index] is not item:
        return None
    del sequence[index]
    return partial(sequence.append, item) if index else partial(sequence.insert, 0, item)


def take_key(mapping: dict[Any, Any], key: Any, item: Any) -> Undo | None:
    keys = [*mapping] if len(mapping) <= _FEW_KEYS else [key]
    if key not in mapping or mapping[key] is not item:
        return None
    del mapping[key]
    return partial(_put_back, mapping, key, item, keys)


def _put_back(mapping: dict[Any, Any], key: Any, item: Any, keys: list[Any]) -> None:
    mapping[key] = item
    for later in keys[keys.index(key) + 1 :] if key in keys else ():
        if later in mapping:
            value = mapping[later]
            del mapping[later]
            mapping[later] = value


def add_key(mapping: dict[Any, Any], key: Any, item: Any) -> Undo | None:
    if key in mapping:
        return None
    mapping[key] = item
    return partial(mapping.pop, key, None)


def make(*claims: tuple[Any, ...]) -> list[Undo] | None:
    """Makes all the claims, each a function and its arguments, or else none."""
    made: list[Undo] = []
    for claim, *arguments in claims:
        if (undo := claim(*arguments)) is None:
            give_back(made)
            return None
        made.append(undo)
    return made


def give_back(made: Sequence[Undo]) -> None:
    for undo in reversed(made):
        undo()
