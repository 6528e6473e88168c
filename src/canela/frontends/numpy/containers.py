"""Takes nested tuples, lists, dicts and dataclasses apart into leaves, and rebuilds them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any


@dataclass(frozen=True, slots=True)
class Structure:
    """A tree without its leaves. Calling it with new leaves builds a fresh tree.

    Two structures are equal when their containers have the same types, keys and nesting.
    """

    kind: type | None = None
    """The container's type, or None for a leaf."""
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()
    default_factory: Callable[[], Any] | None = None

    def __call__(self, leaves: Iterable[Any]) -> Any:
        leaves = list(leaves)
        if len(leaves) != self.size:
            raise ValueError(f"expected {self.size} leaves, got {len(leaves)}")
        return self._build(iter(leaves))

    @property
    def size(self) -> int:
        return 1 if self.kind is None else sum(child.size for child in self.children)

    def _build(self, leaves: Iterator[Any]) -> Any:
        kind: Any = self.kind
        if kind is None:
            return next(leaves)
        values = [child._build(leaves) for child in self.children]
        if kind is type(None):
            return None
        if issubclass(kind, tuple):
            return tuple.__new__(kind, values)
        if issubclass(kind, list):
            return kind(values)
        built = kind.__new__(kind)
        if self.default_factory is not None:
            built.default_factory = self.default_factory
        # Not through __init__, whose __post_init__ would transform the fields a second time.
        store = kind.__setitem__ if issubclass(kind, dict) else object.__setattr__
        for key, value in zip(self.keys, values, strict=True):
            store(built, key, value)
        return built


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and `rebuild(leaves)`. None is a container with no leaves."""
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        if node is None:
            return Structure(type(None))
        if isinstance(node, tuple | list):
            return Structure(type(node), (), tuple(map(visit, node)))
        fields = _fields(node)
        if fields is None:
            leaves.append(node)
            return Structure()
        factory = getattr(node, "default_factory", None) if isinstance(node, dict) else None
        return Structure(type(node), tuple(fields), tuple(map(visit, fields.values())), factory)

    return leaves, visit(tree)


def _fields(node: Any) -> dict[Any, Any] | None:
    if isinstance(node, dict):
        return node
    if isinstance(node, SimpleNamespace):
        return vars(node)
    # Canela's own dataclasses, such as traced values, are leaves.
    if dataclasses.is_dataclass(type(node)) and not type(node).__module__.startswith("canela."):
        declared = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return declared | getattr(node, "__dict__", {})
    return None
