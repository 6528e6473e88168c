"""Gives a function of traced arrays, real or complex, a derivative of its own.

These are the rules of `graph/library/derivatives.py`, written in NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from canela.arrays.values.array import TracedScalar, fresh, scalar
from canela.arrays.values.operands import parts_as
from canela.graph import ops
from canela.graph.library import derivatives
from canela.graph.nodes import Node


def _replaced(value: Any, parts: Sequence[Node]) -> Any:
    return scalar(parts) if isinstance(value, TracedScalar) else fresh(parts, value.order)


def differentiated_as(value: Any, formula: Callable[[], Any]) -> Any:
    """With the derivatives of `formula()`, which is the same function in a smoother form."""
    if not derivatives.is_wanted():
        return value
    pairs = zip(value.parts, parts_as(formula(), value.dtype), strict=True)
    return _replaced(value, [derivatives.standing_for(*pair) for pair in pairs])


def held_constant(value: Any) -> Any:
    return _replaced(value, [*map(derivatives.held_constant, value.parts)])


def with_pullback(
    value: Any,
    arguments: Sequence[Any],
    pullback: Callable[..., Sequence[Any]],
    shared: Sequence[Iterable[int]] | None = None,
) -> Any:
    """`pullback(cotangent, *arguments)` gives a cotangent for each argument.

    A complex cotangent holds those of the real and the imaginary parts. `shared` has each
    argument's batch axes; by default, they are those of the first argument as a stack of matrices.
    """
    if not derivatives.is_wanted():
        return value
    types, count = [x.dtype for x in arguments], len(value.parts)

    def rule(position: int, cotangent: Node, *nodes: Node) -> list[Node]:
        parts = [ops.full(cotangent.shape, 0, cotangent.dtype)] * count
        parts[position], remaining = cotangent, iter(nodes)
        arrays = [fresh([*islice(remaining, 1 + (dtype.kind == "c"))]) for dtype in types]
        pairs = zip(pullback(fresh(parts), *arrays), types, strict=True)
        return [part for x, dtype in pairs for part in parts_as(x, dtype)]

    nodes = [part for x in arguments for part in x.parts]
    shared = shared or [range(arguments[0].ndim - 2)] * len(arguments)
    axes = [own for x, own in zip(arguments, shared, strict=True) for _ in x.parts]
    return _replaced(
        value,
        [
            derivatives.with_pullback(part, nodes, axes, partial(rule, position))
            for position, part in enumerate(value.parts)
        ],
    )
