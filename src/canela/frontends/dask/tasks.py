"""Builds the graph that one task of a stage runs, with symbols for its chunk's place and size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from canela.frontends.dask.axes import Axes, aligned
from canela.frontends.dask.chunking import Chunking
from canela.frontends.dask.stages import Dimension, Span, Spans, Stage, operand_parts
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.builder import Builder, emit
from canela.graph.nodes import Graph, Node, has_effect
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Shape, Size, axes

EXTREMES = {"argmax": "maximum", "argmin": "minimum"}


@dataclass(frozen=True)
class TaskGraph:
    graph: Graph
    """It takes a start and a length for each dimension, the loaded parts, and then `arguments`."""
    arguments: tuple[int, ...]
    """The positions, among the whole graph's inputs, of the NumPy values that it reads."""


def places(dimension: Dimension) -> list[tuple[int, int]]:
    """The start and the length that each of its tasks is given."""
    return list(zip(accumulate(dimension.shares, initial=0), dimension.shares, strict=False))


def is_partial(node: Node, spans: Spans) -> bool:
    return any(span.dimension for span in spans[node.ndim :])


def task_graph(stage: Stage, whole: Graph, chunking: Chunking) -> TaskGraph:
    """A partial `argmax` or `argmin` has two outputs: its position, and then its value."""
    with Builder() as builder:
        chunk = _Chunk(stage.grid)
        done = {
            (x, spans): ops.parameter("chunk", chunk.shape(spans), x.dtype)
            for x, spans in stage.loaded
        }
        read = {node for node, _ in stage.computed}
        given = {x: ops.parameter("given", x.shape, x.dtype) for x in whole.inputs if x in read}
        partials: dict[Node, list[Node]] = {}
        for (node, wanted), spans in reversed(stage.computed.items()):
            builder.location, own = node.location, chunking.axes[node]
            if not node.operands:
                source = given[node] if node in given else emit(node.op, (), node.shape, node.dtype)
                done[node, wanted] = chunk.window(source, wanted)
                continue
            operands = [done[part] for part in operand_parts(node, own, spans)]
            if is_partial(node, spans):
                partials[node] = chunk.partial(node, own, spans, operands)
                continue
            within = tuple(
                None if have == want else want for have, want in zip(spans, wanted, strict=False)
            )
            local = chunk.compute(node, own, spans, operands)
            done[node, wanted] = chunk.window(local, within[: node.ndim])
        outputs = [
            output
            for node, spans in stage.results
            if not has_effect(node)
            for output in partials.get(node) or [done[node, spans]]
        ]
        return TaskGraph(builder.finish(outputs), tuple(map(whole.inputs.index, given)))


class _Chunk:
    def __init__(self, grid: Sequence[Dimension]) -> None:
        self.starts: dict[Dimension, Size] = {}
        self.lengths: dict[Dimension, Size] = {}
        for number, dimension in enumerate(grid):
            start, length = sizes.symbol(f"start{number}"), sizes.symbol(f"length{number}", 1)
            for symbol in (start, length):
                ops.parameter(symbol.text, (), INT64, symbol=symbol)
            self.starts[dimension] = start
            self.lengths[dimension] = length if max(dimension.shares) > 1 else 1

    def size(self, span: Span) -> Size:
        if span.dimension is None:
            return len(span.positions)
        return self.lengths[span.dimension] * span.scale

    def shape(self, spans: Spans) -> Shape:
        return tuple(map(self.size, spans))

    def start(self, span: Span) -> Size:
        skipped = 0 if span.dimension is None else self.starts[span.dimension] * span.scale
        return span.positions.start + skipped * span.positions.step

    def window(self, x: Node, spans: Sequence[Span | None]) -> Node:
        """This task's part of `x` along each axis that has a span, and that `x` holds whole."""
        for axis, span in enumerate(spans):
            if span is not None:
                x = ops.slice_axis(x, axis, self.start(span), self.size(span), span.positions.step)
        return x

    def compute(self, node: Node, own: Axes, spans: Spans, operands: list[Node]) -> Node:
        shape, primitive = self.shape(spans[: node.ndim]), node.op
        match node.op:
            case op.View(index):
                # A slice has been taken already, and a reshape reads every chunk in the same way.
                moved = sizes.index_at(index, node.shape, axes(shape))
                inner = tuple(
                    axes(shape)[link.axis]
                    if link.axis is not None and not own.reshapes(link)
                    else 0
                    if len(link.positions) == 1
                    else position
                    for link, position in zip(own.links[0], moved, strict=True)
                )
                return ops.view(operands[0], shape, inner)
            case op.Update(index):
                value = node.operands[1]
                primitive = op.Update(sizes.index_at(index, value.shape, axes(operands[1].shape)))
            case op.Gather() | op.Scatter():
                first = len(operands) - node.operands[0].ndim
                counted = aligned(node.operands[0], node.operands[first:])
                for position, axis in enumerate(counted, first):
                    if axis is not None:
                        operands[position] = ops.iota(operands[position].shape, axis)
        return emit(primitive, operands, shape, node.dtype)

    def partial(self, node: Node, own: Axes, spans: Spans, operands: list[Node]) -> list[Node]:
        match node.op:
            case op.Reduce(kind) if kind in EXTREMES:
                position = self.compute(node, own, spans, operands)
                extreme = replace(node.op, kind=EXTREMES[kind])  # type: ignore[arg-type]
                start = ops.broadcast_to(ops.size_value(self.start(spans[-1])), position.shape)
                return [
                    position + start,
                    emit(extreme, operands, position.shape, operands[0].dtype),
                ]
            case op.Scatter(combine) if combine and combine.name in ("add", "multiply"):
                # Only the first task starts from the base.
                base, zero = operands[0], -0.0 if dtypes.is_float(node.dtype) else 0
                neutral = ops.full(base.shape, zero if combine.name == "add" else 1, base.dtype)
                skipped = ops.size_value(sum(map(self.start, spans[node.ndim :]), 0))
                operands[0] = ops.where(skipped > 0, neutral, base)
        return [self.compute(node, own, spans, operands)]
