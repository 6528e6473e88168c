"""Formatting that waits for the program to run, as it needs values that only the program has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canela.arrays.calls.passing import leaves, mapped
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.evaluation import is_evaluable, known
from canela.arrays.values.tagged import Tagged, apparent_type
from canela.arrays.values.text import Text
from canela.arrays.values.traced import is_traced
from canela.capture.hooks.exposure import Exposure
from canela.capture.kinds import ATOMS, is_own, is_stateless
from canela.capture.recorder import Recorder


def can_be_passed(value: Any) -> bool:
    """Whether a running program can hand Python the like of it."""
    return all(
        is_traced(x)
        or isinstance(x, str)
        or type(x) in ATOMS
        or (is_stateless(x) and not is_own(x))
        for x in leaves(value)
    )


def later(
    recorder: Recorder, function: Callable[..., str], *values: Any, is_shown: bool = False
) -> Text | None:
    """`function(*values)`, or None if that has to be called now.

    Text that `is_shown` and no more also waits for numbers to which the trace could be tied.
    """
    if not all(
        is_traced(x) or type(x) in (tuple, list, dict) or is_stateless(x) or x is None
        for x in values
    ):
        return None
    given = Exposure(recorder)(values)
    if not can_be_passed(given) or not any(_waits(x, is_shown) for x in leaves(given)):
        return None
    try:
        function(*mapped(_example, given))
    except (TypeError, ValueError, LookupError):
        return None
    return Text(function, *mapped(_as_now, given))


def _waits(value: Any, is_shown: bool) -> bool:
    if isinstance(value, Text | Tagged):
        return True
    return is_traced(value) and (known(value) is None if is_shown else not is_evaluable(value))


def _example(value: Any) -> Any:
    if type(value) is Text:
        return ""
    if isinstance(value, Tagged):
        return _example(value.alternatives[0])
    if isinstance(value, TracedArray) and not isinstance(value, TracedScalar):
        return np.ones([1 if size == 1 else 2 for size in value.sizes], value.dtype)
    return apparent_type(value)(1) if is_traced(value) else value


def _as_now(value: Any) -> Any:
    is_array = isinstance(value, TracedArray) and not isinstance(value, TracedScalar)
    return value.copy(order="K") if is_array else value


def field(value: Any, specification: str, conversion: Callable[[Any], str] | None) -> str:
    return format(value if conversion is None else conversion(value), specification)


def joined(separator: str, pieces: Sequence[Any]) -> Any:
    if any(type(piece) is Text for piece in pieces) and all(
        isinstance(x, str | Text) for x in pieces
    ):
        return Text(str.join, separator, tuple(pieces))
    return separator.join(pieces)


def build(recorder: Recorder, *pieces: Any) -> Any:
    """The last step of an f-string."""
    return joined("", pieces)
