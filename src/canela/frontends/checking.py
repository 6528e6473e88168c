"""`canela.check`: an assertion that runs with the program."""

from functools import partial
from typing import Any

import numpy as np

from canela.errors import CheckError
from canela.frontends.numpy.conversion import parts_as
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library.selection import first_true
from canela.types.dtypes import BOOL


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
    details = [position, *map(ops.size_value, holds.shape)]
    error = RuntimeWarning if warn else CheckError
    ops.check(position < 0, error, partial(_describe, message), details)


def _describe(message: str, position: int, *shape: int) -> str:
    if not shape:
        return message
    index = tuple(map(int, np.unravel_index(position, shape)))
    return f"{message} (first false at index {index[0] if len(index) == 1 else index})"
