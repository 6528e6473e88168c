"""NumPy's broadcasting, for sizes that depend on data too: one that turns out to be 1 stretches."""

from typing import Any

from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Shape, Size

_MISMATCH = "operands could not be broadcast together: an axis of size {} against {}"


def is_open(size: Size) -> bool:
    """Whether it depends on data."""
    return not isinstance(size, int) and builder.hint(size) is None


def _joined(a: Size, b: Size) -> Size:
    """The broadcast of two sizes that both depend on data."""
    shared: dict[Any, Any] = builder.current().shared
    if (key := (_joined, a, b)) not in shared:
        first, second = ops.size_value(a), ops.size_value(b)
        shared[key] = ops.bind(ops.where(ops.apply("equal", first, 1), second, first))
    return shared[key]


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape. Where that depends on data, `stretched` checks each operand against it."""
    if not any(is_open(size) for shape in shapes for size in shape):
        return ops.broadcast_shapes((), *shapes) if len(set(shapes)) != 1 else shapes[0]
    settled = [tuple(1 if is_open(size) else size for size in shape) for shape in shapes]
    result = list(ops.broadcast_shapes(*settled))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if not is_open(size) or size == result[axis]:
                continue
            if not is_open(result[axis]) and builder.same(result[axis], 1):
                result[axis] = size
            elif is_open(result[axis]):
                result[axis] = _joined(result[axis], size)
    return tuple(result)


def _require_fit(size: Size, wanted: Size, error: type[Exception]) -> None:
    have, want = ops.size_value(size), ops.size_value(wanted)
    fits = ops.apply("equal", have, want) | ops.apply("equal", have, 1)
    ops.check(fits, error, _MISMATCH.format, (have, want))


def stretched(x: Node, shape: Shape, error: type[Exception] = ValueError) -> Node:
    if x.shape == shape or not x.shape or x.ndim > len(shape):
        return ops.broadcast_to(x, shape)
    wanted = shape[len(shape) - x.ndim :]
    doubtful = [is_open(have) and have != want for have, want in zip(x.shape, wanted, strict=True)]
    if any(doubtful):
        fitted = tuple(wanted[k] if doubtful[k] else x.shape[k] for k in range(x.ndim))
        index = list(sizes.axes(fitted))
        for axis in (k for k in range(x.ndim) if doubtful[k]):
            _require_fit(x.shape[axis], wanted[axis], error)
            index[axis] = sizes.minimum(index[axis], x.shape[axis] - 1)
        x = ops.view(x, fitted, tuple(index))
    return ops.broadcast_to(x, shape)


def stretch_factor(have: Size, want: Size) -> Size:
    """For an axis whose size depends on data: 0 if it turns out to stretch, and otherwise 1."""
    _require_fit(have, want, ValueError)
    return sizes.minimum(sizes.maximum(have - 1, 0), 1)


def with_common_batch(a: Node, b: Node, core: int) -> tuple[Node, Node]:
    """Operands whose axes before the last `core` are alike, if any of those depends on data."""
    batches = a.shape[:-core], b.shape[:-core]
    if not all(batches) or not any(is_open(size) for batch in batches for size in batch):
        return a, b
    batch = broadcast_shapes(*batches)
    return stretched(a, batch + a.shape[-core:]), stretched(b, batch + b.shape[-core:])
