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


def _index(shape: Shape, row: int, column: int) -> Shape:
    *batch, i, j = axes(shape)
    return (*batch, i + row, j + column)


def _part(x: Node, row: int, rows: Size, column: int, columns: Size) -> Node:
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


def cholesky(multiply: Multiply, a: Node) -> Node | None:
    """A block of columns at a time, from all the columns to its left."""
    size = estimate(a.shape[-1])
    if size <= 2 * _BLOCK:
        return None
    lower = ops.full(a.shape, 0, a.dtype)
    for start in range(0, size, _BLOCK):
        count, left = min(_BLOCK, size - start), size - start
        known = _part(lower, start, left, 0, start)
        above = _turned(_part(lower, start, count, 0, start))
        panel = _less_product(multiply, _part(a, start, left, start, count), known, above)
        corner = _part(panel, 0, count, 0, count)
        corner = emit(Cholesky(), [corner], corner.shape, a.dtype)
        lower = ops.update(lower, corner, _index(corner.shape, start, start))
        if left > count:
            below = _turned(_solve(corner, _turned(_part(panel, count, left - count, 0, count))))
            lower = ops.update(lower, below, _index(below.shape, start + count, start))
    return lower


def substitute(multiply: Multiply, a: Node, b: Node) -> Node | None:
    size, columns = estimate(a.shape[-1]), b.shape[-1]
    if size <= 2 * _BLOCK:
        return None
    x = b
    for start in range(0, size, _BLOCK):
        count = min(_BLOCK, size - start)
        known = _part(a, start, count, 0, start), _part(x, 0, start, 0, columns)
        rest = _less_product(multiply, _part(x, start, count, 0, columns), *known)
        solved = _solve(_part(a, start, count, start, count), rest)
        x = ops.update(x, solved, _index(solved.shape, start, 0))
    return x
