"""The kernels of a Cholesky factor and of forward substitution, for small blocks of a matrix."""

import math

from canela.fusion.stages import Stage
from canela.ir import scalar
from canela.ir.loops import Assign, Body, For, If
from canela.ir.scalar import Expr, muladd, read, select
from canela.ir.threads import Barrier
from canela.targets.gpu.schedule import teams
from canela.targets.gpu.schedule.frame import Frame, Grid, power_of_two, repeat
from canela.targets.gpu.schedule.spaces import locate
from canela.types import sizes
from canela.types.sizes import Size, estimate


def cholesky(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    """A team for each matrix goes column by column, and its members share the rows."""
    node, size = stage.value, stage.value.shape[-1]
    team = teams.share(frame, min(power_of_two(estimate(size)), frame.architecture.block))
    batch = locate(stage, team.position)[0][:-2]
    j, k = frame.counter("column", size), frame.counter("done", size)
    i = sizes.symbol(frame.name("below"), 0, size - 1)
    zero, total = scalar.constant(0, node.dtype), frame.variable("total", node.dtype)
    pivot = frame.variable("pivot", node.dtype)

    def factor(row: Size, column: Size) -> Expr:
        return frame.fetch(stage.storage, (*batch, row, column))

    def each_row(body: Body) -> Body:
        return team.on_row((For(i, team.member, size, body, team.size),))

    row, column = scalar.index(i), scalar.index(j)
    terms = repeat(k, j, (Assign(total, muladd(factor(i, k), factor(j, k), read(total))),))
    given = frame.values.of(stage, node.operands[0], (*batch, i, j))
    remainder = (
        Assign(total, zero),
        *(terms if size != 1 else ()),
        frame.store(stage.storage, (*batch, i, j), given - read(total)),
    )
    above = frame.store(stage.storage, (*batch, i, j), zero)
    root = select(factor(j, j) > 0, scalar.apply("sqrt", factor(j, j)), math.nan)
    scaled = select(scalar.equal(row, column), read(pivot), factor(i, j) / read(pivot))
    body = (
        *each_row((If(row < column, (above,), remainder),)),
        Barrier(),
        *team.on_row((Assign(pivot, root),)),
        Barrier(),
        *each_row((If(row >= column, (frame.store(stage.storage, (*batch, i, j), scaled),)),)),
        Barrier(),
    )
    return team.grid, repeat(j, size, body)


def substitute(frame: Frame, stage: Stage) -> tuple[Grid, Body]:
    """A thread for each right-hand side goes row by row."""
    node, size, team = stage.value, stage.value.shape[-2], teams.share(frame, 1)
    a, b = node.operands
    *batch, _, column = locate(stage, team.position)[0]
    i, k = frame.counter("below", size), frame.counter("done", size)
    total = frame.variable("total", node.dtype)
    solved = frame.fetch(stage.storage, (*batch, k, column))
    factor, pivot = (frame.values.of(stage, a, (*batch, i, j)) for j in (k, i))
    given = frame.values.of(stage, b, (*batch, i, column))
    terms = repeat(k, i, (Assign(total, muladd(factor, solved, read(total))),))
    body = (
        Assign(total, scalar.constant(0, node.dtype)),
        *(terms if size != 1 else ()),
        frame.store(stage.storage, (*batch, i, column), (given - read(total)) / pivot),
    )
    return team.grid, team.on_row(repeat(i, size, body))
