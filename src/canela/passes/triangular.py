"""Cuts factorisation and substitution into blocks, so that matrix products do most of the work."""

from collections.abc import Callable
from typing import TypeAlias

from canela.graph import ops
from canela.graph.builder import emit
from canela.graph.nodes import Cholesky, Node, Substitute
from canela.graph.staged import Keep
from canela.types.sizes import Shape, Size, axes, estimate

_BLOCK = 64

Multiply: TypeAlias = Callable[[Node, Node], Node]
"""The target's matrix product."""


def _index(shape: Shape, row: Size, column: Size) -> Shape:
    *batch, i, j = axes(shape)
    return (*batch, i + row, j + column)


def _part(x: Node, row: Size, rows: Size, column: Size, columns: Size) -> Node:
    shape = (*x.shape[:-2], rows, columns)
    return ops.view(x, shape, _index(shape, row, column))


def _turned(x: Node) -> Node:
    return ops.move_axis(x, x.ndim - 1, x.ndim - 2)


def _less_product(multiply: Multiply, x: Node, a: Node, b: Node) -> Node:
    if 0 in a.shape:
        return x
    rest = x - multiply(a, b)
    return emit(Keep("it is what remains of a block"), [rest], rest.shape, rest.dtype)


def _solve(a: Node, b: Node) -> Node:
    return emit(Substitute(), [a, b], b.shape, b.dtype)


def _by_blocks(size: int, step: Callable[[Size, int, Node], Node], x: Node) -> Node:
    """`x = step(start, count, x)` for each block. The whole ones share their kernels."""
    whole, rest = divmod(size, _BLOCK)
    (x,) = ops.loop(whole, lambda block, x: [step(block * _BLOCK, _BLOCK, x)], [x])
    return step(size - rest, rest, x) if rest else x


def cholesky(multiply: Multiply, a: Node) -> Node | None:
    """A block of columns at a time, from all the columns to its left."""
    size = estimate(a.shape[-1])

    def step(start: Size, count: int, lower: Node) -> Node:
        left = size - start
        known = _part(lower, start, left, 0, start)
        above = _turned(_part(lower, start, count, 0, start))
        panel = _less_product(multiply, _part(a, start, left, start, count), known, above)
        corner = _part(panel, 0, count, 0, count)
        corner = emit(Cholesky(), [corner], corner.shape, a.dtype)
        lower = ops.update(lower, corner, _index(corner.shape, start, start))
        if left == count:
            return lower
        below = _turned(_solve(corner, _turned(_part(panel, count, left - count, 0, count))))
        return ops.update(lower, below, _index(below.shape, start + count, start))

    return None if size <= 2 * _BLOCK else _by_blocks(size, step, ops.full(a.shape, 0, a.dtype))


def substitute(multiply: Multiply, a: Node, b: Node) -> Node | None:
    size, columns = estimate(a.shape[-1]), b.shape[-1]

    def step(start: Size, count: int, x: Node) -> Node:
        known = _part(a, start, count, 0, start), _part(x, 0, start, 0, columns)
        rest = _less_product(multiply, _part(x, start, count, 0, columns), *known)
        solved = _solve(_part(a, start, count, start, count), rest)
        return ops.update(x, solved, _index(solved.shape, start, 0))

    return None if size <= 2 * _BLOCK else _by_blocks(size, step, b)
