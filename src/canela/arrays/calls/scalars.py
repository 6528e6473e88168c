"""Functions of single Python numbers that have no kernel: the C library's, or else Python's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.calls import calling
from canela.arrays.calls.streams import c_function
from canela.arrays.values.evaluation import concrete, is_evaluable
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.dtypes import FLOAT64

IN_C = {"lgamma": "lgamma", "gamma": "tgamma"}
"""By the name in `math`. These are common in inner loops, where a call of Python would show."""
_EXACT_FACTORIALS = 23
"""Python's `gamma` is exact for the whole numbers up to this, and C's need not be."""


def in_c(name: str, x: Node) -> Node:
    if not calling.is_possible():
        raise calling.needs_python(f"math.{name}")
    (result,) = ops.extern(c_function(IN_C[name], FLOAT64), [x])
    for whole in range(1, _EXACT_FACTORIALS + 1) if name == "gamma" else ():
        exact = ops.constant(math.gamma(whole), FLOAT64)
        result = ops.where(ops.apply("equal", x, float(whole)), exact, result)
    return result


def in_python(name: str, function: Callable[..., Any], kind: type, *values: Any) -> Any:
    """Its result is always of this kind."""
    if all(map(is_evaluable, values)):
        return function(*map(concrete, values))
    return calling.call(name, function, values, {}, calling.Expected((), np.dtype(kind), form=kind))
