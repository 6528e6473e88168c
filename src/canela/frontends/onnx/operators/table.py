"""The table of operators.

An operator is a function: the node's inputs come by position (None where one is left out) and its
attributes by keyword. It is also given `opset`, `outputs` (how many are wanted), `entropy` and
`assumptions`, if it has parameters of those names. A sequence is a list of nodes, and an empty
optional is None.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from canela.errors import UnsupportedError
from canela.graph.nodes import Node

Value: TypeAlias = Node | list[Node] | None
Subgraph: TypeAlias = Callable[..., list[Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Operator:
    build: Callable[..., Any]
    """Returns one value, or a tuple of them."""
    keywords: frozenset[str]


OPERATORS: dict[str, Operator] = {}
"""By name, with the domain and a dot before it unless that is ONNX's own."""


def operator(*names: str) -> Callable[[_Function], _Function]:
    def register(build: _Function) -> _Function:
        entry = Operator(build, frozenset(inspect.signature(build).parameters))
        OPERATORS.update(dict.fromkeys(names, entry))
        return build

    return register


def choice(what: str, value: Any, options: dict[Any, Any]) -> Any:
    if value not in options:
        raise UnsupportedError(f"{what} {value!r} is not one of {', '.join(map(repr, options))}")
    return options[value]
