"""`canela.check`: an assertion that runs with the program."""

from functools import partial
from typing import Any

from canela.arrays.values.operands import parts_as
from canela.errors import CheckError
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library.selection import first_true
from canela.types.dtypes import BOOL
from canela.types.sizes import contiguous_strides


@eager
def check(condition: Any, message: str, warn: bool = False) -> None:
    """Raise `CheckError`, or with `warn` give a `RuntimeWarning`, unless all of `condition` holds.

    The text has `message` and the index of the first false element in C order.
    """
    if not isinstance(message, str):
        raise TypeError(f"the message of a check is a str, not {type(message).__name__}")
    (holds,) = parts_as(condition, BOOL)
    if ops.uniform_value(holds):
        return
    position = first_true(ops.reshape(~holds, (holds.size,)))
    details = []
    for size, stride in zip(holds.shape, contiguous_strides(holds.shape), strict=True):
        steps = ops.apply("floor_divide", position, ops.size_value(stride))
        details.append(ops.apply("remainder", steps, ops.size_value(size)))
    error = RuntimeWarning if warn else CheckError
    ops.check(position < 0, error, partial(_describe, message), details)


def _describe(message: str, *index: int) -> str:
    if not index:
        return message
    place = ", ".join(map(str, index))
    return f"{message} (first false at index {place if len(index) == 1 else f'({place})'})"
