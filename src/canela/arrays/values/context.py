"""The trace in progress, and the line of the user's code that it has reached."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from functools import cache
from types import FrameType

import numpy as np

from canela import errors
from canela.arrays.values.ledger import Ledger
from canela.errors import LimitError, Location, TracingError, UnsupportedError
from canela.graph import builder

OPERATION_LIMIT = 250_000
"""The most NumPy operations that the user's code may make in one trace."""

MOST_UNROLLED = 50_000
"""The operations that one loop may unroll into. Each takes some tenths of a millisecond."""

_NODES_PER_OPERATION = 16
_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (errors, np))

ACTIVE: ContextVar[Ledger | None] = ContextVar("trace", default=None)


def active() -> Ledger | None:
    return ACTIVE.get()


def tracing() -> Ledger:
    """The active trace, for an operation on a traced value."""
    if (trace := ACTIVE.get()) is None:
        raise escaped()
    return trace


@cache
def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def _user_location(frame: FrameType | None) -> Location | None:
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)


def locate() -> None:
    """Begin an operation: new nodes get the user's line, and the operation counts to the limit."""
    trace, caller = tracing(), sys._getframe(1).f_back
    current = builder.current()
    current.location = _user_location(caller)
    if caller is not None and not is_library_file(caller.f_code.co_filename):
        trace.operations += 1
    if max(trace.operations, len(current.nodes) // _NODES_PER_OPERATION) > OPERATION_LIMIT:
        raise LimitError(
            f"the function makes more than {OPERATION_LIMIT:,} NumPy operations.",
            "Loop over ranges and arrays, which needs no unrolling, or compile only a part.",
            current.location,
        )


def require_few_items(count: int) -> None:
    """For the items of an array that Python wants as objects, each of which takes an operation."""
    if count > MOST_UNROLLED:
        raise LimitError(
            f"this takes {count:,} items of an array one by one. The limit is {MOST_UNROLLED:,}.",
            "Use NumPy's functions on the array, or write a `for` over it.",
            here(),
        )


def here() -> Location | None:
    return _user_location(sys._getframe())


def unsupported(problem: str, cure: str = "") -> UnsupportedError:
    return UnsupportedError(problem, cure, here())


def escaped() -> TracingError:
    return TracingError(
        "this value was made while a function, branch or loop body was being compiled, "
        "and it has no contents outside of it.",
        "Return the value from that function rather than storing it.",
        here(),
    )
