"""Rearranging elements: views, updates of a region, and concatenation.

Axes are never negative here, and a slice is already within range.
"""

from collections.abc import Sequence
from functools import lru_cache

from canela.graph import builder
from canela.graph.builder import emit
from canela.graph.nodes import Concat, Iota, Node, Update, View
from canela.graph.ops.checks import require_same
from canela.graph.ops.sources import formula, full
from canela.types import sizes
from canela.types.sizes import Shape, Size, axes


def view(x: Node, shape: Shape, index: Shape) -> Node:
    """`x[index]`, with `index` written in `axes(shape)`. A chain of views becomes one."""
    if shape == x.shape and index == axes(shape):
        return x
    match x.op:
        case View(inner) if builder.current().sees_through(x):
            return view(x.operands[0], shape, sizes.index_at(inner, x.shape, index))
        case Iota(value):
            return formula(shape, *sizes.index_at((value,), x.shape, index))
    return emit(View(index), (x,), shape, x.dtype)


@lru_cache(1024)
def reshape_index(old: Shape, new: Shape) -> Shape:
    """Where element `axes(new)` of a reshaped array was in the `old` shape."""
    if 0 in old or 0 in new:
        return (0,) * len(old)
    # Axes whose sizes multiply to the same number are handled as a group, so that the others need
    # no division.
    index: list[Size] = []
    done = 0
    for stop in range(1, len(new) + 1):
        count = sizes.product(new[done:stop])
        ends = range(len(index), len(old) + 1)
        end = next((e for e in ends if sizes.product(old[len(index) : e]) == count), None)
        if stop == len(new):
            end = len(old)
        if end is not None:
            position = sizes.dot(axes(new)[done:stop], sizes.contiguous_strides(new[done:stop]))
            index += sizes.unflatten(position, old[len(index) : end])
            done = stop
    return (*index, *(0,) * (len(old) - len(index)))


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    """In C order."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    require_same(x.size, sizes.product(shape), "cannot reshape an array of size {} into size {}")
    return view(x, shape, reshape_index(x.shape, shape))


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    return view(x, shape, tuple(axes(shape)[list(order).index(k)] for k in range(x.ndim)))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def expand_dims(x: Node, new_axes: Sequence[int]) -> Node:
    """`new_axes` are positions in the result."""
    old = iter(x.shape)
    return reshape(x, [1 if k in new_axes else next(old) for k in range(x.ndim + len(new_axes))])


def _is_one(size: Size) -> bool:
    return size == 1 or (builder.hint(size) is not None and builder.same(size, 1))


def _stretches(size: Size, other: Size) -> bool:
    """Whether `size` is 1. That takes no guard where a size of 1 would give the same result."""
    if size == 1 or other == 1:
        return size == 1
    is_made_one = sizes.nonnegative(1 - size) and not sizes.nonnegative(1 - other)
    return (is_made_one or builder.hint(size) != builder.hint(other)) and _is_one(size)


def _is_plainer(size: Size, other: Size) -> bool:
    """Which of two equal sizes to carry on with."""
    if isinstance(size, sizes.Symbol) and isinstance(other, sizes.Operation):
        return True
    return isinstance(size, int) or sizes.rounds(size, other)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """A size that depends on data counts as not 1, and `broadcast_to` checks it when it runs."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size == result[axis] or _stretches(size, result[axis]):
                continue
            if _stretches(result[axis], size):
                result[axis] = size
            elif builder.hint(size - result[axis]) is not None:
                if not builder.same(size, result[axis]):
                    listed = " ".join(map(show_shape, shapes))
                    raise ValueError(
                        f"operands could not be broadcast together with shapes {listed}"
                    )
                if _is_plainer(size, result[axis]):
                    result[axis] = size
    return tuple(result)


def show_shape(shape: Shape) -> str:
    """As NumPy's messages write it, with this call's sizes."""
    values = tuple(sizes.substitute(size, builder.current().hints) for size in shape)
    return str(values).replace(" ", "")


def broadcast_to(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if x.ndim > len(shape):
        raise ValueError(f"cannot broadcast shape {show_shape(x.shape)} to {show_shape(shape)}")
    index: list[Size] = []
    skipped = len(shape) - x.ndim
    for have, want, axis in zip(x.shape, shape[skipped:], axes(shape)[skipped:], strict=True):
        if have != want and _stretches(have, want):
            index.append(0)
        else:
            message = "operands could not be broadcast together: an axis of size {} against {}"
            require_same(have, want, message)
            index.append(axis)
    return view(x, shape, tuple(index))


def slice_index(shape: Shape, starts: Sequence[Size], steps: Sequence[Size]) -> Shape:
    return tuple(s + a * step for s, a, step in zip(starts, axes(shape), steps, strict=True))


def slice_axis(x: Node, axis: int, start: Size, count: Size, step: Size = 1) -> Node:
    """`count` elements from `start`; the step may be negative."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    index = list(axes(shape))
    index[axis] = start + index[axis] * step
    return view(x, shape, tuple(index))


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def update(base: Node, value: Node, index: Shape, mask: Node | None = None) -> Node:
    """`base` with `base[index] = value`, where `index` is written in `axes(value.shape)`.

    With a mask, the caller vouches that the value is base's own wherever that is false.
    """
    if 0 in value.shape:
        return base
    if mask is not None:
        return emit(Update(index), (base, value, mask), base.shape, base.dtype)
    if value.shape == base.shape and index == axes(base.shape):
        return value
    if value.op == View(index) and value.operands[0] is base:
        return base
    return emit(Update(index), (base, value), base.shape, base.dtype)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    """The parts have one type and rank."""
    first = parts[0]
    message = (
        "all the input array dimensions except for the concatenation axis must match exactly, "
        "but one has size {} and another {}"
    )
    fitted = []
    for part in parts:
        shape = (*first.shape[:axis], part.shape[axis], *first.shape[axis + 1 :])
        for want, have in zip(shape, part.shape, strict=True):
            require_same(want, have, message)
        if shape[axis] != 0:
            fitted.append(view(part, shape, axes(shape)))
    if len(fitted) <= 1:
        return fitted[0] if fitted else first
    total = sum((part.shape[axis] for part in fitted), 0)
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return emit(Concat(axis), fitted, shape, first.dtype)


def pad(x: Node, widths: Sequence[tuple[Size, Size]], value: Node | float = 0) -> Node:
    """Surround `x` with a number or a 0-d node. No width is negative."""
    fill = value if isinstance(value, Node) else full((), value, x.dtype)
    for axis in reversed(range(x.ndim)):
        before, after = (
            broadcast_to(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
            for width in widths[axis]
        )
        x = concatenate([before, x, after], axis)
    return x
