"""`np.shares_memory` and `np.may_share_memory`, by which library code decides whether to copy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.layout import equal
from canela.arrays.values.reinterpreting import root
from canela.capture.kinds import ATOMS
from canela.capture.recorder import Recorder
from canela.types import sizes


def _overlap(function: Callable[..., bool], recorder: Recorder, a: Any, b: Any) -> bool:
    if any(type(x) in (*ATOMS, list, tuple, TracedScalar) for x in (a, b)):
        return False
    if type(a) is type(b) is TracedArray:
        first, second = root(a)[0], root(b)[0]
        recorder.session.settle([first, second])
        if first is not second and not (first.lent and second.lent):
            return False
        are_whole = [equal(sizes.product(x.sizes), sizes.product(x.storage.shape)) for x in (a, b)]
        are_plain = (a.storage, b.storage) == (first, second) and a.component is b.component is None
        if are_plain and all(are_whole) and all(map(_is_distinct, (a, b))):
            if first is second:
                return not equal(sizes.product(a.sizes), 0)
            memories = (recorder.trace.loans[x].memory for x in (first, second))
            return recorder.script.decide(function, *memories)
    raise folding.not_compiled(f"numpy.{function.__name__}", " for parts of one array")


def _is_distinct(x: TracedArray) -> bool:
    return all(step != 0 or size == 1 for step, size in zip(x.byte_strides, x.sizes, strict=True))


HANDLERS: dict[Any, Callable[..., Any]] = {
    function: partial(_overlap, function) for function in (np.shares_memory, np.may_share_memory)
}
