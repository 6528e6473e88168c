"""`np.linalg.cholesky` on traced arrays."""

from typing import Any

import numpy as np

from canela.frontends.numpy.array import TracedArray, fresh
from canela.frontends.numpy.conversion import as_traced
from canela.frontends.numpy.registry import implements
from canela.graph import ops
from canela.graph.library import factorisation
from canela.types.dtypes import FLOAT32, FLOAT64, HALVES


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> TracedArray:
    node = as_traced(a).node
    if node.dtype in HALVES:
        raise TypeError(f"array type {node.dtype} is unsupported in linalg")
    matrix = node if node.dtype == FLOAT32 else ops.cast(node, FLOAT64)
    return fresh(factorisation.cholesky(matrix, bool(upper)))
