"""Index arithmetic: scalar, or with a value for each lane."""

from collections.abc import Callable
from typing import NamedTuple

from canela.targets.cpu.render.writer import Value, Writer, integer
from canela.types import sizes
from canela.types.sizes import Operation, Size, Symbol


def fits_32_bits(size: Size) -> bool:
    """Whether the value, and every operand that must not wrap on the way to it, is small."""
    limit = 2**31 - 1
    operands = (
        x for a in sizes.atoms_of(size) if isinstance(a, Operation) for x in (a.left, a.right)
    )
    return (
        sizes.nonnegative(limit - size)
        and sizes.nonnegative(size + limit)
        and all(map(fits_32_bits, operands))
    )


class Unclamped(NamedTuple):
    offset: Size
    room: Size
    """For so many values of the counter, from the present one on, it is the true offset."""


def unclamped(offset: Size, counter: Symbol) -> Unclamped | None:
    """For an offset with a term `min(counter, limit)`, whose limit is not a number."""
    for (atom, *others), factor in () if isinstance(offset, int) else offset.terms:
        if isinstance(atom, Operation) and atom.kind == "min" and factor == 1 and not others:
            moving, limit = atom.left, atom.right
            if counter in sizes.symbols_of(limit):
                moving, limit = limit, moving
            if moving == counter and not isinstance(limit, int):
                return Unclamped(offset - atom + counter, limit - counter + 1)
    return None


def evaluate(
    out: Writer,
    size: Size,
    element: str,
    lookup: Callable[[Symbol], Value],
    known: dict[Size, Value],
) -> Value:
    """`known` is shared by evaluations with the same `element` and `lookup`."""

    def value_of(part: Size) -> Value:
        if isinstance(part, int):
            return integer(part, element)
        if part not in known:
            known[part] = compute(part)
        return known[part]

    def compute(part: sizes.Symbolic) -> Value:
        if isinstance(part, Symbol):
            value = lookup(part)
            return value if value.element == element else out.cast("trunc", value, element)
        if isinstance(part, Operation):
            left, right = value_of(part.left), value_of(part.right)
            return (
                _divide(out, part, left, right)
                if part.kind == "//"
                else out.intrinsic(f"s{part.kind}", left, right)
            )
        if part.constant:
            return out.binary("add", value_of(part - part.constant), value_of(part.constant))
        total = None
        for (first, *others), factor in part.terms:
            term = value_of(first)
            for other in [*others, *([factor] if factor != 1 else [])]:
                term = out.binary("mul", term, value_of(other))
            total = term if total is None else out.binary("add", total, term)
        assert total is not None
        return total

    return value_of(size)


def _divide(out: Writer, quotient: Operation, left: Value, right: Value) -> Value:
    one = integer(1, right.element)
    if not sizes.nonnegative(quotient.right - 1):
        right = out.intrinsic("smax", right, one)
    if isinstance(divisor := quotient.right, int) and divisor & (divisor - 1) == 0:
        return out.binary("ashr", left, integer(divisor.bit_length() - 1, left.element))
    if sizes.nonnegative(quotient.left):
        return _quotient(out, left, right, quotient.right)
    # Rounding down: for negative x, x // d is ~(~x // d).
    sign = out.binary("ashr", left, integer(int(left.element[1:]) - 1, left.element))
    positive = out.binary("xor", left, sign)
    return out.binary("xor", _quotient(out, positive, right, quotient.right), sign)


def _quotient(out: Writer, left: Value, right: Value, divisor: Size) -> Value:
    """LLVM moves all that it derives from a division by an unknown into the innermost loop, lest
    the division trap."""
    result = out.binary("udiv", left, right)
    return result if isinstance(divisor, int) else out.opaque(result)
