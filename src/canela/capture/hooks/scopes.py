"""Globals, closure cells, defaults and imports: the roots of what a function reads."""

import builtins
import importlib
import sys
from functools import partial
from types import CellType, ModuleType
from typing import Any

from canela.capture.hooks import attributes, shadows
from canela.capture.kinds import ABSENT, running_frame
from canela.capture.recorder import Recorder

_CONTENTS = vars(CellType)["cell_contents"]


def load_global(recorder: Recorder, name: str) -> Any:
    frame = running_frame()
    for variables in (frame.f_globals, frame.f_builtins):
        if recorder.source(variables) is None:
            recorder.pin(variables, "globals()")
        if (value := shadows.entry(recorder, variables, name, name)) is not ABSENT:
            return value
    raise NameError(f"name {name!r} is not defined", name=name)


def store_global(recorder: Recorder, value: Any, name: str) -> None:
    variables = running_frame().f_globals
    recorder.pin(variables, "globals()")
    if value is ABSENT and shadows.entry(recorder, variables, name, name) is ABSENT:
        raise NameError(f"name {name!r} is not defined", name=name)
    shadows.assign(recorder, variables, name, value)


def load_name(recorder: Recorder, name: str) -> Any:
    """A name in the body of a class."""
    variables = running_frame().f_locals
    return variables[name] if name in variables else load_global(recorder, name)


def load_cell(recorder: Recorder, cell: CellType, name: str) -> Any:
    try:
        if recorder.source(cell) is None:
            return cell.cell_contents
        return attributes.load_field(recorder, cell, "cell_contents", _CONTENTS, name)
    except (ValueError, AttributeError):
        message = f"cannot access free variable {name!r} where it is not associated with a value"
        raise NameError(message, name=name) from None


def store_cell(recorder: Recorder, value: Any, cell: CellType) -> None:
    if recorder.source(cell) is not None:
        attributes.store_field(recorder, cell, "cell_contents", value)
    elif value is ABSENT:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def import_module(recorder: Recorder, level: int, wanted: Any, name: str) -> Any:
    """Really imports: a module's body runs once in Python too, however many calls follow."""
    load = partial(builtins.__import__, name, running_frame().f_globals, None, wanted, level)
    return _imported(recorder, load, name)


def import_by_name(recorder: Recorder, name: str, package: str | None = None) -> Any:
    """`importlib.import_module`, by which packages load their parts lazily."""
    return _imported(recorder, partial(importlib.import_module, name, package), name)


def _imported(recorder: Recorder, load: Any, name: str) -> Any:
    try:
        with recorder.paused():
            module = load()
    except Exception as error:
        recorder.script.require_failure(error, load)
        raise
    if sys.modules.get(module.__name__, ABSENT) is not module:
        return attributes.constant(recorder, module, name)
    recorder.pin(sys.modules, "sys.modules")
    return shadows.entry(recorder, sys.modules, module.__name__, module.__name__)


def import_from(recorder: Recorder, module: ModuleType, name: str) -> Any:
    if (value := attributes.find(recorder, module, name)) is ABSENT:
        raise ImportError(f"cannot import name {name!r} from {module.__name__!r}")
    return value
