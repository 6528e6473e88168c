"""`warnings.warn`, and the filters that a function sets for a while."""

import re
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.values.context import unsupported
from canela.capture.dispatcher import failures
from canela.capture.hooks import messages
from canela.capture.kinds import is_rewritten
from canela.capture.recorder import Recorder
from canela.errors import Location
from canela.graph import builder, ops
from canela.types.dtypes import BOOL


def _warn(recorder: Recorder, message: Any, category: Any = None, stacklevel: int = 1) -> None:
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    patterns = [pattern for pattern, kind in _ignored(recorder) if issubclass(category, kind)]
    text = recorder.call(str, (message,), {})
    if None in patterns or (any(patterns) and type(text) is not str):
        raise unsupported("A filter may hide this warning, or make it an error.", "Move it out.")
    if any(not pattern or re.match(pattern, text, re.I) for pattern in patterns):
        return
    if recorder.managers or failures.is_under_try():
        _require_no_error_filter(recorder, category)
    if recorder.session.journals and type(text) is str:
        # Unlike a call, a check lets a later failure start the function again in Python.
        builder.current().location = _place(stacklevel)
        ops.check(ops.constant(False, BOOL), category, partial(str, text))
    else:
        messages.show(recorder, warnings.warn, (text, category), {"stacklevel": stacklevel})


def _ignored(recorder: Recorder) -> list[tuple[str | None, type]]:
    return [each for filters in recorder.ignoring_warnings for each in filters]


def _place(level: int) -> Location:
    """The driver of a branch runs a function in several frames, which count as one."""
    lines: dict[Any, int] = {}
    for frame, line in traceback.walk_stack(sys._getframe()):
        if is_rewritten(code := frame.f_code):
            lines.setdefault((code.co_filename, code.co_firstlineno), line)
    (file, _), line = list(lines.items())[: max(level, 1)][-1]
    return Location(file, line)


def _require_no_error_filter(recorder: Recorder, category: type) -> None:
    if _may_raise(category):
        raise unsupported(
            "a filter may turn this warning into an error, which the `try` or `with` would see.",
            "Give the warning outside of that statement.",
        )
    constant = recorder.script.constant
    recorder.script.require(f"not {constant(_may_raise)}({constant(category)})")


def _may_raise(category: type) -> bool:
    return any(x == "error" and issubclass(category, kind) for x, _, kind, *_ in warnings.filters)


class _Ignoring:
    """`catch_warnings`. Compiled code issues none of NumPy's, so only `warn` can tell."""

    def __init__(self, recorder: Recorder, **options: Any) -> None:
        if options.get("record") or options.get("action") not in (None, "ignore"):
            raise unsupported("Warnings can be ignored, but not caught.", "Catch them outside.")
        self._recorder, self._before = recorder, recorder.ignoring_warnings
        self._first = (("", options.get("category", Warning)),) * bool(options.get("action"))
        self._forbade_complex = recorder.forbids_complex
        recorder.trace.ignores_warnings = lambda: any(
            text == "" and issubclass(RuntimeWarning, kind) for text, kind in _ignored(recorder)
        )

    def __enter__(self) -> None:
        self._recorder.ignoring_warnings = (*self._before, self._first)

    def __exit__(self, *_: object) -> None:
        self._recorder.ignoring_warnings = self._before
        self._recorder.forbids_complex = self._forbade_complex


def _filter(
    recorder: Recorder,
    action: str,
    message: str = "",
    category: type = Warning,
    module: str = "",
    lineno: int = 0,
    append: bool = False,
) -> None:
    is_about_complex = category is np.exceptions.ComplexWarning
    is_harmless = action == "ignore" or is_about_complex or not _may_come_from_numpy(category)
    if not (recorder.ignoring_warnings and is_harmless):
        raise unsupported(
            "A warning filter can only ignore, and only under warnings.catch_warnings().",
            "Set the filter outside the jitted function.",
        )
    *outer, filters = recorder.ignoring_warnings
    recorder.forbids_complex |= is_about_complex and action != "ignore"
    is_plain = action == "ignore" and not (module or lineno or append)
    recorder.ignoring_warnings = (*outer, (*filters, (message if is_plain else None, category)))


def _may_come_from_numpy(category: type) -> bool:
    kinds = (RuntimeWarning, DeprecationWarning, FutureWarning)
    return issubclass(category, kinds) or any(issubclass(kind, category) for kind in kinds)


def _simple_filter(
    recorder: Recorder, action: str, category: type = Warning, lineno: int = 0, append: bool = False
) -> None:
    _filter(recorder, action, "", category, "", lineno, append)


HANDLERS: dict[Any, Callable[..., Any]] = {
    warnings.warn: _warn,
    warnings.catch_warnings: _Ignoring,
    warnings.simplefilter: _simple_filter,
    warnings.filterwarnings: _filter,
}
