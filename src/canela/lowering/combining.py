"""How reductions combine two elements, whatever the loop around them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from canela.catalogue import CATALOGUE
from canela.graph.staged import Unrolled
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.types import dtypes
from canela.types.dtypes import INT32, INT64, DType

T = TypeVar("T")
Candidate = tuple[Expr, Expr]
"""An extreme value and its position."""


def identity(kind: str, dtype: DType) -> Expr:
    low, high = dtypes.limits(dtype)
    start = {"add": 0, "multiply": 1, "maximum": low, "argmax": low}.get(kind, high)
    return scalar.constant(start, dtype)


def combine(kind: str, a: Expr, b: Expr) -> Expr:
    return CATALOGUE[kind].expand([a, b])


def accumulate(a: Expr, b: Expr, total: Expr) -> Expr:
    """One step of a dot product."""
    return scalar.muladd(a, b, total) if dtypes.is_float(a.dtype) else a * b + total


def beats(kind: str, new: Expr, best: Expr) -> Expr:
    """Whether `new` is strictly more extreme, where NaN is the most extreme of all."""
    low, high = (best, new) if kind == "argmax" else (new, best)
    if new.dtype == dtypes.BOOL:
        return high & ~low
    return ~(high <= low) & scalar.equal(best, best) if dtypes.is_float(new.dtype) else low < high


def choose(better: Expr, new: Candidate, best: Candidate) -> Candidate:
    return scalar.select(better, new[0], best[0]), scalar.select(better, new[1], best[1])


def first_extreme(kind: str, a: Candidate, b: Candidate) -> Candidate:
    """Of two candidates in no known order."""
    return choose(beats(kind, b[0], a[0]) | (~beats(kind, a[0], b[0]) & (b[1] < a[1])), b, a)


def fold_halves(items: Sequence[T], width: int, merge: Callable[[T, T], T]) -> T:
    """Fold as the lanes of a vector of `width` are folded, where the last lanes are missing."""
    while width > 1:
        width //= 2
        items = [
            merge(item, items[k + width]) if k + width < len(items) else item
            for k, item in enumerate(items[:width])
        ]
    return items[0]


def unrolled(reduction: Unrolled, elements: Sequence[Sequence[Expr]]) -> Expr:
    """`elements` has, for each position, the value of each operand."""
    kind, first = reduction.kind, elements[0][0]
    if kind == "dot":
        total = scalar.constant(0, first.dtype)
        for a, b in elements:
            total = accumulate(a, b, total)
        return total
    if kind in ("argmax", "argmin"):
        best = first, scalar.constant(0, INT32)
        for position, (value,) in enumerate(elements[1:], 1):
            best = choose(
                beats(kind, value, best[0]), (value, scalar.constant(position, INT32)), best
            )
        return scalar.convert(best[1], INT64)
    lanes = [value for (value,) in elements[: reduction.lanes]]
    for position, (value,) in enumerate(elements[reduction.lanes :]):
        lanes[position % reduction.lanes] = combine(kind, lanes[position % reduction.lanes], value)
    total = fold_halves(lanes, reduction.lanes, lambda a, b: combine(kind, a, b))
    # A sum starts from +0, so it is never -0.
    return total + 0.0 if kind == "add" and dtypes.is_float(total.dtype) else total
