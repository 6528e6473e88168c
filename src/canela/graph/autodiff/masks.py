"""Bool arrays in their smallest form: of size 1 along each axis along which they do not vary.

What depends on no data is worked out while tracing, so that a mask that holds everywhere is seen.
"""

from collections.abc import Collection, Sequence

import numpy as np

from canela.graph import builder, ops
from canela.graph.evaluation import Evaluator
from canela.graph.nodes import Cast, Constant, Iota, Map, Node, Scatter, View
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, Array
from canela.types.sizes import Shape

_MOST_EVALUATED = 2**20
"""Elements. Larger masks are left to the program."""
_MOST_KEPT = 2**14
"""Elements. A larger mask is cheaper to compute than to read."""
_DEPTH = 10
"""How far below a mask to look for its constants."""


def varying(mask: Node) -> set[int]:
    return {axis for axis, size in enumerate(mask.shape) if size != 1}


def only(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))


def spread(mask: Node, shape: Shape) -> Node:
    """A broadcast that asks no question about symbolic sizes."""
    at = zip(mask.shape, sizes.axes(shape), strict=True)
    return ops.view(mask, shape, tuple(0 if size == 1 else counter for size, counter in at))


def _aligned(nodes: Sequence[Node]) -> list[Node]:
    extents = zip(*(x.shape for x in nodes), strict=True)
    shape = tuple(next((size for size in found if size != 1), 1) for found in extents)
    return [spread(x, shape) for x in nodes]


def both(first: Node, second: Node) -> Node:
    return ops.apply("bitwise_and", *_aligned([first, second]))


def either(first: Node, second: Node) -> Node:
    return ops.apply("bitwise_or", *_aligned([first, second]))


def _is_inverse(mask: Node) -> bool:
    return isinstance(mask.op, Map) and mask.op.intrinsic.name in ("invert", "logical_not")


def inverse(mask: Node) -> Node:
    return mask.operands[0] if _is_inverse(mask) else ~mask


def compact(x: Node, depth: int = 3) -> Node:
    """Without the broadcasts in it."""

    def used(*index: sizes.Size) -> Shape:
        symbols = sizes.symbols_of(*index)
        return only(x.shape, [k for k, a in enumerate(sizes.axes(x.shape)) if a in symbols])

    match x.op:
        case View(index):
            return ops.view(x.operands[0], used(*index), index)
        case Iota(formula):
            return ops.formula(used(formula), formula)
        case Map() | Cast() if depth:
            operands = [compact(operand, depth - 1) for operand in x.operands]
            if len(set().union(*map(varying, operands))) < len(varying(x)):
                operands = _aligned(operands)
                return builder.emit(x.op, operands, operands[0].shape, x.dtype)
    return x


class _SmallValues(Evaluator):
    """Gives up on what is too large to be worth working out."""

    def needs(self, node: Node, specialising: bool) -> list[Node] | None:
        is_scatter = isinstance(node.op, Scatter)
        if is_scatter and not sizes.nonnegative(_MOST_KEPT - node.operands[1].size):
            return None
        is_small = sizes.nonnegative(_MOST_EVALUATED - node.size)
        return super().needs(node, specialising) if is_small else None


def known(root: Node) -> Array | None:
    """The value, if it depends on no data."""
    return _SmallValues().value(root)


def settled(mask: Node) -> Node | None:
    """The mask in its simplest form, or None if it holds everywhere."""
    mask = compact(mask)
    if ops.uniform_value(mask):
        return None
    if isinstance(mask.op, Constant) or (value := known(mask)) is None:
        return mask
    for axis in range(value.ndim):
        if value.size and (value == (first := value.take([0], axis))).all():
            value = first
    if value.all():
        return None
    if value.size > _MOST_KEPT:
        return mask
    # Equal masks become one node, so that they cancel.
    shared, key = builder.current().shared, (settled, value.shape, value.tobytes())
    if key not in shared:
        shared[key] = ops.constant(value)
    return shared[key]


def any_along(mask: Node, axes: Collection[int]) -> Node:
    """The axes stay, with size 1."""
    if isinstance(mask.op, Scatter) and ops.uniform_value(mask.operands[0]) is np.False_:
        _, marks, *indices = mask.operands
        kept = set(range(mask.ndim)) - set(axes)
        return marked(only(mask.shape, kept), compact(marks), indices)
    return ops.reduce("maximum", mask, [k for k in axes if mask.shape[k] != 1], keepdims=True)


def any_from(mask: Node, axis: int) -> Node:
    """Whether it holds here or further along the axis."""
    if mask.shape[axis] == 1:
        return mask
    return ops.flip(ops.scan("maximum", ops.flip(mask, axis), axis), axis)


def covered_run(shape: Shape, index: Shape, source: Shape, axes: Collection[int]) -> list[Node]:
    """Two bounds on the positions that a view reads along one axis of its source, or else none.

    Unlike a mask that is written out, they take no memory.
    """
    if len(axes) != 1:
        return []
    (axis,) = axes
    first = last = index[axis]
    for counter, size in zip(sizes.axes(shape), shape, strict=True):
        if (
            isinstance(counter, sizes.Symbol)
            and (step := sizes.coefficient(index[axis], counter)) != 0
        ):
            if step not in (1, -1) or builder.hint(size) is None or not builder.at_least(size, 1):
                return []
            low, high = (0, size - 1) if step == 1 else (size - 1, 0)
            first = sizes.substitute(first, {counter: low})
            last = sizes.substitute(last, {counter: high})
    line = only(source, axes)
    at = sizes.axes(line)[axis]
    margins = (0 if sizes.nonnegative(gap) else gap for gap in (at - first, last - at))
    return [ops.formula(line, margin) >= ops.formula(line, 0) for margin in margins]


def _places(shape: Shape, indices: Sequence[Node]) -> list[Node]:
    zero = ops.full((1,) * indices[0].ndim, 0, INT64)
    return [zero if n == 1 else compact(i) for n, i in zip(shape, indices, strict=True)]


def picked(mask: Node, indices: Sequence[Node]) -> Node:
    """`mask[indices]`."""
    return ops.gather(mask, _aligned(_places(mask.shape, indices)))


def marked(shape: Shape, marks: Node, indices: Sequence[Node]) -> Node:
    """The elements of an array of this shape that `indices` name where `marks` holds."""
    places = _places(shape, indices)

    def is_whole(axis: int) -> bool:
        """Whether the index runs over all of the axis, whatever the others are."""
        own = places[axis]
        others = [marks, *places[:axis], *places[axis + 1 :]]
        return any(
            own.op == Iota(sizes.axes(own.shape)[k])
            and own.shape[k] == shape[axis]
            and not any(k in varying(x) for x in others)
            for k in varying(own)
        )

    shape = only(shape, [axis for axis in range(len(shape)) if not is_whole(axis)])
    marks, *places = _aligned([marks, *_places(shape, indices)])
    if all(size == 1 for size in shape):
        return ops.reshape(ops.reduce("maximum", marks, [*varying(marks)]), shape)
    return ops.scatter(ops.full(shape, False, BOOL), marks, places, "maximum")
