"""Reading and writing at positions that are themselves data."""

import functools
import operator
from collections.abc import Sequence

from canela.catalogue import CATALOGUE, Intrinsic
from canela.graph.builder import emit
from canela.graph.nodes import Combiner, Gather, Iota, Node, Nonzero, Reduce, Scatter
from canela.graph.ops.checks import bind, check
from canela.graph.ops.elementwise import apply, cast, where
from canela.graph.ops.reductions import reduce
from canela.graph.ops.sources import formula, full, iota, size_value
from canela.graph.ops.views import broadcast_shapes, broadcast_to, reshape
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64, UINT64
from canela.types.sizes import Shape, Size

_OPERATIONS = {"//": "floor_divide", "min": "minimum", "max": "maximum"}


def checked_index(
    index: Node, size: Size, axis: int, wrap: bool = True, error: type[Exception] = IndexError
) -> Node:
    """`index` as int64 in `range(size)`, or else `error`. With `wrap`, -1 is the last."""
    if index.dtype == UINT64 or not dtypes.is_integer(index.dtype):
        index = cast(index, INT64)
    least, most = map(int, dtypes.limits(index.dtype))
    limit, wide = size_value(size), cast(index, INT64)
    if 0 not in index.shape and not (least == 0 and sizes.nonnegative(size - 1 - most)):
        low, high = (cast(_extreme(kind, index), INT64) for kind in ("minimum", "maximum"))
        holds = ((low >= (-limit if wrap else 0)) & (high < limit)) | (low > high)
        message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
        check(holds, error, message.format, (where(high < limit, low, high), limit))
    return where(wide < 0, wide + limit, wide) if wrap and least else wide


def _extreme(kind: Combiner, x: Node) -> Node:
    """Of no elements, it is the identity."""
    return emit(Reduce(kind, tuple(range(x.ndim))), (x,), (), x.dtype) if x.ndim else x


def gather(x: Node, indices: Sequence[Node]) -> Node:
    """`x[indices]`, with one int64 array for each axis. They broadcast, and are clamped."""
    if not indices:
        return x
    shape = broadcast_shapes(*(index.shape for index in indices))
    if 0 in x.shape or 0 in shape:
        return full(shape, 0, x.dtype)
    return emit(Gather(), (x, *(broadcast_to(i, shape) for i in indices)), shape, x.dtype)


def scatter(
    base: Node, values: Node, indices: Sequence[Node], combine: str | Intrinsic | None = None
) -> Node:
    """`base` after `base[indices] = values`, or after `combine.at(base, indices, values)`."""
    shape = broadcast_shapes(values.shape, *(index.shape for index in indices))
    if 0 in base.shape or 0 in shape:
        return base
    operands = [broadcast_to(x, shape) for x in (values, *indices)]
    op = Scatter(CATALOGUE[combine] if isinstance(combine, str) else combine)
    return emit(op, (base, *operands), base.shape, base.dtype)


def through_view(index: Shape, shape: Shape, indices: Sequence[Node]) -> list[Node]:
    """Indices into a view of this shape and index, as indices into the array that it views."""
    walked = broadcast_shapes(*(x.shape for x in indices))
    formulas: dict[sizes.Symbol, Size] = {}
    read: dict[sizes.Symbol, Node] = {}
    for k, (axis, x) in enumerate(zip(sizes.axes(shape), indices, strict=True)):
        if isinstance(axis, sizes.Symbol):
            x = broadcast_to(x, walked)
            if isinstance(x.op, Iota):
                formulas[axis] = x.op.formula
            else:
                formulas[axis] = stand_in = sizes.symbol(f"read{k}", axis.low, axis.high)
                read[stand_in] = x

    def computed(size: Size) -> Node:
        if isinstance(size, int) or size.symbols.isdisjoint(read):
            return formula(walked, size)
        if isinstance(size, sizes.Symbol):
            return read[size]
        if isinstance(size, sizes.Operation):
            return apply(_OPERATIONS[size.kind], computed(size.left), computed(size.right))
        terms = [
            functools.reduce(
                operator.mul, map(computed, (*atoms, factor) if factor != 1 else atoms)
            )
            for atoms, factor in size.terms
        ]
        return functools.reduce(operator.add, terms) + size.constant

    return [computed(sizes.substitute(position, formulas)) for position in index]


def indices_along(shape: Shape, index: Node, axis: int) -> list[Node]:
    """The indices, for `gather` or `scatter`, that `np.take(x, index, axis)` means."""
    before, after = shape[:axis], shape[axis + 1 :]
    result = (*before, *index.shape, *after)
    spread = broadcast_to(reshape(index, index.shape + (1,) * len(after)), result)
    return [
        *(iota(result, k) for k in range(axis)),
        spread,
        *(iota(result, k) for k in range(len(result) - len(after), len(result))),
    ]


def take(x: Node, index: Node, axis: int) -> Node:
    """`np.take`, with int64 indices that are clamped."""
    return gather(x, indices_along(x.shape, index, axis))


def take_along_axis(x: Node, index: Node, axis: int) -> Node:
    """With int64 indices that are clamped, and whose other axes are no longer than those of x."""
    return gather(x, [index if k == axis else iota(index.shape, k) for k in range(x.ndim)])


def nonzero(mask: Node) -> Node:
    """The positions, in C order, of the true elements of a bool array."""
    flat = reshape(mask, (mask.size,))
    count = bind(reduce("add", cast(flat, INT64)), 0, mask.size)
    return emit(Nonzero(), (flat,), (count,), INT64)
