"""Chooses a kernel's index type: 32 bits where that provably holds every step of every index."""

import math
from functools import lru_cache

from canela.ir import loops, scalar
from canela.ir.loops import Kernel
from canela.types.sizes import Operation, Size, Symbol

_LIMIT = 1 << 30
"""A loop's counter may pass its end by one step, which is no larger than this either."""


@lru_cache(1 << 12)
def _magnitude(size: Size | None) -> float:
    """A bound on the value, and on each partial result on the way to it."""
    if size is None:
        return math.inf
    if isinstance(size, int):
        return abs(size)
    if isinstance(size, Symbol):
        return max(_magnitude(size.low), _magnitude(size.high), 1)
    if isinstance(size, Operation):
        left, right = _magnitude(size.left), _magnitude(size.right)
        if size.kind == "//" and isinstance(size.right, int) and max(left, right) < _LIMIT:
            return left // right + 1
        return max(left, right)
    terms = (abs(factor) * math.prod(map(_magnitude, atoms)) for atoms, factor in size.terms)
    return abs(size.constant) + sum(terms)


def index_type(kernel: Kernel) -> str:
    statements = list(loops.walk(kernel.body))
    used = [size for statement in statements for size in loops.indices(statement)]
    for expr in scalar.postorder(x for s in statements for x in loops.expressions(s)):
        if expr.op in ("index", "load"):
            used.append(expr.attribute if expr.op == "index" else expr.attribute[1])
    return "int32" if all(_magnitude(size) < _LIMIT for size in used) else "int64"
