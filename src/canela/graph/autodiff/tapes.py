"""What the backward pass of a loop needs from the forward pass, on a stack for each value.

Of an array that the loop changes, only the elements that a pass reads are kept. So the tapes grow
as the loop's work does, and not as its passes times its state.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeAlias

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.builder import Builder, current, emit
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import copy
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Shape, Size, axes, estimate

Entries: TypeAlias = Mapping[Node, Sequence[Node]]
"""For each taped node, its tape's part of a loop's state. A `Loop` stands for its passes."""


@dataclass(frozen=True)
class Changes:
    """The nodes of a body that the backward pass cannot compute again."""

    carried: Set[Node]
    """The state, what nested branches and loops give, and later versions of those."""
    reads: Set[Node]
    """Parts of such arrays."""


def _is_part(node: Node, source: Node) -> bool:
    """Whether what a view reads is better kept than all of its source."""
    is_comparable = sizes.symbols_of(node.size) <= sizes.symbols_of(source.size)
    return bool(source.shape) and not (
        is_comparable and 2 * estimate(node.size) >= estimate(source.size)
    )


def changes(body: Graph, changing: Collection[int]) -> Changes:
    """`changing` has the positions of the inputs that differ from pass to pass."""
    carried, reads = {body.inputs[k] for k in changing}, set()
    for node in body.nodes:
        is_of_carried = bool(node.operands) and node.operands[0] in carried
        match node.op:
            case op.Result() if op.bodies(node.operands[0]):
                carried.add(node)
            case op.Update() | op.Scatter() if is_of_carried:
                carried.add(node)
            case op.View() | op.Gather() if is_of_carried and _is_part(node, node.operands[0]):
                reads.add(node)
    return Changes(carried, reads)


def changing_inputs(node: Node, carried: Set[Node]) -> list[int]:
    """For a branch or loop in a body that carries these. A scalar is taped there, and only once."""
    state = len(node.op.body.outputs) if isinstance(node.op, op.Loop) else 0
    return [k for k, x in enumerate(op.passed(node)) if k < state or (x in carried and x.shape)]


def within(node: Node, taped: Collection[Node]) -> list[Node]:
    """The taped nodes of a branch or loop, at any depth."""

    def walk(node: Node) -> Iterator[Node]:
        for inner in (x for body in op.bodies(node) for x in body.nodes):
            yield from (inner,) if inner in taped else ()
            yield from walk(inner)

    return list(walk(node))


def kind(node: Node) -> tuple[Shape, DType]:
    """Of one entry."""
    return ((), INT64) if isinstance(node.op, op.Loop) else (node.shape, node.dtype)


def _places(shape: Shape, top: Node) -> Shape:
    start = ops.bind(top)
    return (start + sizes.dot(axes(shape), sizes.contiguous_strides(shape)),)


def pop(node: Node, stack: Node, top: Node) -> tuple[Node, Node]:
    """The node's latest value, and the new top."""
    shape = kind(node)[0]
    top = top - ops.size_value(sizes.product(shape))
    return ops.view(stack, shape, _places(shape, top)), top


def _push(value: Node, top: Node, *stack: Node) -> list[Node]:
    """With no stack, this only measures."""
    written = (ops.update(x, value, _places(value.shape, top)) for x in stack)
    return [top + ops.size_value(value.size), *written]


def _recording(
    node: Node, operands: Sequence[Node], entries: dict[Node, Sequence[Node]], taped: Set[Node]
) -> tuple[Node, Node | None]:
    """The branch or loop, which also pushes onto the tapes; and, of a loop, its passes."""
    own = within(node, taped)
    is_loop = isinstance(node.op, op.Loop)
    extra = [*(x for key in own for x in entries[key]), *[ops.constant(0, INT64)] * is_loop]
    count = len(op.bodies(node)[0].outputs)
    at = count if is_loop else len(op.passed(node))

    def recorded(body: Graph) -> Graph:
        with Builder(parent=current()) as inner:
            given = [ops.parameter("tape", x.shape, x.dtype) for x in extra]
            remaining = iter(given)
            tapes: dict[Node, Sequence[Node]] = {
                key: [next(remaining) for _ in entries[key]] for key in own
            }
            done = _replay(body, tapes, taped)
            outputs = [*(done[x] for x in body.outputs), *(x for key in own for x in tapes[key])]
            inputs = [done[x] for x in body.inputs]
            outputs += [passes + 1 for passes in remaining]
            return inner.finish(outputs, [*inputs[:at], *given, *inputs[at:]])

    graphs = [recorded(body) for body in op.bodies(node)]
    new: op.Loop | op.Cond
    if isinstance(node.op, op.Loop):
        new = replace(node.op, body=graphs[0])
    else:
        new = op.Cond(graphs[0], graphs[1])
    at += not is_loop
    result = emit(new, [*operands[:at], *extra, *operands[at:]], (), BOOL)
    finals = (emit(op.Result(k), [result], x.shape, x.dtype) for k, x in enumerate(extra, count))
    entries |= {key: [next(finals) for _ in entries[key]] for key in own}
    return result, next(finals, None)


def _replay(body: Graph, entries: dict[Node, Sequence[Node]], taped: Set[Node]) -> dict[Node, Node]:
    done: dict[Node, Node] = {}
    for node in body.nodes:
        if isinstance(node.op, op.Check):  # The loop itself has run, and made them.
            continue
        current().location = node.location
        operands = [done[x] for x in node.operands]
        if op.bodies(node):
            done[node], value = _recording(node, operands, entries, taped)
        else:
            value = done[node] = copy(node, operands)
        if node in taped and value is not None:
            entries[node] = _push(value, *entries[node])
    return done


def _bounds(node: Node, times: Size | None, inner: Set[Size]) -> Iterator[tuple[Node, Size | None]]:
    """The most elements that each node inside could push, where that is known beforehand."""
    if isinstance(node.op, op.Loop):
        count, inner = node.op.count, {*inner, node.op.counter}
        if times is None or count is None or node.op.going is not None:
            times = None
        else:
            times = None if inner & sizes.symbols_of(count) else times * sizes.maximum(count, 0)
    for body in op.bodies(node):
        inner = {*inner, *(x.op.symbol for x in body.nodes if isinstance(x.op, op.Bind))}
        for x in body.nodes:
            size = sizes.product(kind(x)[0])
            yield x, None if times is None or inner & sizes.symbols_of(size) else times * size
            yield from _bounds(x, times, inner)


def record(node: Node, operands: Sequence[Node], taped: Set[Node]) -> tuple[Entries, Node]:
    """Runs a loop again. It gives the top and the stack of each tape, and the number of passes."""

    def run(stacks: Callable[[Node], list[Node]]) -> tuple[Entries, Node]:
        zero = ops.constant(0, INT64)
        entries: dict[Node, Sequence[Node]] = {x: [zero, *stacks(x)] for x in within(node, taped)}
        _, passes = _recording(node, operands, entries, taped)
        assert passes is not None
        return entries, passes

    bounds = {x: size for x, size in _bounds(node, 1, set()) if size is not None}
    if unknown := [x for x in within(node, taped) if x not in bounds]:
        measured, _ = run(lambda _: [])
        bounds |= {x: ops.bind(measured[x][0]) for x in unknown}
    return run(lambda x: [ops.full((bounds[x],), 0, kind(x)[1])])
