"""Builds the scalar expression for one element of a node, by rewriting its index."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias

from canela.catalogue.casts import cast
from canela.fusion.indexing import insert, known_position
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph import staged
from canela.graph.nodes import Node
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.lowering.combining import unrolled
from canela.types import sizes
from canela.types.sizes import Shape, Size, Symbol, index_at

_Steps: TypeAlias = Generator[tuple[Node, Shape], Expr, Expr]


class Values:
    """The elements of the nodes of one kernel."""

    def __init__(self, load: Callable[[Storage, Shape], Expr]) -> None:
        self.load = load
        self._positions: dict[tuple[Expr, Size], Symbol] = {}

    def of(self, stage: Stage, node: Node, index: Shape) -> Expr:
        """`node[index]`. A stack of generators stands in for recursion, as chains can be long."""
        known: dict[tuple[Node, Shape], Expr] = {}
        stack = [((node, index), self._steps(stage, node, index))]
        result: Expr | None = None
        while stack:
            key, steps = stack[-1]
            try:
                wanted = next(steps) if result is None else steps.send(result)
            except StopIteration as finished:
                result = known[key] = finished.value
                stack.pop()
            else:
                if (result := known.get(wanted)) is None:
                    stack.append((wanted, self._steps(stage, *wanted)))
        assert result is not None
        return result

    def position(self, value: Expr, size: Size) -> Size:
        """An int64 expression, which lies in `range(size)`, as an index."""
        if (value, size) not in self._positions:
            name = f"at{len(self._positions)}"
            self._positions[value, size] = sizes.symbol(name, 0, size - 1, value)
        return self._positions[value, size]

    def clamped(self, value: Expr, size: Size) -> Size:
        narrow = value.args[0].dtype if value.op == "convert" else value.dtype
        if narrow.kind in "ub" and sizes.nonnegative(size - 2 ** (8 * narrow.itemsize)):
            return self.position(value, size)
        last = scalar.index(sizes.maximum(size - 1, 0))
        return self.position(scalar.apply("max", scalar.apply("min", value, last), 0), size)

    def indexed(self, stage: Stage, indices: Sequence[Node], index: Shape, shape: Shape) -> Shape:
        """Where the index arrays of a gather or scatter point, in an array of `shape`."""
        return tuple(
            self.clamped(self.of(stage, node, index), size) if known is None else known
            for node, size in zip(indices, shape, strict=True)
            for known in [known_position(node, index, size)]
        )

    def _steps(self, stage: Stage, node: Node, index: Shape) -> _Steps:
        if node in stage.sources:
            return self.load(stage.sources[node], index)
        operands = node.operands
        match node.op:
            case op.Constant(value):
                return scalar.constant(value.flat[0], node.dtype)
            case op.Iota(formula):
                return scalar.index(*index_at((formula,), node.shape, index))
            case op.View(inner):
                return (yield operands[0], index_at(inner, node.shape, index))
            case staged.Keep() | staged.Masked():
                return (yield operands[0], index)
            case op.Cast(bitwise):
                return (scalar.bitcast if bitwise else cast)((yield operands[0], index), node.dtype)
            case op.Map(intrinsic):
                arguments = []
                for operand in operands:
                    arguments.append((yield operand, index))
                return intrinsic.expand(arguments)
            case op.Gather():
                source = []
                for positions, size in zip(operands[1:], operands[0].shape, strict=True):
                    known = known_position(positions, index, size)
                    source.append(
                        self.clamped((yield positions, index), size) if known is None else known
                    )
                return (yield operands[0], tuple(source))
            case staged.Unrolled(axis=axis):
                extent = operands[0].shape[axis]
                assert isinstance(extent, int)
                elements: list[list[Expr]] = [[] for _ in range(extent)]
                for k, element in enumerate(elements):
                    for operand in operands:
                        element.append((yield operand, insert(index, axis, k)))
                return unrolled(node.op, elements)
        raise NotImplementedError(f"{node} cannot be computed inside another loop")
