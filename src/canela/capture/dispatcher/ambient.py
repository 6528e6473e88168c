"""Settings that native code reads without being given them, and the guards on them."""

import decimal
from importlib import import_module
from typing import Any

import numpy as np

from canela.arrays.values.script import Script

_ERROR_STATE = import_module("numpy._core.umath")._extobj_contextvar
"""Holds an immutable object for each state, and is thirty times as fast as `np.geterr`."""
_harmless: list[Any] = [None]


def reports_float_errors() -> bool:
    """Whether `np.errstate` asks for more than a warning, which compiled code cannot give."""
    if (state := _ERROR_STATE.get()) is _harmless[0]:
        return False
    if any(mode not in ("ignore", "warn") for mode in np.geterr().values()):
        return True
    _harmless[0] = state
    return False


def require_quiet_float_errors(script: Script) -> None:
    get, harmless, reports = map(
        script.constant, (_ERROR_STATE.get, _harmless, reports_float_errors)
    )
    script.require(f"{get}() is {harmless}[0] or not {reports}()")


def _decimal_settings() -> tuple[Any, ...]:
    context = decimal.getcontext()
    limits = context.prec, context.Emin, context.Emax, context.clamp
    return limits, context.rounding, context.capitals, dict(context.traps)


def require_same_decimals(script: Script) -> None:
    _require_same(script, _decimal_settings)


def require_same_printing(script: Script) -> None:
    _require_same(script, np.get_printoptions)


def _require_same(script: Script, settings: Any) -> None:
    if script.known_constant(settings) is None:
        script.require(f"{script.constant(settings)}() == {script.constant(settings())}")
