"""Hoists checks: finds the run of passes in which a loop's subscripts need none.

Those passes get a body of their own, with no checks, wrapping or clamping. The others, at the
borders or on the way to an error, keep the body that they had.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import Any

from canela.ir import scalar
from canela.ir.loops import Assign, Body, If, Repeat, walk
from canela.ir.scalar import Expr, Variable, index, select
from canela.ir.serial import Let, Subscript
from canela.plan.serial.passes import effects
from canela.plan.serial.passes.facts import Facts, Symbols, operations_in
from canela.plan.serial.passes.folding import TRUE, as_size, implied
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Operation, Size, Symbol

_SMALL = 2**30
"""Numbers that are read from data are tested to be below this, so that their products are tame."""
_ENDLESS = 2**62
_TYPICAL_DIMENSION, _TYPICAL_OFFSET = 1000, 2
_MOST_WISHES = 24


@dataclass
class Interior:
    """The passes from the greatest of `lows` up to the least of `highs`, if all `tests` hold."""

    facts: Facts
    lows: list[Size] = field(default_factory=list)
    highs: list[Size] = field(default_factory=list)
    tests: list[Expr] = field(default_factory=list)
    crossings: list[Size] = field(default_factory=list)
    """Passes that do not belong to it."""

    @property
    def is_everything(self) -> bool:
        return not (self.lows or self.highs or self.tests or self.crossings)


def interior(loop: Repeat, symbols: Symbols) -> Interior:
    found, invariants = Interior(Facts(symbols)), effects.invariants(loop)
    kept = invariants | {loop.counter}
    inner = {x.counter for x in walk(loop.body) if isinstance(x, Repeat) and not x.going}
    for wish, is_check in dict.fromkeys(_wishes(loop, found.facts)):
        if not all(sizes.symbols_of(gap) <= kept | inner for gap in wish):
            continue
        gaps = [x for gap in wish if (x := sizes.lower_bound(gap, kept)) is not None]
        is_likely = all(_is_likely(gap, loop, symbols, is_check) for gap in gaps)
        if len(gaps) == len(wish) and is_likely and len(found.facts.gaps) < _MOST_WISHES:
            _grant(found, wish, gaps, loop)
    return found


def _wishes(loop: Repeat, facts: Facts) -> Iterator[tuple[tuple[Size, ...], bool]]:
    """Sizes that had better be zero or more, and whether anything else would be an error."""
    for statement in walk(loop.body):
        indices = [k for x in effects.own_accesses(statement) for k in x.cell.position]
        if isinstance(statement, Subscript):
            position, size = as_size(statement.index), as_size(statement.size)
            assert position is not None
            assert size is not None
            indices.append(position)
            is_negative = sizes.nonnegative(-1 - position)
            place = position + size if is_negative else position
            yield (place, size - 1 - place), True
        if isinstance(statement, If) and loop.counter in statement.condition.uses:
            yield from (((x,), False) for x in _border_test(statement, loop, facts))
        for atom in (atom for position in indices for atom in operations_in(position)):
            if wish := _for_operation(atom, loop):
                yield wish, False


def _border_test(branch: If, loop: Repeat, facts: Facts) -> Iterator[Size]:
    """The side of a test of the counter that most passes take."""
    for holds in (True, False):
        gaps = implied(branch.condition, holds, facts)
        yield from (gap for gap in gaps if loop.counter in sizes.symbols_of(gap))


def _for_operation(atom: Operation, loop: Repeat) -> tuple[Size, ...]:
    """What makes a clamp, or a remainder that wraps round an axis, leave the counter alone."""
    moving, fixed = atom.left, atom.right
    if atom.kind != "//" and loop.counter in sizes.symbols_of(fixed):
        moving, fixed = fixed, moving
    if sizes.coefficient(moving, loop.counter) not in (1, -1):
        return ()
    if atom.kind != "//":
        return (fixed - moving if atom.kind == "min" else moving - fixed,)
    if loop.count is None or not sizes.nonnegative(fixed - loop.count):
        return ()
    # The algebra spells `(i - 1) // 8` as `(i + 7) // 8 - 1`.
    middle = sizes.substitute(moving, {loop.counter: loop.count // 2})
    rest = moving - fixed if sizes.nonnegative(middle - fixed) else moving
    return rest, fixed - 1 - rest


def _is_likely(gap: Size, loop: Repeat, symbols: Symbols, is_check: bool) -> bool:
    """Whether it holds in most passes. A check does unless that is plainly false."""
    if loop.count is None:
        slope = sizes.coefficient(gap, loop.counter)
        return not sizes.nonnegative(-1 - gap) and (
            is_check or (isinstance(slope, int) and slope < 0)
        )
    for eighths in (4,) if is_check else (1, 7):
        sample = sizes.substitute(gap, {loop.counter: eighths * loop.count // 8})
        sample = sizes.substitute(sample, dict.fromkeys(symbols.dimensions, _TYPICAL_DIMENSION))
        if not is_check:
            if not symbols.counters.isdisjoint(sizes.symbols_of(sample)):
                return False
            others = dict.fromkeys(sizes.symbols_of(sample), _TYPICAL_OFFSET)
            sample = sizes.substitute(sample, others)
        if sizes.nonnegative(-1 - sample):
            return False
    return True


def _grant(found: Interior, wish: Sequence[Size], gaps: Sequence[Size], loop: Repeat) -> None:
    facts, counter = found.facts.copy(), loop.counter
    slopes = [x for gap in gaps if (x := sizes.coefficient(gap, counter)) is not None]
    is_stepped = any(not isinstance(slope, int) for slope in slopes)
    if len(slopes) < len(gaps) or (is_stepped and loop.count is None):
        return
    large: list[Symbol] = []
    named = sizes.symbols_of(*gaps) - facts.limits.keys()
    for symbol in sorted(named, key=lambda x: (-facts.magnitude(x), x.text)):
        if not facts.are_tame(*wish, *gaps):
            facts.limits[symbol] = _SMALL
            large.append(symbol)
    if not facts.are_tame(*wish, *gaps):
        return
    for symbol in large:
        if symbol is counter:
            found.highs.append(_SMALL)
        else:
            found.tests.append((index(symbol) >= -_SMALL) & (index(symbol) <= _SMALL))
    for gap, slope in zip(gaps, slopes, strict=True):
        first = gap - slope * counter
        if facts.proves(gap):
            continue
        if not isinstance(slope, int):
            assert loop.count is not None
            last = scalar.apply("min", index(loop.count), _SMALL) - 1
            found.highs.append(_SMALL)
            found.tests += (index(first) >= 0, index(first) + index(slope) * last >= 0)
        elif slope > 0:
            found.lows.append(-(first // slope))
        elif slope < 0:
            found.highs.append(first // -slope + 1)
        else:
            found.tests.append(index(first) >= 0)
        facts.assume([gap])
    found.facts = facts


def split(
    loop: Repeat,
    inside: Interior,
    fast: Callable[[Size, Any], Body],
    variable: Callable[..., Variable],
) -> Body:
    """The loop, with `fast(start, stop)` for the passes of the interior."""
    if inside.is_everything:
        return fast(loop.start, loop.count)
    fresh, stop = inside.facts.symbols.fresh, _ENDLESS if loop.count is None else loop.count
    low, high, start, middle, end = (fresh() for _ in range(5))
    holds = reduce(and_, dict.fromkeys(inside.tests), TRUE)
    highest = reduce(_least, map(index, dict.fromkeys([stop, *inside.highs])))
    lowest = reduce(_greatest, map(index, dict.fromkeys([loop.start, *inside.lows])))
    bounds = Let(low, lowest), Let(high, select(holds, highest, index(loop.start)))
    slow = replace(loop, start=middle, count=end, role="rare")
    if not (inside.lows or inside.crossings):
        after = Let(middle, _greatest(index(high), index(low))), Let(end, index(stop))
        return (*bounds, *after, *fast(low, middle), slow)

    # Each round takes a run of fast passes and then one of slow ones. Either may be empty.
    position, more = variable(INT64), variable(BOOL)
    is_early, limit = index(start) < index(low), index(high)
    for crossing in map(index, inside.crossings):
        limit = select(index(start) <= crossing, _least(limit, crossing), limit)
    resume = select(is_early, index(low), index(middle) + 1)
    is_over = (index(high) <= index(middle)) | (index(high) <= index(low))
    has_more = index(end) < index(stop)
    each_round = (
        Let(start, scalar.read(position)),
        Let(middle, select(is_early, index(start), _greatest(limit, index(start)))),
        Let(end, select(is_over, index(stop), resume)),
        *fast(start, middle),
        slow,
        Assign(position, index(end)),
        Assign(more, has_more & scalar.read(loop.going) if loop.going else has_more),
    )
    rounds = Repeat(inside.facts.symbols.counter(None), None, more, each_round, role="frame")
    return (*bounds, Assign(position, index(loop.start)), Assign(more, TRUE), rounds)


def _least(a: Expr, b: Expr) -> Expr:
    return scalar.apply("min", a, b)


def _greatest(a: Expr, b: Expr) -> Expr:
    return scalar.apply("max", a, b)
