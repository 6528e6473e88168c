"""The loop nest of stages that compute each element on its own."""

from collections.abc import Sequence
from dataclasses import replace

from canela.fusion.stages import Stage
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, Statement, Store
from canela.targets.cpu.schedule import lanes
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, within
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, estimate


def compute(
    frame: Frame, stages: Sequence[Stage], nest: Sequence[Stage], position: Shape
) -> list[Store]:
    """The stores of some stages at one position. What only their own `nest` reads is not stored."""
    stores = []
    for stage in stages:
        point, written = locate(stage, position)
        value = frame.values.of(stage, stage.value, point)
        frame.forwarded[stage.storage, written] = value
        readers = (s for s in frame.group.stages if s not in nest)
        if stage.storage not in frame.local or any(
            stage.storage in s.sources.values() for s in readers
        ):
            stores.append(frame.store(stage.storage, written, value))
    return stores


def simultaneous(frame: Frame, statements: Sequence[Store | Assign], width: int) -> Body:
    """Statements whose values were all meant to be computed before anything is stored."""
    stored = {s.buffer for s in statements if isinstance(s, Store)}
    first: list[Statement] = []

    def held(value: scalar.Expr) -> scalar.Expr:
        if stored.isdisjoint(value.uses) or len(statements) == 1:
            return value
        variable = frame.variable("held", value.dtype, width)
        first.append(Assign(variable, value))
        return scalar.read(variable)

    stores = [
        replace(s, values=tuple(map(held, s.values))) for s in statements if isinstance(s, Store)
    ]
    return (*first, *(s for s in statements if isinstance(s, Assign)), *stores)


def _interleaved(stores: list[Store], counter: Symbol) -> list[Store]:
    """Join strided stores that together fill a contiguous range."""
    last = {(store.buffer, store.offset): store for store in stores}
    joined = []
    for store in stores:
        stride = sizes.coefficient(store.offset, counter)
        if last.get((store.buffer, store.offset)) is not store:
            continue
        if isinstance(stride, int) and 1 < stride <= lanes.UNROLLED:
            keys = [(store.buffer, store.offset + k) for k in range(stride)]
            if all(key in last for key in keys):
                store = replace(store, values=tuple(last.pop(key).values[0] for key in keys))
        last.pop((store.buffer, store.offset), None)
        joined.append(store)
    return joined


def nest(frame: Frame, stages: Sequence[Stage]) -> Body:
    loops, position = frame.space(stages)
    stores = compute(frame, stages, stages, position)
    if not loops or not stores:
        return simultaneous(frame, stores, 1)
    values = [store.values[0] for store in stores]
    axis, unrolled = lanes.choose_axis(frame.machine, loops, values, [s.offset for s in stores])
    if unrolled:
        last, stores = loops.pop(), []
        for k in range(estimate(last.stop)):
            fixed: dict[Symbol, Size] = {last.counter: k}
            frame.forwarded.clear()
            stores += compute(
                frame, stages, stages, tuple(sizes.substitute(p, fixed) for p in position)
            )
    vector = loops.pop(axis)
    parts = list(scalar.postorder(store.values[0] for store in stores))
    width = vector.fitted(lanes.lane_count(frame.machine, parts) // (2 if unrolled else 1) or 1)
    body = simultaneous(frame, _interleaved(stores, vector.counter), width)
    offsets = [part.attribute[1] for part in parts if part.op == "load"]
    if loops and _is_turned(offsets, loops[-1], vector) and vector.counts[0] != width:
        return within(loops[:-1], _blocked(frame, loops[-1], vector, width, body))
    return within(loops, vector.vector(width, body))


def _is_turned(offsets: Sequence[Size], outer: Loop, vector: Loop) -> bool:
    return any(
        sizes.coefficient(offset, outer.counter) == 1
        and (stride := sizes.coefficient(offset, vector.counter)) is not None
        and abs(estimate(stride)) > 8
        for offset in offsets
    )


def _blocked(frame: Frame, outer: Loop, vector: Loop, width: int, body: Body) -> Body:
    """One vector's width at a time down the rows, so each line of a transposed read is used up."""
    start = sizes.symbol(frame.name("block"))
    stop = sizes.minimum(start + width, vector.stop)
    inner = Loop(vector.counter, start, stop, (width, *vector.counts)).vector(width, body)
    return (For(start, vector.start, vector.stop, outer.serial(inner), width),)
