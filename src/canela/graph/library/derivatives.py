"""Gives a composite function a derivative of its own.

The nodes that compute a value well (special cases, scaling, pivoting, iteration) seldom have the
right slope everywhere. A rule replaces theirs. It builds ordinary nodes, which may have rules in
turn, so derivatives of any order follow. It must use only the nodes that it is handed.

Outside a function that is being differentiated, all of these return the value as it is.
"""

from collections.abc import Callable, Iterable, Sequence

from canela.graph import builder, ops
from canela.graph.nodes import Derived, Node


def is_wanted() -> bool:
    return builder.current().is_differentiated


def with_slopes(
    value: Node, arguments: Sequence[Node], slopes: Callable[..., Sequence[Node | float | None]]
) -> Node:
    """For a function of each element: `slopes(value, *arguments)` gives the partial derivatives.

    Half types arrive widened. None is zero.
    """
    if not is_wanted():
        return value
    operands = [value, *(ops.broadcast_to(x, value.shape) for x in arguments)]
    return builder.emit(Derived(slopes), operands, value.shape, value.dtype)


def with_pullback(
    value: Node,
    arguments: Sequence[Node],
    shared: Sequence[Iterable[int]],
    pullback: Callable[..., Sequence[Node]],
) -> Node:
    """`pullback(cotangent, *arguments)` gives a cotangent for each argument.

    `shared` has each argument's batch axes, as `Derived` describes them.
    """
    if not is_wanted():
        return value
    op = Derived(pullback, tuple(map(tuple, shared)))
    return builder.emit(op, [value, *arguments], value.shape, value.dtype)


def standing_for(value: Node, smooth: Node) -> Node:
    """With the derivatives of `smooth`, which is the same function in another form."""
    return with_slopes(value, [smooth], lambda *_: (1,))


def held_constant(value: Node) -> Node:
    return with_slopes(value, [], lambda _: ())
