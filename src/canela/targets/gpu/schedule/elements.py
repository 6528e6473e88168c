"""One element of a stage that needs no other thread: an expression, or a binary search."""

from collections.abc import Callable, Sequence

from canela.fusion.stages import Stage
from canela.graph.nodes import Search
from canela.graph.staged import Merge
from canela.ir import scalar
from canela.ir.loops import Assign, Body, While
from canela.ir.scalar import Expr, apply, read, select
from canela.lowering.ordering import sort_key
from canela.targets.gpu.schedule.frame import Frame
from canela.targets.gpu.schedule.spaces import locate, primitive
from canela.types.dtypes import INT64
from canela.types.sizes import Shape


def element(frame: Frame, stage: Stage, point: Shape) -> tuple[Body, Expr]:
    """The statements to run first, and then the value."""
    match primitive(stage):
        case Search(side):
            return _search(frame, stage, point, side)
        case Merge():
            return _merge(frame, stage, point)
    return (), frame.values.of(stage, stage.value, point)


def settle(frame: Frame, stage: Stage, position: Shape, value: Expr) -> tuple[Body, Body]:
    """Keep a stage's one value for the later ones; and, apart, its store if that is needed."""
    result = frame.variable("result", value.dtype)
    if stage.storage in frame.aligned:
        frame.scalars[stage.storage] = read(result)
        if stage.storage in frame.group.private:
            return (Assign(result, value),), ()
    store = frame.store(stage.storage, locate(stage, position)[1], read(result))
    return (Assign(result, value),), (store,)


def in_turn(
    frame: Frame, stages: Sequence[Stage], position: Shape, given: dict[Stage, Expr]
) -> Body:
    """Stages of one domain at one position. The values of some may be `given`."""
    body: Body = ()
    for stage in stages:
        point = locate(stage, position)[0]
        before, value = ((), given[stage]) if stage in given else element(frame, stage, point)
        compute, store = settle(frame, stage, position, value)
        body += before + compute + store
    return body


def _bisect(
    frame: Frame, start: Expr, stop: Expr, passed: Callable[[Expr], Expr]
) -> tuple[Body, Expr]:
    """The first position from `start` that is not `passed`, or else `stop`."""
    low, high = frame.variable("low", INT64), frame.variable("high", INT64)
    middle = frame.variable("middle", INT64)
    verdict = passed(read(middle))
    halve = (
        Assign(middle, (read(low) + read(high)) >> 1),
        Assign(low, select(verdict, read(middle) + 1, read(low))),
        Assign(high, select(verdict, read(high), read(middle))),
    )
    return (Assign(low, start), Assign(high, stop), While(read(low) < read(high), halve)), read(low)


def _search(frame: Frame, stage: Stage, point: Shape, side: str) -> tuple[Body, Expr]:
    ordered, values = stage.value.operands
    wanted = sort_key(frame.values.of(stage, values, point))
    key = frame.variable("key", wanted.dtype)

    def passed(at: Expr) -> Expr:
        probe = sort_key(
            frame.values.of(stage, ordered, (frame.values.position(at, ordered.size),))
        )
        return probe < read(key) if side == "left" else probe <= read(key)

    body, found = _bisect(frame, scalar.index(0), scalar.index(ordered.size), passed)
    return (Assign(key, wanted), *body), found


def _merge(frame: Frame, stage: Stage, point: Shape) -> tuple[Body, Expr]:
    """Finds where the two runs stand once all earlier elements are out: the "merge path"."""
    x, runs = stage.value.operands
    place, size = scalar.index(point[-1]), scalar.index(x.shape[-1])
    length = frame.values.of(stage, runs, ())
    start = place & -(length + length)
    middle = apply("min", start + length, size)
    stop = apply("min", middle + length, size)

    def key(at: Expr) -> Expr:
        index = (*point[:-1], frame.values.clamped(at, x.shape[-1]))
        return sort_key(frame.values.of(stage, x, index))

    # With the first run at `left`, the second is at `both - left`. Ties go to the first.
    both = place + middle
    least, most = apply("max", start, both - stop), apply("min", place, middle)
    body, left = _bisect(frame, least, most, lambda at: key(at) <= key(both - at - 1))
    right = both - left
    return body, select(
        (left < middle) & ((right >= stop) | (key(left) <= key(right))), left, right
    )
