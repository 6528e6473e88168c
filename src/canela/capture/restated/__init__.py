"""Python's native functions that loop or branch, written again in Python.

Where the values in an array steer one, it is traced like the user's code, and so becomes a loop of
the program. These modules know nothing of tracing, except for what `primitives` gives them.
"""

from types import FunctionType
from typing import Any


def is_restated(function: Any) -> bool:
    module = function.__module__ if type(function) is FunctionType else None
    return str(module).startswith(f"{__name__}.") and module != f"{__name__}.primitives"
