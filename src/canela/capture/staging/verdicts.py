"""The truth of a value, which stays traced if it depends on the values in an array."""

from typing import Any

from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import locate
from canela.arrays.values.evaluation import is_evaluable
from canela.arrays.values.numbers import ReadBool
from canela.arrays.values.operands import cast_parts
from canela.arrays.values.tagged import is_scalar, truth
from canela.arrays.values.traced import is_traced
from canela.capture.hooks import attributes, operators
from canela.capture.kinds import ATOMS
from canela.capture.recorder import Recorder
from canela.capture.staging import tables
from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import BOOL


def verdict(recorder: Recorder, value: Any) -> bool | ReadBool:
    if type(value) in ATOMS:
        return bool(value)
    if not is_traced(value):
        if method := attributes.special(recorder, value, "__bool__"):
            return verdict(recorder, recorder.call(method, (), {}))
        if tables.is_grown(value) or attributes.special(recorder, value, "__len__"):
            return verdict(recorder, operators.length(recorder, value))
        return operators.truth(recorder, value)
    is_single = is_scalar(value) or (
        isinstance(value, TracedArray) and sizes.product(value.sizes) == 1
    )
    if not is_single or is_evaluable(value):
        return operators.truth(recorder, value)
    locate()
    node = truth(value) if is_scalar(value) else ops.reshape(cast_parts(value.parts, BOOL)[0], ())
    decided = ops.uniform_value(node)
    return ReadBool((node,)) if decided is None else bool(decided)


def negation(recorder: Recorder, value: Any) -> bool | ReadBool:
    found = verdict(recorder, value)
    return ReadBool((~found.node,)) if isinstance(found, ReadBool) else not found
