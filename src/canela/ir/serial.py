"""The statements that only a serial kernel has: one that runs a program's own loops, in order."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from canela.errors import Location
from canela.ir.scalar import Buffer, Cell, Expr
from canela.types.sizes import Size, Symbol


@dataclass(frozen=True, slots=True)
class Let:
    """Gives `symbol` the value of an int64, for the rest of the body."""

    symbol: Symbol
    value: Expr
    is_exact: bool = False
    """The value is a size that is known not to wrap."""


@dataclass(frozen=True, slots=True)
class Subscript:
    """Gives `symbol` the place in `range(size)` to which an index points, with -1 as the last."""

    symbol: Symbol
    index: Expr
    size: Expr
    failure: int | None
    """Reported with the index and the size. It is None if the index cannot be out of bounds."""
    wraps: bool = True
    """Whether the index may be negative."""


@dataclass(frozen=True, slots=True)
class Put:
    cell: Cell
    value: Expr
    location: Location | None = None


class Access(NamedTuple):
    """Its position may have counters that sweep over a part of the array."""

    cell: Cell
    writes: bool
    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """Hands one of the kernel's failures to the host. Unless it only warns, the kernel ends."""

    failure: int
    details: tuple[Expr, ...]
    warns: bool


@dataclass(frozen=True, slots=True)
class Reserve:
    """Makes sure that a movable buffer has room. Its contents are lost."""

    buffer: Buffer
    bytes: Size
    anew: bool = False
    """It may hold the caller's memory, which it must let go of."""


@dataclass(frozen=True, slots=True)
class Exchange:
    """Two movable buffers trade their memory."""

    first: Buffer
    second: Buffer


Serial: TypeAlias = Let | Subscript | Put | Report | Reserve | Exchange


@dataclass(frozen=True, slots=True)
class Memory:
    """A serial kernel's buffers, beyond those whose addresses it is given."""

    movable: tuple[Buffer, ...]
    """The driver's blocks, by reference."""
    stack: tuple[tuple[Buffer, int], ...]
    """Each with its number of elements."""
    kin: tuple[tuple[Buffer, ...], ...]
    """The sets of buffers that may be the same memory at different times."""
