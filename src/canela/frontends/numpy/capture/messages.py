"""`print`, logging and warnings, which are replayed on each call once the program has run."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from canela.frontends.numpy.capture import calls, copying
from canela.frontends.numpy.capture.kinds import container_base, is_stateless, running_frame
from canela.frontends.numpy.capture.recorder import Recorder
from canela.frontends.numpy.context import unsupported

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def _as_now(recorder: Recorder, value: Any) -> Any:
    """What to show later so that it reads as `value` does at this point."""
    if is_stateless(value) or isinstance(value, tuple) or container_base(type(value)):
        return copying.duplicate(recorder, value, {})
    return calls.call(recorder, str, (value,), {})


def _replay(function: Any, kept: int, recorder: Recorder, /, *args: Any, **options: Any) -> None:
    """The first `kept` arguments are passed on as they are, and the others are shown."""
    recorder.allow_effect(f"`{function.__name__}`")
    shown = (_as_now(recorder, each) for each in args[kept:])
    recorder.replays.append((function, (*args[:kept], *shown), options))


def _get_logger(recorder: Recorder, name: str | None = None) -> Any:
    return calls.adopt(recorder, logging.getLogger(name))


def _warn(recorder: Recorder, message: Any, category: Any = None, stacklevel: int = 1) -> None:
    if recorder.ignoring_warnings:
        raise unsupported("A warning cannot be issued under catch_warnings.", "Move it out.")
    recorder.allow_effect("`warn`")
    if isinstance(message, Warning):
        category = type(message)
    frame, text = running_frame(), calls.call(recorder, str, (message,), {})
    place = (frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__"))
    issue = partial(warnings.warn_explicit, text, category or UserWarning, *place, {})
    recorder.replays.append((issue, (), {}))


class _Ignoring:
    """`catch_warnings`. Compiled code issues none of NumPy's, so there is nothing to ignore."""

    def __init__(self, recorder: Recorder, **options: Any) -> None:
        if options.get("record") or options.get("action") not in (None, "ignore"):
            raise unsupported("Warnings can be ignored, but not caught.", "Catch them outside.")
        self._recorder = recorder

    def __enter__(self) -> None:
        self._recorder.ignoring_warnings += 1

    def __exit__(self, *_: object) -> None:
        self._recorder.ignoring_warnings -= 1


def _filter(recorder: Recorder, action: str, *_: Any, **__: Any) -> None:
    if action != "ignore" or not recorder.ignoring_warnings:
        raise unsupported(
            "A warning filter can only ignore, and only under warnings.catch_warnings().",
            "Set the filter outside the jitted function.",
        )


HANDLERS: dict[Any, Callable[..., Any]] = {
    print: partial(_replay, print, 0),
    **{getattr(logging, name): partial(_replay, getattr(logging, name), 0) for name in _LEVELS},
    **{
        method: partial(_replay, method, 1)
        for method in (getattr(logging.Logger, name) for name in _LEVELS)
    },
    logging.getLogger: _get_logger,
    warnings.warn: _warn,
    warnings.catch_warnings: _Ignoring,
    warnings.simplefilter: _filter,
    warnings.filterwarnings: _filter,
}
