"""The places at which a function can stop and go on, and the state that it has there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType
from typing import Any

from canela.capture.staging.flow import Flow
from canela.errors import Location


class Kind(Enum):
    JOIN = auto()
    """Where paths meet, or a loop is left."""
    WHILE = auto()
    FOR = auto()
    TEST = auto()
    """Before a conditional jump, whose verdict is on top of the stack."""
    RETURNED = auto()
    """After a call, whose result is on top of the stack."""


@dataclass(frozen=True, eq=False, slots=True)
class Point:
    kind: Kind
    node: int
    """In the function's `Flow`."""
    depth: int
    """Of the stack."""
    live: tuple[str, ...]
    location: Location
    ways: tuple[int, ...] = ()
    """For a test, the nodes that follow if it is false and if it is true."""
    cursor: int = 0
    """For a `for`, the place of its iterator in the stack."""


@dataclass(eq=False, slots=True)
class Layout:
    flow: Flow
    variables: tuple[str, ...]
    returning: set[int]
    """The nodes from which the function can still return. The others can only raise."""
    assigned: Callable[[Iterable[int]], frozenset[str]]
    """The variables that these nodes set."""
    resumed: Callable[[], CodeType] = field(init=False)
    """Code that takes the variables, a point and the stack, and runs to its next `Stop`."""


@dataclass(frozen=True, slots=True)
class Stop:
    point: Point
    variables: dict[str, Any]
    """The live ones."""
    stack: tuple[Any, ...]
