"""The values, while tracing, of what depends on no input array."""

from __future__ import annotations

from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.numbers import TracedInt, TracedNumber, size_of
from canela.arrays.values.traced import Traced
from canela.errors import TracingError
from canela.graph import builder

_NOT_KNOWN = "which is not known while compiling."


def _has_hint(value: Any) -> bool:
    return type(value) is TracedInt and builder.hint(size_of(value)) is not None


def _evaluate(value: Any, specialising: bool) -> Any:
    trace = context.tracing()
    if specialising and _has_hint(value):
        return builder.specialise(value.size)
    if specialising and isinstance(value, TracedNumber) and (formula := value.formula):
        return trace.script.pin(formula)
    if _has_hint(value) or (isinstance(value, TracedNumber) and value.formula):
        return None
    parts = [trace.evaluator.value(part, specialising) for part in value.parts]
    if any(part is None for part in parts):
        return None
    array = np.array(parts[0], value.dtype if isinstance(value, TracedArray) else None)
    if len(parts) == 2:
        array = array.astype(np.result_type(array, np.complex64))
        array.imag = parts[1]
    if isinstance(value, TracedNumber):
        return array.item()
    array.flags.writeable = False
    return array[()] if isinstance(value, TracedScalar) else array


def is_evaluable(value: Any) -> bool:
    """Whether `concrete` would succeed. This specialises nothing."""
    if not isinstance(value, TracedArray | TracedNumber):
        return not isinstance(value, Traced)
    if _has_hint(value) or (isinstance(value, TracedNumber) and value.formula):
        return True
    evaluator = context.tracing().evaluator
    return all(evaluator.schedule(part, specialising=True) is not None for part in value.parts)


def known(value: Any) -> Any:
    """The value if it is the same in every call, and otherwise None."""
    return _evaluate(value, specialising=False) if isinstance(value, Traced) else value


def concrete(
    value: Any,
    needer: str = "this",
    cure: str = "Keep it as an array and use NumPy's functions on it, or return it.",
) -> Any:
    """The value in this call, to which the trace is then tied. An array comes back read-only."""
    if not isinstance(value, Traced):
        return value
    if (found := _evaluate(value, specialising=True)) is None:
        problem = f"{needer} needs the value of an array, {_NOT_KNOWN}"
        raise TracingError(problem, cure, context.here())
    return found
