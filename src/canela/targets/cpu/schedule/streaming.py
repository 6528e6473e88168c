"""Writes arrays that are too large for the caches past them, which spares reading them first."""

from dataclasses import replace

from canela.ir.loops import Body, Statement, Store
from canela.targets.cpu.schedule.frame import Frame, Loop
from canela.types import sizes
from canela.types.sizes import estimate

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
        return vector.vector(width, body)
    streamed = tuple(
        replace(s, streaming=True) if isinstance(s, Store) and streams(s) else s for s in body
    )
    start = sizes.substitute(first.offset, {vector.counter: vector.start})
    if (head := -start % (_LINE // first.buffer.dtype.itemsize)) == 0:
        return vector.vector(width, streamed)
    middle = vector.start + sizes.minimum(head, vector.stop - vector.start)
    before = Loop(vector.counter, vector.start, middle, (head,))
    after = Loop(vector.counter, middle, vector.stop, tuple(c - head for c in vector.counts))
    return before.vector(width, body) + after.vector(width, streamed)
