"""The order in which a GPU adds floats. It does not depend on how many threads share a sum.

Neighbouring elements are added in order, a packet at a time. Packet i goes to slot `i % slots`,
which is a compensated sum, and at the end the slots are folded in halves. A whole vector, or an
axis other than the last, is first cut into chunks, whose sums are then added in the same way.

A matrix product adds runs of `DEPTH` terms in order, and then adds the runs in order.
"""

from dataclasses import dataclass

from canela.graph.nodes import Node
from canela.hardware.architecture import Architecture
from canela.types import dtypes

DEPTH = 256


@dataclass(frozen=True)
class Order:
    packet: int
    slots: int
    chunk: int


def order(architecture: Architecture, x: Node, axis: int) -> Order:
    if axis == x.ndim - 1:
        return Order(architecture.packet, architecture.slots, 1 << 14)
    return Order(1, architecture.column_slots, 1 << 9)


def is_sum(kind: str, x: Node) -> bool:
    return kind == "add" and dtypes.is_float(x.dtype)


def is_serial(kind: str, x: Node) -> bool:
    """A float product runs in order, so it overflows, or meets a zero, just where NumPy's does."""
    return kind == "multiply" and dtypes.is_float(x.dtype)
