"""Matrix products and convolution."""

from collections.abc import Sequence
from dataclasses import replace

from canela.graph.builder import emit, hint, same, specialise
from canela.graph.nodes import Contract, Convolve, Node
from canela.graph.ops.checks import require_at_least, require_same
from canela.graph.ops.elementwise import cast
from canela.graph.ops.views import broadcast_shapes, broadcast_to, reshape, show_shape
from canela.types import dtypes
from canela.types.dtypes import BOOL, INT64
from canela.types.sizes import Size


def matmul(a: Node, b: Node) -> Node:
    """Of operands with one type and at least two axes; the batch axes broadcast."""
    shapes = f"{show_shape(a.shape)} and {show_shape(b.shape)}"
    require_same(a.shape[-1], b.shape[-2], f"shapes {shapes} not aligned: {{}} != {{}}")
    wide = INT64 if a.dtype == BOOL else dtypes.computed_in(a.dtype)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    depth = b.shape[-2] if isinstance(b.shape[-2], int) else depth
    left = broadcast_to(cast(a, wide), (*batch, rows, depth))
    right = broadcast_to(cast(b, wide), (*batch, depth, columns))
    return cast(emit(Contract(), (left, right), (*batch, rows, columns), wide), a.dtype)


def convolve(
    x: Node,
    w: Node,
    stride: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilation: Sequence[int],
    groups: int = 1,
    spread: Sequence[int] | None = None,
) -> Node:
    """Channels last, as `Convolve` describes."""
    spread = (1,) * len(stride) if spread is None else spread
    op = Convolve(tuple(stride), tuple(padding), tuple(dilation), tuple(spread), groups)
    shapes = f"input {show_shape(x.shape)} and filter {show_shape(w.shape)}"
    require_same(x.shape[-1], w.shape[-2] * groups, f"{shapes} have {{}} and {{}} input channels")
    require_same(w.shape[-1] % groups, 0, f"{shapes} do not divide into {groups} groups")
    space = []
    for axis, (before, after) in enumerate(op.padding):
        padded = before + (x.shape[1 + axis] - 1) * spread[axis] + 1 + after
        window = (w.shape[axis] - 1) * dilation[axis] + 1
        require_at_least(
            padded, window, f"{shapes}: a padded size of {{}} is below the window's {{}}"
        )
        space.append((padded - window) // stride[axis] + 1)
    wide = dtypes.computed_in(x.dtype)
    if len(space) == 2 and None not in map(hint, w.shape) and all(same(n, 3) for n in w.shape[:2]):
        # Its channels choose between a direct sum and Winograd's, so they must be known.
        w = reshape(w, tuple(map(specialise, w.shape)))
    if max(spread, default=1) > 1:
        # Which taps meet which elements then decides the order of the sums.
        w = reshape(w, (*map(specialise, w.shape[:-2]), *w.shape[-2:]))
        op = replace(op, padding=tuple((specialise(first), last) for first, last in op.padding))
    result = emit(op, (cast(x, wide), cast(w, wide)), (x.shape[0], *space, w.shape[-1]), wide)
    return cast(result, x.dtype)
