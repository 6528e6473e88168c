"""The statements that only a block of GPU threads has. Every thread of the block runs each."""

from dataclasses import dataclass
from typing import TypeAlias

from canela.ir.scalar import Buffer, Expr, Variable
from canela.types.sizes import Symbol


@dataclass(frozen=True, slots=True)
class ThreadIndex:
    """Gives `symbol` the thread's number within its block."""

    symbol: Symbol


@dataclass(frozen=True, slots=True)
class Declare:
    """An array of each thread's own or, if `shared`, one for the whole block."""

    buffer: Buffer
    count: int
    shared: bool


@dataclass(frozen=True, slots=True)
class Barrier:
    """Waits for the block. What any thread wrote before it, all can read after it."""


@dataclass(frozen=True, slots=True)
class Exchange:
    """Sets `variable` to the `value` of the thread whose number differs in the bit `distance`."""

    variable: Variable
    value: Expr
    distance: int


Collective: TypeAlias = ThreadIndex | Declare | Barrier | Exchange
