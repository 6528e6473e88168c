"""Which elements of its arguments a program may store to.

Another thread or process may own the rest of an array, so those elements are left alone, and not
even given their old values. A `Write` is partial if its value comes from what the argument held
through updates and scatters alone. Then only their footprints may reach the argument.
"""

from dataclasses import dataclass

from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.types.sizes import Shape


@dataclass(frozen=True)
class Footprint:
    """The elements that an update or a scatter writes."""

    shape: Shape
    index: Shape | None
    """That of an update."""
    selectors: tuple[Node, ...]
    """An update's mask, if it has one, or a scatter's indices."""


@dataclass(frozen=True, eq=False)
class PartialWrite:
    argument: Node
    position: int
    """Of the `Write` in the graph."""
    steps: tuple[Node, ...]
    footprints: tuple[Footprint, ...]
    """Those of the steps, each once."""


def footprint(node: Node) -> Footprint:
    index = node.op.index if isinstance(node.op, op.Update) else None
    return Footprint(node.operands[1].shape, index, node.operands[2:])


def partial_writes(graph: Graph) -> dict[Node, PartialWrite]:
    """By their `Write`. Once an argument is written whole, no later write has to spare any."""
    held = {x: x for node in graph.nodes for x in op.places_written(node)}
    found = {}
    for position, node in enumerate(graph.nodes):
        if not isinstance(node.op, op.Write) or node.operands[0] not in held:
            continue
        argument, version = node.operands
        steps = []
        while version is not held[argument] and isinstance(version.op, op.Update | op.Scatter):
            steps.append(version)
            version = version.operands[0]
        if version is held.pop(argument):
            held[argument] = node.operands[1]
            footprints = tuple(dict.fromkeys(map(footprint, reversed(steps))))
            found[node] = PartialWrite(argument, position, tuple(steps), footprints)
    return found
