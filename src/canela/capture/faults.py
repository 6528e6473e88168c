"""Tells Canela's own failures from the errors that NumPy would have raised too.

The first kind must never reach the user's `except`, nor the user: they are refusals.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

from canela.capture.kinds import is_library, is_rewritten, position
from canela.errors import CanelaError, Location, UnsupportedError, VerificationError

_SLIPS = (AssertionError, AttributeError, KeyError, NameError, NotImplementedError)
"""What NumPy does not raise for its arguments, unless it says so with `raise`."""
_MISMATCHES = ("unexpected keyword argument", "positional arguments but", "positional argument but")
_REPORT = "This is a fault in Canela. Please report it, with the function and its arguments."


def as_refusal(error: Exception) -> CanelaError | None:
    """For an error out of one of Canela's array functions: the refusal that it amounts to."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if not str(frame.f_globals.get("__name__")).startswith("canela."):
        return None
    if type(error) is TypeError and any(words in str(error) for words in _MISMATCHES):
        return _ArgumentsError(
            f"Canela does not compile a call with these arguments: {str(error).lstrip('_')}.",
            "Leave out that argument, or make the call outside the compiled function.",
        )
    if type(error) in _SLIPS and not str(error).startswith(("'numpy.", "attribute ")):
        return _fault(error, None)
    return None


class _ArgumentsError(UnsupportedError, TypeError):
    """NumPy may well refuse them too, with a TypeError."""


def _fault(error: Exception, location: Location | None) -> VerificationError:
    return VerificationError(f"compiling failed with {error!r}.", _REPORT, location)


@contextmanager
def faults_as_refusals(location: Location | None) -> Iterator[None]:
    try:
        yield
    except (CanelaError, MemoryError, OSError):
        raise
    except Exception as error:
        raise _fault(error, location) from error


def error_trail(error: BaseException) -> list[tuple[CodeType, tuple[int | None, ...]]]:
    """As `CanelaError.trail`, for an error that has ended a trace."""
    found, entry = [], error.__traceback__
    while entry is not None:
        if is_rewritten(code := entry.tb_frame.f_code):
            found.append((code, position(code, entry.tb_lasti)))
        entry = entry.tb_next
    return found[::-1]


def origin(error: BaseException) -> Location | None:
    """The innermost line of the user's that an error has passed."""
    lines = [
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(str(frame.f_globals.get("__name__")))
    ]
    return lines[-1] if lines else None
