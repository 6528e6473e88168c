"""What the parts of one kernel share: its names, buffers, arrays and the values at hand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from canela.fusion.grouping import Group
from canela.fusion.stages import Storage
from canela.hardware.architecture import Architecture
from canela.ir import scalar
from canela.ir.loops import Body, For, If, Store
from canela.ir.scalar import Buffer, Expr, Variable
from canela.ir.threads import Declare, Define
from canela.lowering.values import Values
from canela.targets.gpu.schedule.spaces import aligned_storage
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size, Symbol

_SMALL_BLOCK = 32
"""It wastes little even on a row that turns out to be short."""

Loader: TypeAlias = Callable[[Storage, Shape], Expr]


@dataclass(frozen=True)
class Grid:
    """Units of work, each for one block of threads."""

    units: Size
    threads: int

    @property
    def unit(self) -> Symbol:
        return sizes.symbol("unit", 0, self.units - 1)

    @property
    def thread(self) -> Symbol:
        return sizes.symbol("thread", 0, self.threads - 1)


def power_of_two(count: int) -> int:
    """The least that is no less than `count`."""
    return 1 << max(count - 1, 0).bit_length()


def fit(shape: Shape, least: int, most: int) -> tuple[int, Size]:
    """How many elements of a shape a block should take, and the last axis once it is padded.

    If that wastes little, a block stays within a row, and so divides to find it only once.
    """
    last, total, count = shape[-1], sizes.product(shape), most
    if shape[1:] and not isinstance(last, int) and least <= _SMALL_BLOCK:
        return least, sizes.ceil_divide(last, least) * least
    while shape[1:] and isinstance(last, int) and count >= least:
        if 4 * (-last % count) <= last:
            return count, last + -last % count
        count //= 2
    return min(max(power_of_two(total), least), most) if isinstance(total, int) else most, last


def below(limits: Sequence[tuple[Size, Size]]) -> Expr | None:
    """Whether each value is less than its limit; None if that is certain."""
    doubtful = [
        (value, limit) for value, limit in limits if not sizes.nonnegative(limit - 1 - value)
    ]
    tests = [scalar.index(value) < scalar.index(limit) for value, limit in doubtful]
    return reduce(Expr.__and__, tests) if tests else None


def when(condition: Expr | None, body: Body) -> Body:
    return body if condition is None or not body else (If(condition, body),)


def defined(counters: Shape, values: Shape, body: Body) -> Body:
    pairs = zip(counters, values, strict=True)
    return (*(Define(c, value) for c, value in pairs if isinstance(c, Symbol) and body), *body)


def bound(counters: Shape, values: Shape, limits: Shape, body: Body) -> Body:
    """Runs the body with the counters at those values, if each is below its limit."""
    return when(below(list(zip(values, limits, strict=True))), defined(counters, values, body))


def spread(
    counters: Shape, item: Size, shape: Shape, body: Body, pitch: Size | None = None
) -> Body:
    """Runs the body at element `item` of `shape`, if any. Rows may be padded to `pitch`."""
    padded = shape if pitch is None else (*shape[:-1], pitch)
    values = sizes.unflatten(item, padded)
    limits = [(item, sizes.product(padded))]
    if padded != shape:
        limits.append((item % padded[-1], shape[-1]))
    return when(below(limits), defined(counters, values, body))


def repeat(counter: Size, count: Size, body: Body, unrolled: bool = False) -> Body:
    """`counter` is from `Frame.counter`."""
    return (For(counter, 0, count, body, 1, unrolled),) if isinstance(counter, Symbol) else body


class Frame:
    def __init__(self, group: Group, architecture: Architecture) -> None:
        self.group, self.architecture = group, architecture
        self.buffers: dict[Storage, Buffer] = {}
        self.declarations: list[Declare] = []
        self.written = {stage.storage for stage in group.stages}
        self.aligned = aligned_storage(group)
        self.scalars: dict[Storage, Expr] = {}
        """The one element of aligned storage that this thread has computed."""
        self.values = Values(self.load)
        self._loader: Loader = self.fetch
        self._scratch: dict[DType, Buffer] = {}
        self._serial = 0

    def name(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}{self._serial}"

    def variable(self, stem: str, dtype: DType) -> Variable:
        return Variable(self.name(stem), dtype)

    def counter(self, stem: str, extent: Size) -> Size:
        return sizes.counter(self.name(stem), extent)

    def counters(self, stem: str, shape: Shape) -> Shape:
        return tuple(self.counter(stem, extent) for extent in shape)

    def array(self, stem: str, dtype: DType, count: int, shared: bool = False) -> Buffer:
        self.declarations.append(Declare(Buffer(self.name(stem), dtype), max(count, 1), shared))
        return self.declarations[-1].buffer

    def scratch(self, dtype: DType, threads: int) -> Buffer:
        """Shared memory for team reductions, each of which leaves it free."""
        if dtype not in self._scratch:
            self._scratch[dtype] = self.array("scratch", dtype, threads, shared=True)
        return self._scratch[dtype]

    def address(self, storage: Storage, index: Shape) -> tuple[Buffer, Size]:
        if storage not in self.buffers:
            self.buffers[storage] = Buffer(self.name("array"), storage.dtype)
        return self.buffers[storage], sizes.dot(index, storage.strides)

    def fetch(self, storage: Storage, index: Shape) -> Expr:
        """Straight from memory."""
        return scalar.load(*self.address(storage, index))

    def store(self, storage: Storage, index: Shape, value: Expr) -> Store:
        return Store(*self.address(storage, index), (value,))

    def load(self, storage: Storage, index: Shape) -> Expr:
        return self.scalars[storage] if storage in self.scalars else self._loader(storage, index)

    @contextmanager
    def loading(self, loader: Loader) -> Iterator[None]:
        """Inside, expressions get their elements from `loader`."""
        self._loader = loader
        yield
        self._loader = self.fetch
