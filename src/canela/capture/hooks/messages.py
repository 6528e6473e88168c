"""`print`, logging and warnings, which are replayed on each call once the program has run."""

import logging
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from types import FrameType, FunctionType
from typing import Any

from canela.arrays.values.context import unsupported
from canela.capture.dispatcher import failures
from canela.capture.hooks import copying
from canela.capture.hooks.exposure import adopt
from canela.capture.kinds import container_base, is_rewritten, is_stateless
from canela.capture.recorder import Recorder

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_CONVERSION = re.compile(r"%[^a-zA-Z%]*([a-zA-Z])|%%")
_RELAY = compile("lambda call, args, options: call(*args, **options)", "", "eval").co_consts[0]


class _Text(str):
    """What an object read as. That stands for its `repr` too."""

    __repr__ = str.__str__


def _as_now(recorder: Recorder, value: Any, conversion: str = "s") -> Any:
    """What to show later so that it reads as `value` does at this point."""
    if is_stateless(value) or isinstance(value, tuple) or container_base(type(value)):
        return copying.duplicate(recorder, value, {})
    if conversion not in "sr":
        raise unsupported(
            f"this formats a {type(value).__name__} with %{conversion}.", "Convert it to a number."
        )
    return _Text(recorder.call(str if conversion == "s" else repr, (value,), {}))


def _relay(level: int) -> Callable[..., Any]:
    """Makes a call from the place that `stacklevel=level` names, for a record or a warning."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        level -= is_rewritten(frame.f_code)
        if level <= 0 and is_rewritten(code := frame.f_code):
            place = {"co_filename": code.co_filename, "co_firstlineno": frame.f_lineno}
            return FunctionType(_RELAY.replace(co_name=code.co_name, **place), frame.f_globals)
        frame = frame.f_back
    return partial(_from_caller, level)


def _from_caller(level: int, call: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    """The place is so many frames outside the jitted function."""
    frame: Any = sys._getframe()
    while str(frame.f_globals.get("__name__")).startswith("canela."):
        frame, level = frame.f_back, level + 1
    call(*args, **options, stacklevel=level)


def _replay(recorder: Recorder, function: Any, args: tuple[Any, ...], options: Any) -> None:
    level = options.pop("stacklevel", 1)
    call = f"{recorder.script.constant(_relay(level))}({recorder.script.constant(function)}"
    recorder.effects.settle()
    recorder.effects.add(
        recorder.effect(f"`{function.__name__}`", call + ", {}, {})", args, options)
    )


def _print(recorder: Recorder, /, *args: Any, **options: Any) -> None:
    _replay(recorder, print, tuple(_as_now(recorder, each) for each in args), options)


def _log(function: Any, kept: int, recorder: Recorder, /, *args: Any, **options: Any) -> None:
    """The first `kept` arguments, the logger and the level, are passed on as they are."""
    if options.get("exc_info") or options.get("stack_info"):
        raise unsupported(
            "this logs a traceback, and a compiled function has no frames to show.",
            "Log it outside the jitted function.",
        )
    message, *values = args[kept:]
    found = _CONVERSION.findall(message) if isinstance(message, str) else []
    conversions = chain(filter(None, found), repeat("s"))
    shown = map(partial(_as_now, recorder), values, conversions)
    if extra := options.get("extra"):
        options["extra"] = copying.duplicate(recorder, extra, {})
    _replay(recorder, function, (*args[:kept], _as_now(recorder, message), *shown), options)


def _get_logger(recorder: Recorder, name: str | None = None) -> Any:
    return adopt(recorder, logging.getLogger(name))


def _warn(recorder: Recorder, message: Any, category: Any = None, stacklevel: int = 1) -> None:
    if recorder.ignoring_warnings:
        raise unsupported("A warning cannot be issued under catch_warnings.", "Move it out.")
    if isinstance(message, Warning):
        category = type(message)
    text = recorder.call(str, (message,), {})
    if recorder.managers or failures.is_under_try():
        _require_no_error_filter(recorder)
    _replay(recorder, warnings.warn, (text, category), {"stacklevel": stacklevel})


def _require_no_error_filter(recorder: Recorder) -> None:
    if _may_raise():
        raise unsupported(
            "a filter may turn this warning into an error, which the `try` or `with` would see.",
            "Give the warning outside of that statement.",
        )
    recorder.script.require(f"not {recorder.script.constant(_may_raise)}()")


def _may_raise() -> bool:
    return any(action == "error" for action, *_ in warnings.filters)


class _Ignoring:
    """`catch_warnings`. Compiled code issues none of NumPy's, so there is nothing to ignore."""

    def __init__(self, recorder: Recorder, **options: Any) -> None:
        if options.get("record") or options.get("action") not in (None, "ignore"):
            raise unsupported("Warnings can be ignored, but not caught.", "Catch them outside.")
        self._recorder = recorder
        recorder.trace.ignores_warnings = lambda: recorder.ignoring_warnings > 0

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
    print: _print,
    **{
        getattr(owner, name): partial(_log, getattr(owner, name), is_method + (name == "log"))
        for is_method, owner in enumerate((logging, logging.Logger))
        for name in _LEVELS
    },
    logging.getLogger: _get_logger,
    warnings.warn: _warn,
    warnings.catch_warnings: _Ignoring,
    warnings.simplefilter: _filter,
    warnings.filterwarnings: _filter,
}
