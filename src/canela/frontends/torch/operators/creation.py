"""Tensors made from sizes and numbers. Those that PyTorch leaves unset hold zeros."""

from collections.abc import Callable

from canela.frontends.torch.operators.table import Call, Scalar, as_node, operator
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import FLOAT64, INT64
from canela.types.sizes import Size


def _filled(value: Scalar, call: Call) -> Node:
    return ops.broadcast_to(as_node(value, call.dtype), call.shape)


def _uniform(value: int) -> Callable[..., Node]:
    return lambda *_, call: _filled(value, call)


operator("ones", "ones_like", "new_ones")(_uniform(1))
operator(
    *("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor", "empty", "empty_like"),
    *("empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "prims.empty_strided"),
)(_uniform(0))


@operator("full", "full_like", "new_full", "fill", "scalar_tensor", "prims.fill")
def full(*operands: Scalar, call: Call) -> Node:
    return _filled(operands[-1], call)


@operator("prims.iota")
def iota(length: object, *, start: Scalar, step: Scalar, call: Call) -> Node:
    whole = all(not dtypes.is_float(as_node(x).dtype) for x in (start, step))
    wide = INT64 if whole or not dtypes.is_float(call.dtype) else FLOAT64
    positions = ops.cast(ops.iota(call.shape, 0), wide)
    return (
        positions
        if (start, step) == (0, 1)
        else positions * as_node(step, wide) + as_node(start, wide)
    )


@operator("arange")
def arange(start: Scalar, end: Scalar | None = None, step: Scalar = 1, *, call: Call) -> Node:
    return iota(None, start=0 if end is None else start, step=step, call=call)


@operator("linspace")
def linspace(start: Scalar, end: Scalar, steps: Size, *, call: Call) -> Node:
    """From the nearer end. The ends take the result's type first, even an integer one."""
    wide = dtypes.computed_in(call.dtype) if dtypes.is_float(call.dtype) else FLOAT64
    first, last = (ops.cast(as_node(x, call.dtype), wide) for x in (start, end))
    gaps = as_node(sizes.maximum(steps - 1, 1), wide)
    step, positions = (last - first) / gaps, ops.iota((steps,), 0)
    forward = ops.cast(positions, wide)
    from_start = positions < ops.size_value(sizes.maximum(steps // 2, 1))
    return ops.where(from_start, first + step * forward, last - step * (gaps - forward))
