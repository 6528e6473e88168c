"""Native functions that read or change a setting of the process, as library code often does."""

import os
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.values.context import unsupported
from canela.capture.kinds import ABSENT, name_of
from canela.capture.recorder import Recorder

_READERS = (sys.getrecursionlimit, sys.getdefaultencoding, sys.getfilesystemencoding, os.cpu_count)
"""Only calls that no traced function can make change their answers."""


def _read(function: Callable[[], Any], recorder: Recorder) -> Any:
    return recorder.read(function(), f"{recorder.script.constant(function)}()", name_of(function))


def context_value(recorder: Recorder, variable: ContextVar[Any], *default: Any) -> Any:
    """`variable.get(*default)`."""
    script, holder = recorder.script, recorder.pin(variable, variable.name).expression
    if not default:
        return recorder.read(variable.get(), f"{holder}.get()", variable.name)
    fetch = f"{holder}.get({script.constant(ABSENT)})"
    if (value := variable.get(ABSENT)) is not ABSENT:
        return recorder.read(value, fetch, variable.name)
    script.require(f"{fetch} is {script.constant(ABSENT)}")
    return default[0]


def check_error_modes(modes: Iterable[Any]) -> None:
    if any(isinstance(mode, str) and mode not in ("ignore", "warn") for mode in modes):
        raise unsupported(
            "Compiled code does not report floating-point errors, as np.errstate asks here.",
            "Test the result with canela.check(np.isfinite(...), ...).",
        )


def _error_modes(recorder: Recorder) -> Any:
    """A trace has a state of its own, which starts as the caller's."""
    constant = recorder.script.constant
    recorder.script.require(f"{constant(np.geterr)}() == {constant(recorder.error_modes)}")
    return np.geterr()


def _set_error_modes(recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
    check_error_modes((*args, *kwargs.values()))
    before = _error_modes(recorder)
    np.seterr(*args, **kwargs)
    if not recorder.error_states:  # Else the end of the `with` undoes it.
        statement = f"{recorder.script.constant(partial(np.seterr, *args, **kwargs))}()"
        recorder.effects.add(recorder.effect("`np.seterr`", statement))
    return before


HANDLERS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_read, function) for function in _READERS},
    np.geterr: _error_modes,
    np.seterr: _set_error_modes,
}
