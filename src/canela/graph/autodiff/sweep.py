"""The state of one backward pass, which each derivative rule reads and adds to."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from canela.errors import UnsupportedError
from canela.graph import ops
from canela.graph.autodiff.selection import EVERYTHING, Selection
from canela.graph.nodes import Node


@dataclass(frozen=True, slots=True)
class Sweep:
    """Keys are nodes of the graph being differentiated; values belong to the current builder."""

    values: Mapping[Node, Node]
    active: Set[Node]
    """What has a float value that depends on a chosen input."""
    guarded: Set[Node]
    """What has a slope on the way back to the inputs, so that its selection matters."""
    singular: Set[Node]
    cotangents: dict[Node, Node] = field(default_factory=dict)
    selections: dict[Node, Selection] = field(default_factory=dict)
    """Outside its selection, a cotangent is zero."""

    def operands(self, node: Node) -> list[Node]:
        return [self.values[operand] for operand in node.operands]

    def add(
        self,
        node: Node,
        contribution: Node | Callable[[], Node],
        selection: Selection | Callable[[], Selection],
    ) -> None:
        """A callable is used only if the node needs what it gives."""
        if node in self.active:
            part = contribution if isinstance(contribution, Node) else contribution()
            # Broadcasting may have respelled a symbolic size, and views rely on the spelling.
            part, total = ops.broadcast_to(part, node.shape), self.cotangents.get(node)
            self.cotangents[node] = part if total is None else total + part
            self.select(node, selection)

    def select(self, node: Node, selection: Selection | Callable[[], Selection]) -> None:
        """Add to the node's selection."""
        old = self.selections.get(node)
        if node in self.guarded and old != EVERYTHING:
            new = selection if isinstance(selection, Selection) else selection()
            self.selections[node] = new if old is None else old | new

    def total(self, node: Node) -> Node:
        return self.cotangents[node] if node in self.cotangents else zeros_like(node)

    def selection(self, node: Node) -> Selection:
        return self.selections.get(node, EVERYTHING)


def zeros_like(node: Node) -> Node:
    return ops.full(node.shape, 0, node.dtype)


def no_derivative(what: str, cure: str, node: Node) -> UnsupportedError:
    return UnsupportedError(
        f"a gradient is asked for through {what}, which has no derivative.", cure, node.location
    )
