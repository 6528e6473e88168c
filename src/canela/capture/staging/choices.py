"""The result of a call whose kind the data decides, such as None or an array."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from canela.arrays.values.context import unsupported
from canela.errors import UnsupportedError
from canela.graph.nodes import Node


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    """The caller takes it apart at once, and goes on with each variant."""

    variants: tuple[Any, ...]
    key: Hashable = 0
    """Of the value that is meant, in each of them."""

    @property
    def options(self) -> list[tuple[Node, Any]]:
        return [(variant.active, variant.values[self.key]) for variant in self.variants]


def misplaced() -> UnsupportedError:
    return unsupported(
        "the values in an array decide what kind of object a function returns, and it was not "
        "called by name.",
        "Return a number on every path, or an array of one type and rank.",
    )
