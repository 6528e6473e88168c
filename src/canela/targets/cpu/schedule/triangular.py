"""The loop nests of a Cholesky factor and of forward substitution, for blocks that fit in cache."""

import math

from canela.fusion.stages import Stage
from canela.ir import scalar
from canela.ir.loops import Assign, Body, Store
from canela.ir.scalar import load, muladd, read
from canela.targets.cpu.schedule.frame import Frame, Loop, locate, within
from canela.types.sizes import Size, ceil_divide


def _from(frame: Frame, stem: str, start: Size, stop: Size, extent: Size) -> Loop:
    return Loop(frame.counter(stem, extent), start, stop, (extent, stop - start))


def cholesky(frame: Frame, stage: Stage) -> Body:
    """Column by column, in a transposed copy whose columns are padded to whole vectors."""
    node, size = stage.value, stage.value.shape[-1]
    loops, position = frame.space([stage])
    batch = locate(stage, position)[0][:-2]
    width = 2 * frame.machine.vector_bytes // node.dtype.itemsize
    pitch = ceil_divide(size, width) * width
    factor = frame.allocate("factor", node.dtype, size * pitch)
    columns = _from(frame, "column", 0, size, size)
    j = columns.counter
    below = Loop(frame.counter("line", pitch), j // width * width, pitch, (width,))
    done, rows = _from(frame, "done", 0, j, size), _from(frame, "line", j, size, size)
    total, pivot = frame.variable("total", node.dtype, width), frame.variable("pivot", node.dtype)
    here, zero = j * pitch + below.counter, scalar.constant(0, node.dtype)
    source = frame.values.of(stage, node.operands[0], (*batch, rows.counter, j))
    earlier = done.counter * pitch
    term = muladd(load(factor, earlier + below.counter), load(factor, earlier + j), read(total))
    update = (
        Assign(total, zero),
        *done.serial((Assign(total, term),)),
        Store(factor, here, (load(factor, here) - read(total),)),
    )
    diagonal = load(factor, j * pitch + j)
    column = (
        *below.vector(width, (Store(factor, here, (zero,)),)),
        *rows.serial((Store(factor, j * pitch + rows.counter, (source,)),)),
        *below.vector(width, update),
        Assign(pivot, scalar.select(diagonal > 0, scalar.apply("sqrt", diagonal), math.nan)),
        *below.vector(width, (Store(factor, here, (load(factor, here) / read(pivot),)),)),
        Store(factor, j * pitch + j, (read(pivot),)),
    )
    every = _from(frame, "line", 0, size, size)
    i = every.counter
    left, right = _from(frame, "column", 0, i + 1, size), _from(frame, "column", i + 1, size, size)
    result = (
        *left.serial(
            (
                frame.store(
                    stage.storage, (*batch, i, left.counter), load(factor, left.counter * pitch + i)
                ),
            )
        ),
        *right.serial((frame.store(stage.storage, (*batch, i, right.counter), zero),)),
    )
    return within(loops, columns.serial(column) + every.serial(result))


def substitute(frame: Frame, stage: Stage) -> Body:
    """Row by row, with the lanes along the right-hand sides."""
    node, size = stage.value, stage.value.shape[-2]
    a, b = node.operands
    loops, position = frame.space([stage])
    *batch, _, column = locate(stage, position)[0]
    vector = loops.pop() if loops and node.shape[-1] != 1 else None
    width = vector.fitted(4 * frame.machine.vector_bytes // node.dtype.itemsize) if vector else 1
    rows = _from(frame, "line", 0, size, size)
    i = rows.counter
    done = _from(frame, "done", 0, i, size)
    total = frame.variable("total", node.dtype, width)
    solved = frame.load(stage.storage, (*batch, done.counter, column))
    factor, pivot = (frame.values.of(stage, a, (*batch, i, j)) for j in (done.counter, i))
    given = frame.values.of(stage, b, (*batch, i, column))
    body = rows.serial((
        Assign(total, scalar.constant(0, node.dtype)),
        *done.serial((Assign(total, muladd(factor, solved, read(total))),)),
        frame.store(stage.storage, (*batch, i, column), (given - read(total)) / pivot),
    ))  # fmt: skip
    return within(loops, vector.vector(width, body) if vector else body)
