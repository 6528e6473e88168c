"""A thread's packet: neighbouring elements, which move between memory and registers as one."""

from collections.abc import Hashable

from canela.fusion.stages import Stage, Storage
from canela.ir import scalar
from canela.ir.loops import Body, Statement, Store
from canela.ir.scalar import Buffer, Expr
from canela.ir.threads import Transfer
from canela.targets.gpu.schedule.elements import element
from canela.targets.gpu.schedule.frame import Frame, bound, repeat
from canela.targets.gpu.schedule.spaces import locate
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol


class Packets:
    """The elements from `start` along an axis of size `limit`, which `column` counts.

    A thread has room for `kept` packets of each array, and this is its packet number `step`.
    """

    def __init__(
        self,
        frame: Frame,
        column: Size,
        start: Size,
        limit: Size,
        lanes: int,
        step: Size,
        kept: int,
    ) -> None:
        self.frame, self.column, self.start, self.limit = frame, column, start, limit
        self.lanes, self.step, self.kept = lanes, step, kept
        self.lane = frame.counter("lane", lanes)
        self.held: dict[Hashable, Buffer] = {}
        self._loads: list[Transfer] = []
        self._stores: list[Transfer] = []

    def _registers(self, storage: Storage) -> Buffer:
        return self.frame.array("held", storage.dtype, self.kept * self.lanes)

    @property
    def _slot(self) -> Size:
        return self.step * self.lanes + self.lane

    def _is_contiguous(self, storage: Storage, index: Shape) -> bool:
        offset = sizes.dot(index, storage.strides)
        return (
            self.lanes > 1
            and isinstance(self.column, Symbol)
            and sizes.coefficient(offset, self.column) == 1
            and not scalar.definitions(offset)
        )

    def _transfer(self, storage: Storage, index: Shape, registers: Buffer, store: bool) -> Transfer:
        assert isinstance(self.column, Symbol)
        memory, offset = self.frame.address(storage, index)
        offset = sizes.substitute(offset, {self.column: self.start})
        count = sizes.minimum(self.limit - self.start, self.lanes)
        return Transfer(memory, offset, registers, self.step * self.lanes, self.lanes, count, store)

    def load(self, storage: Storage, index: Shape) -> Expr:
        key = storage if storage in self.frame.aligned else (storage, index)
        if key not in self.held:
            if not self._is_contiguous(storage, index):
                return self.frame.fetch(storage, index)
            self.held[key] = self._registers(storage)
            self._loads.append(self._transfer(storage, index, self.held[key], store=False))
        return scalar.load(self.held[key], self._slot)

    def compute(self, stage: Stage, position: Shape, stored: bool) -> Body:
        """One lane of a pointwise stage. Unless `stored`, its value stays in registers."""
        point, written = locate(stage, position)
        before, value = element(self.frame, stage, point)
        registers = self._registers(stage.storage)
        body: list[Statement] = [*before, Store(registers, self._slot, (value,))]
        if stage.storage in self.frame.aligned:
            self.held[stage.storage] = registers
        if stored and self._is_contiguous(stage.storage, written):
            self._stores.append(self._transfer(stage.storage, written, registers, store=True))
        elif stored:
            body.append(
                self.frame.store(stage.storage, written, scalar.load(registers, self._slot))
            )
        return tuple(body)

    def finish(self, each_lane: Body, lasting: bool) -> tuple[list[Transfer], Body]:
        """The loads; then the lanes and the stores. If `lasting`, later nests reuse registers."""
        lane = bound((self.column,), (self.start + self.lane,), (self.limit,), each_lane)
        loads = self._loads
        body = (*repeat(self.lane, self.lanes, lane, unrolled=True), *self._stores)
        self._loads, self._stores = [], []
        self.held = {
            key: registers
            for key, registers in self.held.items()
            if lasting and not (isinstance(key, tuple) and key[0] in self.frame.written)
        }
        return loads, body
