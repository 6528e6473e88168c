"""Where a serial kernel keeps each storage: in a register, on its stack, or in a block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import count

from canela.errors import Location
from canela.fusion.stages import Storage
from canela.ir import scalar
from canela.ir.loops import Assign, Statement
from canela.ir.scalar import Buffer, Cell, Expr, Variable
from canela.ir.serial import Memory, Put, Reserve
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size

_COPIED_ELEMENTS = 16
"""Arrays up to this size are moved by copying, so that they too can live in registers."""
_STACK_BYTES = 2048
_MODEST_BYTES = 1 << 16


def room_for(size: Size) -> Size:
    """Its greatest value if that is modest, so that a loop allocates once."""
    most = sizes.greatest(size)
    return size if most is None or most > _MODEST_BYTES else most


def cell_at(buffer: Buffer, offset: int = 0) -> Cell:
    return Cell(buffer, (offset,), (1,), (offset + 1,))


def read(place: Variable | Cell) -> Expr:
    return scalar.read(place) if isinstance(place, Variable) else scalar.element(place)


def write(place: Variable | Cell, value: Expr, location: Location | None = None) -> Statement:
    return Assign(place, value) if isinstance(place, Variable) else Put(place, value, location)


class Homes:
    """Its storages are roots. A shared one is known outside the kernel too."""

    def __init__(
        self, is_shared: Callable[[Storage], bool], families: Mapping[Storage, tuple[Storage, ...]]
    ) -> None:
        self.is_shared, self.families = is_shared, families
        self.found: dict[Storage, Variable | Buffer] = {}
        self.given: dict[Storage, Buffer] = {}
        """The kernel gets their addresses."""
        self.swapped: dict[Storage, Buffer] = {}
        self.own: list[Buffer] = []
        self.stack: dict[Buffer, int] = {}
        self.idle: list[Buffer] = []
        """Those of its own whose contents are dead."""
        self.opened: list[Buffer] = []
        """Its own and those on its stack, again each time that they start to hold something."""
        self.serials = count()

    def variable(self, dtype: DType) -> Variable:
        return Variable(f"value{next(self.serials)}", dtype)

    def buffer(self, dtype: DType) -> Buffer:
        return Buffer(f"array{next(self.serials)}", dtype)

    def on_stack(self, dtype: DType, elements: int) -> Buffer:
        self.stack[buffer := self.buffer(dtype)] = elements
        self.opened.append(buffer)
        return buffer

    def owned(self, dtype: DType) -> Buffer:
        self.own.append(self.buffer(dtype))
        return self.own[-1]

    def copied_elements(self, storage: Storage) -> int | None:
        """The size of a storage that is moved element by element, if it is."""
        family = self.families.get(storage, (storage,))
        (size, *others) = {sizes.product(x.shape) for x in family}
        is_small = not others and isinstance(size, int) and size <= _COPIED_ELEMENTS
        is_lent = any(x.role == "argument" for x in family) and len(family) > 1
        return size if isinstance(size, int) and is_small and not is_lent else None

    def open(self, storage: Storage) -> list[Statement]:
        """What must run before the first use of a storage."""
        if storage in self.found:
            return []
        dtype, size = storage.dtype, sizes.product(storage.shape)
        most = sizes.greatest(size)
        is_moved = storage in self.families and self.copied_elements(storage) is None
        if self.is_shared(storage) and not (size == 1 and storage.value is not None):
            (self.swapped if is_moved else self.given)[storage] = self.buffer(dtype)
        if size == 1 and not is_moved and storage.role != "argument":
            self.found[storage] = variable = self.variable(dtype)
            if storage.value is not None:
                return [Assign(variable, scalar.constant(storage.value.flat[0], dtype))]
        elif self.is_shared(storage):
            self.found[storage] = (self.swapped if is_moved else self.given)[storage]
        elif not is_moved and most is not None and self._has_stack_for(most * dtype.itemsize):
            self.found[storage] = self.on_stack(dtype, most)
        else:
            idle = [] if is_moved else [x for x in self.idle if x.dtype == dtype]
            self.found[storage] = buffer = idle[-1] if idle else self.owned(dtype)
            self.idle = [x for x in self.idle if x != buffer]
            self.opened.append(buffer)
            return [Reserve(buffer, room_for(size * dtype.itemsize), storage.role == "argument")]
        return []

    def close(self, storage: Storage) -> None:
        """After its last use."""
        home = self.found.get(storage)
        if isinstance(home, Buffer) and home in self.own and storage not in self.families:
            self.idle.append(home)

    def _has_stack_for(self, size: int) -> bool:
        return size + sum(n * x.dtype.itemsize for x, n in self.stack.items()) <= _STACK_BYTES

    def place(self, storage: Storage, index: Shape | None = None) -> Variable | Cell:
        """With no index, it is the first element. The storage need not be a root."""
        home = self.found[storage.root]
        index = (0,) * len(storage.shape) if index is None else index
        return (
            home
            if isinstance(home, Variable)
            else Cell(home, index, storage.strides, storage.shape)
        )

    def load(self, storage: Storage, index: Shape | None = None) -> Expr:
        return read(self.place(storage, index))

    def visible(self) -> set[Buffer]:
        """The buffers that may be the caller's memory."""
        lent = (
            x for x in self.found if any(y.role == "argument" for y in self.families.get(x, (x,)))
        )
        return {home for x in lent if isinstance(home := self.found[x], Buffer)}

    def mirrored(self) -> dict[Variable, Buffer]:
        """The registers that stand for memory outside."""
        homes = ((self.found[storage], buffer) for storage, buffer in self.given.items())
        return {home: buffer for home, buffer in homes if isinstance(home, Variable)}

    def memory(self) -> Memory:
        moved = (f for f in self.families.values() if self.copied_elements(f[0]) is None)
        kin = (
            tuple(home for x in family if isinstance(home := self.found.get(x), Buffer))
            for family in dict.fromkeys(moved)
        )
        return Memory((*self.swapped.values(), *self.own), (*self.stack.items(),), (*kin,))
