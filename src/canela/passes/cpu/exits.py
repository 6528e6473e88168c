"""`any` and `all` of an argument stop at the first block that decides them, as NumPy's do.

Those of a computed array do not: NumPy computes all of that, and here it fuses.
"""

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.nodes import Node
from canela.passes.cpu.reductions import Reducer
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Size

_BLOCK = 1 << 14


def may_stop_early(node: Node) -> bool:
    (x,) = node.operands
    is_stored = isinstance(x.op, op.Input) and x.op.strides is None
    is_long = not sizes.nonnegative(2 * _BLOCK - x.size) and sizes.estimate(x.size) > 2 * _BLOCK
    return is_stored and is_long and node.dtype == BOOL and not node.shape


def block_by_block(reducer: Reducer, kind: str, x: Node) -> Node:
    flat, is_any = ops.reshape(x, (x.size,)), kind in ("maximum", "add")

    def one_block(number: Size, _: Node) -> list[Node]:
        start = number * _BLOCK
        block = ops.slice_axis(flat, 0, start, sizes.minimum(_BLOCK, x.size - start))
        found = reducer.reduce("maximum" if is_any else "minimum", block, (0,))
        return [~found if is_any else found]

    count, start = sizes.ceil_divide(x.size, _BLOCK), ops.constant(True, BOOL)
    (is_undecided,) = ops.loop(count, one_block, [start], going=0)
    return ~is_undecided if is_any else is_undecided
