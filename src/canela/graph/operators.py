"""Python's operators on nodes: shorthand for `ops.apply`, with no type promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from canela.graph.nodes import Node


def _apply(name: str, *operands: Any) -> Node:
    from canela.graph.ops.elementwise import apply  # It builds nodes, so it imports this module.

    return apply(name, *operands)


def _binary(name: str, reflected: bool = False) -> Callable[[Any, Node | float], Node]:
    if reflected:
        return lambda self, other: _apply(name, other, self)
    return lambda self, other: _apply(name, self, other)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")

    def __neg__(self) -> Node:
        return _apply("negative", self)

    def __invert__(self) -> Node:
        return _apply("invert", self)
