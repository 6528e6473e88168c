"""Batcher's bitonic networks, on a block of items that a few vectors hold.

Every comparison is between two whole vectors. Shuffles first bring the smaller places of each pair
into one vector and their partners into another. The items return to their lanes only at the end.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from canela.ir import scalar
from canela.ir.loops import Assign, Body
from canela.ir.scalar import Expr, select
from canela.targets.cpu.schedule.frame import Frame

Item: TypeAlias = tuple[Expr, ...]
"""A key that is never NaN, and perhaps a second that breaks ties."""


class _Register(NamedTuple):
    places: tuple[int, ...]
    """In the block, for each lane."""
    item: Item


def precedes(a: Item, b: Item) -> Expr:
    less = a[0] < b[0]
    return less | (scalar.equal(a[0], b[0]) & precedes(a[1:], b[1:])) if a[1:] else less


def ordered(a: Item, b: Item) -> tuple[Item, Item]:
    if not a[1:]:
        return (scalar.apply("min", *a, *b),), (scalar.apply("max", *b, *a),)
    kept, pairs = precedes(a, b), [*zip(a, b, strict=True)]
    return tuple(select(kept, x, y) for x, y in pairs), tuple(select(kept, y, x) for x, y in pairs)


def sort(frame: Frame, vectors: Sequence[Item], width: int) -> tuple[Body, list[Item]]:
    """The statements, and the vectors after them. Both counts are powers of two, from 2 up."""
    masks = []
    for level in range((len(vectors) * width).bit_length() - 1):
        masks += [(2 << level) - 1, *_halvings(1 << level)]
    return _run(frame, vectors, width, masks)


def sort_bitonic(frame: Frame, vectors: Sequence[Item], width: int) -> tuple[Body, list[Item]]:
    """Likewise, for items that rise and then fall."""
    return _run(frame, vectors, width, _halvings(len(vectors) * width))


def _halvings(count: int) -> list[int]:
    return [count >> k for k in range(1, count.bit_length())]


def _run(
    frame: Frame, vectors: Sequence[Item], width: int, masks: Sequence[int]
) -> tuple[Body, list[Item]]:
    """For each mask in turn, every `place` is put in order with `place ^ mask`."""
    homes = [tuple(range(k * width, (k + 1) * width)) for k in range(len(vectors))]
    block = [*map(_Register, homes, vectors)]
    body: list[Assign] = []

    def held(value: Expr) -> Expr:
        """So that the code goes stage by stage, which needs the fewest registers."""
        body.append(Assign(frame.variable("item", value.dtype, width), value))
        return scalar.read(body[-1].variable)

    for mask in masks:
        compared: list[_Register] = []
        for lower in _lower_places(block, mask):
            places = lower, tuple(place ^ mask for place in lower)
            items = ordered(*(_gather(block, each) for each in places))
            compared += map(_Register, places, (tuple(map(held, item)) for item in items))
        block = sorted(compared, key=lambda register: min(register.places))
    return tuple(body), [_gather(block, home) for home in homes]


def _lower_places(block: Sequence[_Register], mask: int) -> list[tuple[int, ...]]:
    """The lesser of each two places, in vectors, and in the lane where it now is if that is free.

    Two neighbouring registers always hold one range of places, so no vector has more sources.
    """
    found = []
    for first, second in zip(block[::2], block[1::2], strict=True):
        if mask >= 2 * len(first.places):
            found += [x.places for x in (first, second) if x.places[0] < x.places[0] ^ mask]
        else:
            others = (place for place in second.places if place < place ^ mask)
            found.append(tuple(p if p < p ^ mask else next(others) for p in first.places))
    return found


def _gather(block: Sequence[_Register], places: tuple[int, ...]) -> Item:
    first, *others = (x for x in block if not set(x.places).isdisjoint(places))
    if first.places == places:
        return first.item
    (second,) = others or [first]
    picks = tuple(map((first.places + second.places).index, places))
    return tuple(scalar.shuffle(a, b, picks) for a, b in zip(first.item, second.item, strict=True))
