"""Lets a pass along the rows of a large matrix ride on a pass down its columns.

`a @ x` and `a.T @ y` share no axis of their results, but the second takes the rows a few at a time.
The first does those rows just before, so the matrix comes from memory once. Sums keep their order.
"""

from collections.abc import Sequence
from dataclasses import replace

from canela.fusion import legality
from canela.fusion.controls import Control
from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph.staged import Product
from canela.types import sizes
from canela.types.dtypes import FLOAT32, FLOAT64
from canela.types.sizes import Size, axes, counter, estimate

_NEIGHBOURS = 4
_LEAST_CHUNKS = 4
"""Only they are left for the threads to share."""
_CACHES = 4
"""A matrix is large if it fills the cache so many times."""
_ROWS_IN_CACHE = 8


def chunk_of(stage: Stage) -> int | None:
    """How many rows of a matrix make one row of the stage's result, if it sums down columns."""
    node = stage.value
    if stage.copies or node.ndim != 2 or len(stage.domain) != 2:
        return None
    match node.op:
        case op.Reduce(kind, (0,), int(chunk)) if kind not in ("argmax", "argmin"):
            return chunk
        case Product(batch=1, depth=1, packed=False, narrow=None) if node.dtype in (
            FLOAT32,
            FLOAT64,
        ):
            terms = node.operands[0].shape[-1]
            return terms if isinstance(terms, int) else None
    return None


def _swept_row(stage: Stage, chunk: int) -> Size:
    within = counter("k0" if isinstance(stage.value.op, Product) else "r", chunk)
    return axes(stage.domain)[0] * chunk + within


def _reads(item: Group | Control) -> set[Storage]:
    if isinstance(item, Control):
        return {storage.root for storage in item.operands}
    return {storage.root for stage in item.stages for storage in stage.sources.values()}


def _writes(item: Group | Control) -> set[Storage]:
    return _reads(item) if isinstance(item, Control) else {x.storage.root for x in item.stages}


def _commute(first: Group | Control, second: Group | Control) -> bool:
    if isinstance(first, Control) or isinstance(second, Control):
        return False
    written = _writes(first), _writes(second)
    return not (written[0] & (written[1] | _reads(second)) or written[1] & _reads(first))


def _keeps_to_its_row(stage: Stage) -> bool:
    """Whether its loops need no lanes across the rows."""
    node = stage.value
    return stage.is_pointwise or (
        isinstance(node.op, op.Reduce) and node.op.axes == (node.operands[0].ndim - 1,)
    )


def _can_ride(riders: Group, host: Group, cache_bytes: int) -> bool:
    """If the riders come first."""
    first = host.stages[0]
    if (chunk := chunk_of(first)) is None or host.shared != 2 or not riders.shared:
        return False
    if not all(map(_keeps_to_its_row, riders.stages)) or legality.products(host.stages[1:]):
        return False
    rows, row = riders.stages[0].domain[0], _swept_row(first, chunk)
    own = axes((rows,))[0]
    covered = (
        rows // chunk if isinstance(first.value.op, Product) else sizes.ceil_divide(rows, chunk)
    )
    if covered != first.domain[0] or (isinstance(covered, int) and covered < _LEAST_CHUNKS):
        return False
    # The riders run only as part of the host's work, so it must have some whenever they do.
    least = [first.domain[1], *([covered] if isinstance(first.value.op, Product) else [])]
    if not all(sizes.nonnegative(size - 1) for size in least):
        return False
    if _writes(host) & (_reads(riders) | _writes(riders)):
        return False
    for storage, index in (read for stage in host.stages for read in stage.reads):
        for writer in (x for x in riders.stages if x.storage.root is storage.root):
            places = zip(writer.written, index, strict=True) if writer.storage is storage else ()
            if (own, row) not in places:
                return False
    along = {s for stage in riders.stages for s, index in stage.reads if index[:1] == (own,)}
    along |= {stage.storage for stage in riders.stages}
    return any(
        storage in along and index[:1] == (row,) and _is_large(storage, cache_bytes)
        for storage, index in first.reads
    )


def _is_large(matrix: Storage, cache_bytes: int) -> bool:
    """Whether it is too large for the cache, though a few of its rows are not."""
    row = sizes.product(matrix.shape[1:]) * matrix.dtype.itemsize
    is_large = not sizes.nonnegative(_CACHES * cache_bytes - row * matrix.shape[0])
    return is_large and len(matrix.shape) == 2 and estimate(row) * _ROWS_IN_CACHE <= cache_bytes


def _joined(first: Group, second: Group, cache_bytes: int) -> Group | None:
    for riders, host in ((first, second), (second, first)):
        if (riders is first or _commute(first, second)) and _can_ride(riders, host, cache_bytes):
            stages, private = riders.stages + host.stages, riders.private | host.private
            return replace(
                first, stages=stages, shared=0, private=private, riders=len(riders.stages)
            )
    return None


def with_riders(items: Sequence[Group | Control], cache_bytes: int) -> list[Group | Control]:
    result: list[Group | Control] = []
    for item in items:
        result.append(item)
        for k in reversed(range(max(len(result) - 1 - _NEIGHBOURS, 0), len(result) - 1)):
            earlier, between = result[k], result[k + 1 : -1]
            if not isinstance(earlier, Group) or not isinstance(item, Group):
                break
            if (joined := _joined(earlier, item, cache_bytes)) is None:
                continue
            if all(_commute(other, item) for other in between):
                result[k:] = [joined, *between]
                break
            if all(_commute(earlier, other) for other in between):
                result[k:] = [*between, joined]
                break
    return result
