"""The traced array: a view, by an index map, on a storage that writes give new versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any, Self

import numpy as np

from canela.arrays.registry import METHODS
from canela.arrays.values import layout
from canela.arrays.values.context import locate, require_few_items, unsupported
from canela.arrays.values.layout import Order, Steps
from canela.arrays.values.numbers import from_size
from canela.arrays.values.storage import Parts, TracedStorage, part_type
from canela.arrays.values.traced import Traced, forwarded, is_traced
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, UINT8, DType
from canela.types.sizes import Shape

__all__ = [
    "Traced",
    "TracedArray",
    "TracedScalar",
    "fresh",
    "from_memory",
    "is_traced",
    "scalar",
    "wrap",
]
_FIRST_ITEMS = 1_000


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if isinstance(self, TracedScalar):
            return NotImplemented
        locate()
        return METHODS["operator"](name, self, other, out=self)

    return method


def _attribute(name: str) -> Any:
    return property(forwarded(name), forwarded(f"{name}.set"))


def _reinterpreted(node: Node, dtype: DType) -> Node:
    if node.dtype == dtype:
        return node
    if dtype == BOOL:
        return ops.cast(node, BOOL)
    return ops.bitcast(ops.cast(node, UINT8) if node.dtype == BOOL else node, dtype)


class TracedArray(Traced):
    """Stands for an ndarray. Element `axes(sizes)` is element `index` of the storage."""

    __slots__ = ("_steps", "component", "dtype", "index", "sizes", "storage", "writeable")

    def __init__(
        self,
        storage: TracedStorage,
        shape: Shape,
        index: Shape,
        writeable: bool = True,
        dtype: DType | None = None,
        component: int | None = None,
    ) -> None:
        self.storage, self.sizes, self.index, self.writeable = storage, shape, index, writeable
        self.dtype: DType = storage.dtype if dtype is None else dtype
        self.component = component
        """0 or 1 for a view of only the real or imaginary parts."""
        self._steps: Steps | None = None

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.sizes)}>"

    @property
    def parts(self) -> Parts:
        """The value now: one node or, for a complex array, two."""
        parts = self.storage.read()
        if self.component is not None:
            parts = (parts[self.component],)
        if 0 in self.sizes:
            return (ops.full(self.sizes, 0, part_type(self.dtype)),) * len(parts)
        parts = tuple([ops.view(part, self.sizes, self.index) for part in parts])
        return parts if len(parts) == 2 else (_reinterpreted(parts[0], self.dtype),)

    @property
    def node(self) -> Node:
        """The value now, of an array that is not complex."""
        if self.dtype.kind == "c":
            raise unsupported(
                "this operation is not compiled for complex arrays.",
                "Apply it to .real and .imag, or to np.abs of the array.",
            )
        return self.parts[0]

    @property
    def is_swapped(self) -> bool:
        return self.storage.swapped

    def swap_bytes(self) -> None:
        """Let a new array hold the same values in the other byte order."""
        self.storage.swapped = self.itemsize > 1

    def in_byte_order_of(self, source: TracedArray) -> Self:
        if source.is_swapped:
            self.swap_bytes()
        return self

    @property
    def declared_dtype(self) -> DType:
        """What the user sees as `dtype`. The attribute itself is always native."""
        return self.dtype.newbyteorder() if self.is_swapped else self.dtype

    @property
    def byte_strides(self) -> Shape:
        """0 for an axis of size 1."""
        return layout.placement(self.sizes, self.index, self.storage.strides)[1]

    @property
    def steps(self) -> Steps:
        if self._steps is None:
            # An axis that is this short now would hide its place in the order of a larger call.
            for size in self.storage.shape if self.ndim > 1 else ():
                if not isinstance(size, int) and builder.hint(size) in (0, 1):
                    builder.specialise(size)
            self._steps = tuple([abs(layout.estimate(stride)) for stride in self.byte_strides])
        return self._steps

    @property
    def order(self) -> Order:
        """The axes, from the outermost in memory."""
        if self.ndim < 2:
            return layout.c_order(self.ndim)
        return layout.among(layout.iteration_order((self.steps,)), [n != 1 for n in self.sizes])

    def ordered(self, order: Sequence[int]) -> Parts:
        """The value now, transposed."""
        return self.permuted(order).parts

    def viewed(self, shape: Shape, index: Shape, writeable: bool = True) -> TracedArray:
        """The view `self[index]`, where `index` is written in `axes(shape)` and is strided."""
        inner = sizes.index_at(self.index, self.sizes, tuple(index))
        writeable = writeable and self.writeable
        return TracedArray(self.storage, tuple(shape), inner, writeable, self.dtype, self.component)

    def permuted(self, order: Sequence[int]) -> TracedArray:
        return self.viewed(*layout.transposed(self.sizes, tuple(order)))

    def require_writeable(self, role: str = "assignment destination") -> None:
        if not self.writeable:
            raise ValueError(f"{role} is read-only")

    def store(
        self, value: Node | Sequence[Node], order: Order | None = None, mask: Node | None = None
    ) -> None:
        """Overwrite with nodes of this shape and type, which are transposed if `order` is given.

        So is the mask, which says where.
        """
        self.require_writeable()
        parts = _as_parts(value)
        if order is None:
            order = self.order
            parts = _transposed(parts, order)
            mask = None if mask is None else _transposed((mask,), order)[0]
        target = self if order == layout.c_order(self.ndim) else self.permuted(order)
        if 0 in self.sizes:
            return
        self.require_distinct()
        self.storage.update(self.component or 0, self._as_stored(parts), target.index, mask)

    def scatter(self, values: Parts, indices: Sequence[Node], combine: str | None) -> None:
        """As `ops.scatter`, on the storage itself. To combine, the types must be the storage's."""
        self.require_distinct()
        places = ops.through_view(self.index, self.sizes, indices)
        self.storage.scatter(self.component or 0, self._as_stored(values), places, combine)

    def _as_stored(self, parts: Parts) -> Parts:
        return tuple(_reinterpreted(part, part_type(self.storage.dtype)) for part in parts)

    def require_distinct(self) -> None:
        if 0 in self.sizes:
            return
        if any(s == 0 and n != 1 for s, n in zip(self.byte_strides, self.sizes, strict=True)):
            raise unsupported(
                "this writes to an array that holds the same element in several places.",
                "Write to a copy of it.",
            )

    def operate(self, name: str, *operands: Any) -> Any:
        return METHODS["operator"](name, *operands)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> Any:
        return from_size(sizes.product(self.sizes))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    shape, strides, flags = _attribute("shape"), _attribute("strides"), _attribute("flags")
    real, imag, flat = _attribute("real"), _attribute("imag"), _attribute("flat")
    T, mT = _attribute("T"), _attribute("mT")
    device = "cpu"

    def __len__(self) -> int:
        if not self.sizes:
            raise TypeError("len() of unsized object")
        locate()
        return builder.specialise(self.sizes[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.sizes:
            raise TypeError("iteration over a 0-d array")
        return self._items()

    def _items(self) -> Iterator[Any]:
        for position in range(len(self)):
            if position == _FIRST_ITEMS:  # Whoever takes so many is likely to take them all.
                require_few_items(len(self))
            yield self[position]

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return MethodType(forwarded(name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            return METHODS["attribute.unknown"](self, name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    __getitem__, __setitem__ = forwarded("__getitem__"), forwarded("__setitem__")
    __contains__ = forwarded("__contains__")
    __copy__, __deepcopy__ = forwarded("__copy__"), forwarded("__copy__")
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("sub"), _in_place("mul")
    __itruediv__, __ifloordiv__ = _in_place("truediv"), _in_place("floordiv")
    __imod__, __ipow__, __imatmul__ = _in_place("mod"), _in_place("pow"), _in_place("matmul")
    __ilshift__, __irshift__ = _in_place("lshift"), _in_place("rshift")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")


class TracedScalar(TracedArray):
    """Stands for a NumPy scalar, such as `np.float32`, which never changes."""

    __slots__ = ()

    def viewed(self, shape: Shape, index: Shape, writeable: bool = True) -> TracedArray:
        return fresh(self.parts).viewed(shape, index, writeable)

    def require_writeable(self, role: str = "assignment destination") -> None:
        raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")

    __round__ = forwarded("__round__")


def _as_parts(value: Node | Sequence[Node]) -> Parts:
    return (value,) if isinstance(value, Node) else tuple(value)


def _transposed(parts: Parts, order: Order) -> Parts:
    if order == layout.c_order(len(order)):
        return parts
    return tuple([ops.view(part, *layout.transposed(part.shape, order)) for part in parts])


def from_memory(value: Node | Sequence[Node], order: Sequence[int]) -> TracedArray:
    """A new array, from nodes that are already transposed into its memory order."""
    storage = TracedStorage(_as_parts(value))
    return TracedArray(storage, *layout.transposed(storage.shape, layout.inverse(tuple(order))))


def fresh(value: Node | Sequence[Node], order: Sequence[int] | None = None) -> TracedArray:
    """A new array with this value, laid out in `order` or else in C order."""
    parts = _as_parts(value)
    order = layout.c_order(parts[0].ndim) if order is None else tuple(order)
    return from_memory(_transposed(parts, order), order)


def scalar(value: Node | Sequence[Node]) -> TracedScalar:
    return TracedScalar(TracedStorage(_as_parts(value)), (), ())


def wrap(value: Node | Sequence[Node], order: Sequence[int] | None = None) -> TracedArray:
    """As NumPy returns a result: a scalar if it has no axes, and otherwise a new array."""
    parts = _as_parts(value)
    return fresh(parts, order) if parts[0].shape else scalar(parts)
