"""Branches, loops, assertions, numbers read from tensors, and writes to arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from canela.frontends.torch.operators.table import Scalar, as_node, operator
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT64, INT64
from canela.types.sizes import Size

Subgraph: TypeAlias = Callable[..., list[Node]]


def _truth(x: Scalar) -> Node:
    return ops.reshape(as_node(x, BOOL), ())


@operator("higher_order.cond")
def cond(predicate: Scalar, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any]) -> Any:
    return ops.cond(_truth(predicate), partial(then, *operands), partial(otherwise, *operands))


@operator("higher_order.while_loop")
def while_loop(test: Subgraph, body: Subgraph, state: Sequence[Node], fixed: Sequence[Any]) -> Any:
    return ops.while_loop(
        lambda *now: _truth(test(*now, *fixed)[0]), lambda *now: body(*now, *fixed), state
    )


@operator("_local_scalar_dense")
def item(x: Node) -> Node | Size:
    value = ops.reshape(x, ())
    if dtypes.is_integer(x.dtype):
        return ops.bind(ops.cast(value, INT64), None)
    return value if x.dtype == BOOL else ops.cast(value, FLOAT64)


@operator("_assert_scalar", "_assert_async")
def require(holds: Scalar, message: str = "Expected Tensor with single nonzero value") -> None:
    ops.check(_truth(holds), RuntimeError, lambda: message)


@operator("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def checked_by_tracing(*_: object) -> None:
    return None


@operator("copy_")
def write(argument: Node, value: Node, *_: object) -> Node:
    """AOTAutograd leaves one at the end of the graph for each argument that is changed."""
    value = ops.broadcast_to(ops.cast(value, argument.dtype), argument.shape)
    ops.write(argument, value)
    return value
