"""Python's operators on nodes: shorthand for `ops.apply`, with no type promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

_Node = TypeVar("_Node", bound="Operators")


def _binary(name: str, reflected: bool = False) -> Callable[[_Node, _Node | float], _Node]:
    if reflected:
        return lambda self, other: Operators.apply(name, other, self)
    return lambda self, other: Operators.apply(name, self, other)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None
    apply: ClassVar[Callable[..., Any]]
    """Set by `ops.elementwise`, which builds nodes and so comes after them."""

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")

    def __neg__(self) -> Self:
        return Operators.apply("negative", self)

    def __invert__(self) -> Self:
        return Operators.apply("invert", self)
