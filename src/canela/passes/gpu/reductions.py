"""Breaks reductions into steps over one axis each, in the order that `summation` defines."""

from dataclasses import dataclass
from typing import Any

from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.nodes import Node, Reduce
from canela.graph.staged import Unrolled
from canela.hardware.architecture import Architecture
from canela.passes.gpu import summation
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size

_UNROLLED = 16
_POSITIONS = ("argmax", "argmin")


def _emit(primitive: Reduce | Unrolled, x: Node, axis: int, left: tuple[Size, ...] = ()) -> Node:
    dtype = INT64 if primitive.kind in _POSITIONS else x.dtype
    return emit(primitive, [x], (*x.shape[:axis], *left, *x.shape[axis + 1 :]), dtype)


@dataclass(frozen=True)
class Reducer:
    architecture: Architecture

    def reduce(self, kind: Any, x: Node, reduced: tuple[int, ...]) -> Node:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in reduced)
        flags = [axis in reduced for axis, size in enumerate(x.shape) if size != 1]
        x = ops.reshape(x, strides.squeezed(x.shape))
        if not any(flags):
            if kind in _POSITIONS:
                return ops.full(shape, 0, INT64)
            return ops.reshape(x + 0.0 if summation.is_sum(kind, x) else x, shape)
        for axis in reversed(range(x.ndim)):
            if flags[axis] and axis and flags[axis - 1]:
                merged = x.shape[axis - 1] * x.shape[axis]
                x = ops.reshape(x, (*x.shape[: axis - 1], merged, *x.shape[axis + 1 :]))
            elif flags[axis]:
                x = self._along(kind, x, axis)
        return ops.reshape(x, shape)

    def _along(self, kind: Any, x: Node, axis: int) -> Node:
        """In two stages, unless the axis is short, or its rows keep the device busy.

        The order of a float sum may not depend on how many rows there are, so those are never cut.
        """
        extent, chunk = x.shape[axis], summation.order(self.architecture, x, axis).chunk
        rows = 0 < axis == x.ndim - 1
        if rows and not summation.is_sum(kind, x) and isinstance(x.size, int):
            threads = sizes.estimate(x.size // sizes.maximum(extent, 1)) * self.architecture.slots
            rows = threads >= self.architecture.enough_threads
        if rows or summation.is_serial(kind, x) or sizes.nonnegative(chunk - extent):
            return self._whole(kind, x, axis)

        def partial(kind: Any) -> Node:
            return _emit(Reduce(kind, (axis,), chunk), x, axis, (sizes.ceil_divide(extent, chunk),))

        if kind not in _POSITIONS:
            return self._whole(kind, partial(kind), axis)
        winner = self._whole(kind, partial("maximum" if kind == "argmax" else "minimum"), axis)
        found = ops.take_along_axis(partial(kind), ops.expand_dims(winner, [axis]), axis)
        return ops.reshape(found, winner.shape)

    def _whole(self, kind: Any, x: Node, axis: int) -> Node:
        extent, order = x.shape[axis], summation.order(self.architecture, x, axis)
        if isinstance(extent, int) and 0 < extent <= _UNROLLED:
            if not summation.is_sum(kind, x) or extent <= order.packet:
                return _emit(Unrolled(kind, axis), x, axis)
            if extent % order.packet == 0 and extent <= order.packet * order.slots:
                if order.packet > 1:
                    x = ops.reshape(x, (*x.shape[:-1], extent // order.packet, order.packet))
                    x = _emit(Unrolled(kind, axis + 1), x, axis + 1)
                return _emit(Unrolled(kind, axis, order.slots), x, axis)
        return _emit(Reduce(kind, (axis,)), x, axis)
