"""What the driver asks of a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from canela.types.dtypes import DType


class Operand(NamedTuple):
    """An array in C order, in a device's memory."""

    address: int
    shape: tuple[int, ...]
    dtype: DType


class Function(NamedTuple):
    """A kernel that is loaded on a device."""

    handle: Any
    threads: int
    """In each block."""


class Dispatch(NamedTuple):
    """One launch on a grid of one dimension."""

    function: Function
    blocks: int
    """From 1 to the device's `most_blocks`."""
    arguments: tuple[int, ...]
    """Addresses and then sizes, each passed as 8 bytes."""


class Invocation(NamedTuple):
    """A call of a library, with all its arguments prepared."""

    queue: Callable[[], None]
    replayable: bool = True
    """Whether it only queues work, so that the device may repeat that without calling it."""


Command: TypeAlias = Dispatch | Invocation
"""A device meets an `Invocation` only if its own target puts library routines in the plan."""


class Device(Protocol):
    """Memory, and one queue whose commands run in order. An address is an int."""

    @property
    def most_blocks(self) -> int: ...

    def current(self) -> AbstractContextManager[Any]:
        """Every other method is called inside this, and by one thread at a time."""

    def allocate(self, size: int) -> int:
        """At least one byte, aligned to 256. Raises MemoryError if there is no room."""

    def free(self, address: int) -> None:
        """Queued commands may still use the memory, so this waits for them."""

    def copy_in(self, target: int, source: int, size: int) -> None:
        """From the host, whose memory may change as soon as this returns."""

    def copy_out(self, target: int, source: int, size: int) -> None:
        """To the host, after all that is queued. It returns when the bytes are there."""

    def record(self, commands: Sequence[Any]) -> Callable[[], None]:
        """A function that queues each `Command`. The driver keeps it, and may call it often."""
