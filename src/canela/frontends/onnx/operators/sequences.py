"""Sequences and optionals, which exist only while compiling: as lists of nodes, and as None."""

from canela.frontends.onnx import known
from canela.frontends.onnx.operators.shapes import concatenate, pieces, squeezed, unsqueeze
from canela.frontends.onnx.operators.table import Subgraph, Value, operator
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types.dtypes import INT64


def _place(position: Node, count: int, last: int) -> int:
    given: int = known.number(position)
    if not -count <= given <= last:
        raise ValueError(f"position {given} is outside a sequence of {count}")
    return given + count if given < 0 else given


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Node]:
    return []


@operator("SequenceConstruct")
def construct(*items: Node) -> list[Node]:
    return list(items)


@operator("SequenceLength")
def length(items: list[Node]) -> Node:
    return ops.constant(len(items), INT64)


@operator("SequenceAt")
def at(items: list[Node], position: Node) -> Node:
    return items[_place(position, len(items), len(items) - 1)]


@operator("SequenceInsert")
def insert(items: list[Node], item: Node, position: Node | None = None) -> list[Node]:
    place = len(items) if position is None else _place(position, len(items), len(items))
    return [*items[:place], item, *items[place:]]


@operator("SequenceErase")
def erase(items: list[Node], position: Node | None = None) -> list[Node]:
    place = len(items) - 1 if position is None else _place(position, len(items), len(items) - 1)
    return items[:place] + items[place + 1 :]


@operator("SequenceMap")
def map_over(*inputs: list[Node] | Node, body: Subgraph, outputs: int) -> tuple[list[Node], ...]:
    count = max(len(x) for x in inputs if isinstance(x, list))
    rows = [body(*(x[k] if isinstance(x, list) else x for x in inputs)) for k in range(count)]
    return tuple([row[k] for row in rows] for k in range(outputs))


@operator("SplitToSequence")
def split(x: Node, split: Node | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Node]:
    axis = known.axis_of(axis, x.ndim)
    if split is not None and split.ndim == 1:
        return pieces(x, axis, known.extents(split))
    size, each = builder.specialise(x.shape[axis]), 1 if split is None else known.number(split)
    parts = pieces(x, axis, [min(each, size - start) for start in range(0, size, each)])
    return parts if keepdims or split is not None else [squeezed(part, [axis]) for part in parts]


@operator("ConcatFromSequence")
def join(items: list[Node], *, axis: int, new_axis: int = 0) -> Node:
    return concatenate(*(unsqueeze(x, [axis]) if new_axis else x for x in items), axis=axis)


@operator("Optional")
def optional(value: Value = None, *, type: object = None) -> Value:
    return value


@operator("OptionalHasElement")
def has_element(value: Value = None) -> Node:
    return ops.constant(value is not None)


@operator("OptionalGetElement")
def get_element(value: Value) -> Value:
    if value is None:
        raise ValueError("the optional is empty")
    return value
