"""Stores by whole cache lines.

Arrays that are too large for the caches are written past them, which spares reading them first.
"""

from dataclasses import replace

from canela.ir import scalar
from canela.ir.loops import Body, Statement, Store
from canela.targets.cpu.schedule.frame import Frame, Loop
from canela.types import sizes
from canela.types.sizes import Size, estimate

_LEAST_BYTES = 15 << 20
_LEAST_LINES = 16
"""In one run, since its ends are written in the usual way."""
_LINE = 64


def loop(frame: Frame, vector: Loop, width: int, body: Body) -> Body:
    """The vector loop around a body, whose large stores stream."""
    read = {storage for stage in frame.group.stages for storage, _ in stage.reads}
    large = {
        buffer
        for storage, buffer in frame.buffers.items()
        if storage.role == "temporary"
        and storage not in read
        and sizes.nonnegative(sizes.product(storage.shape) * buffer.dtype.itemsize - _LEAST_BYTES)
    }

    def streams(store: Statement) -> bool:
        return (
            isinstance(store, Store)
            and store.buffer in large
            and sizes.coefficient(store.offset, vector.counter) == len(store.values) == 1
            and width * store.buffer.dtype.itemsize % _LINE == 0
            and estimate(vector.counts[0]) * store.buffer.dtype.itemsize >= _LEAST_LINES * _LINE
        )

    first = next(filter(streams, body), None)
    if not isinstance(first, Store):
        return (
            _aligned(vector, width, body) if frame.is_bound_by_cache else vector.vector(width, body)
        )
    streamed = tuple(
        replace(s, streaming=True) if isinstance(s, Store) and streams(s) else s for s in body
    )
    start = sizes.substitute(first.offset, {vector.counter: vector.start})
    if (head := -start % (_LINE // first.buffer.dtype.itemsize)) == 0:
        return vector.vector(width, streamed)
    before, after = _cut(vector, head)
    return before.vector(width, body) + after.vector(width, streamed)


def _cut(vector: Loop, head: Size) -> tuple[Loop, Loop]:
    middle = vector.start + sizes.minimum(head, vector.stop - vector.start)
    return (
        Loop(vector.counter, vector.start, middle, (head,)),
        Loop(vector.counter, middle, vector.stop, tuple(c - head for c in vector.counts)),
    )


def _aligned(vector: Loop, width: int, body: Body) -> Body:
    """A short first step, after which no store straddles two lines, nor most loads of its like."""
    store = next(statement for statement in body if isinstance(statement, Store))
    size = store.buffer.dtype.itemsize
    is_long = estimate(vector.counts[0]) * size >= _LEAST_LINES * _LINE
    if not is_long or width * size % _LINE or sizes.coefficient(store.offset, vector.counter) != 1:
        return vector.vector(width, body)
    start = scalar.index(sizes.substitute(store.offset, {vector.counter: vector.start}))
    gap = -(scalar.address(store.buffer) + start * size) & (_LINE - 1)
    before, after = _cut(vector, sizes.symbol("gap", 0, _LINE - 1, gap) // size)
    return before.vector(width, body) + after.vector(width, body)
