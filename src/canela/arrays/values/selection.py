"""`x[mask]`, which is compacted only if something needs it so.

Until then it stands for the full-size values and the mask. Element-wise work goes on at full size,
so `x[mask] *= 2` and `x[mask] = f(y[mask])` become one `where`, with no size that depends on data.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from canela.arrays.values.array import TracedArray
from canela.arrays.values.storage import TracedStorage, require_visible
from canela.graph import builder, ops
from canela.graph.nodes import Node, Nonzero
from canela.types import sizes

_DEFERRED = ("storage", "sizes", "index")


def positions_of(mask: Node) -> Node:
    """Found once for each mask, so that all that it selects have the same symbolic size."""
    shared = builder.current().shared
    if (key := (Nonzero, mask)) not in shared:
        shared[key] = ops.nonzero(mask)
    return shared[key]


class Selection(TracedArray):
    __slots__ = ("dense", "mask", "pending")

    def __init__(self, dense: TracedArray, mask: Node) -> None:
        """`dense` has the mask's shape, and a storage that nothing else views."""
        self.dense, self.mask, self.pending = dense, mask, True
        self.dtype, self.writeable, self.component, self._steps = dense.dtype, True, None, None

    def __repr__(self) -> str:
        return f"<traced {self.dtype}[masked]>"

    @property
    def ndim(self) -> int:
        return 1

    @property
    def is_swapped(self) -> bool:
        return self.dense.is_swapped if self.pending else super().is_swapped

    def swap_bytes(self) -> None:
        TracedArray.swap_bytes(self.dense if self.pending else self)

    def __getattr__(self, name: str) -> Any:
        if name not in _DEFERRED:
            return super().__getattr__(name)
        owner = self.dense.storage.owner
        require_visible(owner)
        values = self.dense.storage.parts
        # The first use may be inside a branch, yet the result belongs where it was selected.
        with copy.copy(owner):
            positions = positions_of(self.mask)
            flat = (ops.view(part, self.dense.sizes, self.dense.index) for part in values)
            parts = tuple(ops.gather(ops.reshape(x, (x.size,)), [positions]) for x in flat)
        self.storage, self.sizes = TracedStorage(parts, owner=owner), positions.shape
        self.storage.swapped = self.dense.is_swapped
        self.index, self.pending = sizes.axes(self.sizes), False
        return getattr(self, name)


def is_pending(value: Any) -> bool:
    return isinstance(value, Selection) and value.pending


def shared_mask(operands: Sequence[Any]) -> Node | None:
    """The mask, if every operand with axes is a pending selection by the same one."""
    spread = [x for x in operands if isinstance(x, TracedArray) and x.ndim]
    masks = {x.mask if isinstance(x, Selection) and x.pending else None for x in spread}
    return masks.pop() if len(masks) == 1 else None


def uncompacted(value: Any) -> Any:
    return value.dense if is_pending(value) else value
