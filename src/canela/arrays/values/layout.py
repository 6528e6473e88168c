"""NumPy's rules for laying arrays out in memory.

An order lists an array's axes from the outermost in memory to the innermost. Steps are the
magnitudes of its strides in the call being compiled, with 0 for an axis of size 1.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from canela.graph import builder
from canela.types import sizes
from canela.types.dtypes import Array
from canela.types.sizes import Shape, Size, Symbol

Order: TypeAlias = tuple[int, ...]
Steps: TypeAlias = tuple[int, ...]


@lru_cache(64)
def c_order(rank: int) -> Order:
    return tuple(range(rank))


@lru_cache(1024)
def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


@lru_cache(4096)
def transposed(shape: Shape, order: Order) -> tuple[Shape, Shape]:
    """The shape and index map of a transposed view."""
    new = tuple(shape[axis] for axis in order)
    return new, tuple(sizes.axes(new)[position] for position in inverse(order))


@lru_cache(4096)
def placement(shape: Shape, index: Shape, strides: Shape) -> tuple[Size, Shape]:
    """The offset and strides of a view, from its index map and its storage's strides."""
    address = sizes.dot(index, strides)
    origin: dict[Symbol, Size] = {a: 0 for a in sizes.axes(shape) if isinstance(a, Symbol)}
    offset = sizes.substitute(address, origin)
    return offset, tuple(
        sizes.substitute(address, origin | {a: 1}) - offset if isinstance(a, Symbol) else 0
        for a in sizes.axes(shape)
    )


def estimate(size: Size) -> int:
    """The value in the call being compiled, supposing that what depends on data is 2."""
    if isinstance(size, int):
        return size
    hints = builder.current().hints
    value = sizes.substitute(size, {symbol: hints.get(symbol, 2) for symbol in size.symbols})
    assert isinstance(value, int)
    return value


def equal(a: Size, b: Size) -> bool:
    """Decide `a == b`; where that depends on data, suppose not."""
    return a == b or (builder.hint(a - b) is not None and builder.same(a, b))


def among(order: Sequence[int], movable: Sequence[object]) -> Order:
    """`order`, with every axis that is not movable left in its own place."""
    moved = iter(axis for axis in order if movable[axis])
    return tuple(next(moved) if movable[axis] else axis for axis in range(len(order)))


def order_of(array: Array) -> Order:
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return among(order, [size > 1 for size in array.shape])


@lru_cache(4096)
def iteration_order(operands: tuple[Steps, ...]) -> Order:
    """The order in which `np.nditer` walks operands, which is the layout of a ufunc's result.

    An axis moves inside another only if every operand that spans both has it so.
    """
    rank = max(map(len, operands))
    padded = [(0,) * (rank - len(steps)) + steps for steps in operands]
    outwards: list[int] = []
    for axis in reversed(range(rank)):
        place = len(outwards)
        for position in reversed(range(len(outwards))):
            other = outwards[position]
            inside = [steps[axis] < steps[other] for steps in padded if steps[axis] * steps[other]]
            if not all(inside):
                break
            if inside:
                place = position
        outwards.insert(place, axis)
    return tuple(reversed(outwards))


def joining_order(shapes: Sequence[Shape], operands: Sequence[Steps]) -> Order:
    """The layout of a concatenation. Unlike a ufunc, it sorts from the outermost axis.

    An axis moves outside another only if every operand that is long in both has it so.
    """
    inwards: list[int] = []
    for axis in range(len(shapes[0])):
        place = len(inwards)
        for position, other in reversed(list(enumerate(inwards))):
            outside = [
                steps[axis] > steps[other]
                for shape, steps in zip(shapes, operands, strict=True)
                if shape[axis] != 1 and shape[other] != 1
            ]
            if not all(outside):
                break
            if outside:
                place = position
        inwards.insert(place, axis)
    return tuple(inwards)


def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether the array is C-contiguous."""
    if 0 in shape:
        return True
    wanted = sizes.contiguous_strides(shape)
    return all(
        equal(stride, want * itemsize) or equal(size, 1)
        for size, stride, want in zip(shape, strides, wanted, strict=True)
        if size != 1
    )


def reshapes_in_place(shape: Shape, strides: Shape, new: Shape) -> bool:
    """Whether a reshape in C order is a view: each run of axes that merge must be evenly spaced."""
    if 0 in shape:
        return True
    spanned = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    cuts = [sizes.product(new[:stop]) for stop in range(1, len(new))]
    before: Size = 1
    for k, ((size, outer), (inner_size, inner)) in enumerate(pairwise(spanned)):
        before = before * size
        if outer == inner * inner_size or before in cuts:
            continue
        if equal(outer, inner * inner_size) or any(equal(before, cut) for cut in cuts):
            continue
        # Where a symbolic size is 1, the axes on its two sides are neighbours.
        unit = next((axis for axis in (k, k + 1) if equal(spanned[axis][0], 1)), None)
        if unit is None:
            return False
        del spanned[unit]
        return reshapes_in_place(tuple(n for n, _ in spanned), tuple(s for _, s in spanned), new)
    return True
