"""If, Loop and Scan.

A loop runs natively if its state keeps its shapes. Otherwise it is unrolled, which needs the number
of passes while compiling.
"""

from collections.abc import Callable, Sequence
from typing import Any

from canela.errors import CanelaError, LimitError, UnsupportedError
from canela.frontends.onnx import known
from canela.frontends.onnx.assumptions import Assumptions
from canela.frontends.onnx.operators.table import Subgraph, Value, operator
from canela.graph import builder, ops
from canela.graph.library.recurrence import recur
from canela.graph.nodes import Constant, Node
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64, DType
from canela.types.sizes import Shape, Size

_UNROLLED_PASSES = 4096
_LIGHT_ELEMENTS = 4096
_Types = list[tuple[Shape, DType]]


def _tensors(values: Sequence[Value]) -> list[Node]:
    if not all(isinstance(x, Node) for x in values):
        raise UnsupportedError("a sequence or optional cannot depend on a run-time condition")
    return [x for x in values if isinstance(x, Node)]


def _trial(build: Callable[[], Sequence[Value]]) -> Sequence[Value] | None:
    """The results, built aside for the sake of their types; None if that needs a state's value."""
    with builder.Builder(parent=builder.current()) as aside:
        try:
            results = build()
        except known.DataDependent:
            return None
    inner = {getattr(node.op, "symbol", None) for node in aside.nodes}
    tensors = [x for x in results if isinstance(x, Node)]
    escapes = any(sizes.symbols_of(*x.shape) & inner for x in tensors)
    return None if escapes or len(tensors) < len(results) else results


def _types(values: Sequence[Any]) -> _Types:
    return [(x.shape, x.dtype) for x in values]


@operator("If")
def branch(
    condition: Node, *, then_branch: Subgraph, else_branch: Subgraph, assumptions: Assumptions
) -> tuple[Value, ...]:
    flags = [x.dtype == BOOL and x.size == 1 for x in known.carriers(condition)]
    if known.depends_on_sizes(condition) and _are_light_and_alike(then_branch, else_branch):
        return tuple(ops.cond(ops.reshape(condition, ()), then_branch, else_branch))
    if known.peek(condition) is not None or (flags and all(flags)):
        return tuple((then_branch if known.number(condition) else else_branch)())
    predicate = ops.reshape(condition, ())
    try:
        first, second = _trial(then_branch), _trial(else_branch)
    except CanelaError:  # A branch may be written for data on which the other cannot be built.
        if builder.current().parent is not None:
            raise
        first = second = None
    if first is not None and second is not None and _types(first) == _types(second):
        return tuple(ops.cond(predicate, then_branch, else_branch))
    if flags:
        return tuple((then_branch if known.number(condition) else else_branch)())
    if (ranks := _ranks(then_branch)) is None or ranks != _ranks(else_branch):
        taken = then_branch if assumptions.holds(predicate, "its condition") else else_branch
        return tuple(taken())
    return tuple(_ragged_branch(predicate, [then_branch, else_branch]))


def _are_light_and_alike(*branches: Subgraph) -> bool:
    """Whether one program can hold both. A branch that reads outer weights could not pack them."""
    guards, types = builder.current().guards, []
    before = dict(guards)
    for build in branches:
        with builder.Builder(parent=builder.current()) as aside:
            try:
                results = _tensors(build())
            except CanelaError:
                break
        weights = (x.op.value for x in aside.captures if isinstance(x.op, Constant))
        if any(x.size > _LIGHT_ELEMENTS for x in weights) or aside.bound:
            break
        types.append(_types(results))
    guards.clear()
    guards.update(before)
    return len(types) == len(branches) and types[0] == types[1]


def _ranks(build: Subgraph) -> list[int] | None:
    """Those of the results; None if the branch can be built only once it is known to be taken."""
    with builder.Builder(parent=builder.current()):
        try:
            return [x.ndim for x in _tensors(build())]
        except CanelaError:
            return None


def _ragged_branch(predicate: Node, branches: Sequence[Subgraph]) -> list[Node]:
    """The chosen branch gives its results' sizes first, and then, run again, their elements."""

    def measured(build: Subgraph) -> Callable[[], list[Node]]:
        return lambda: [known.from_sizes(x.shape) for x in _tensors(build())]

    def fitted(build: Subgraph) -> Callable[[], list[Node]]:
        return lambda: [
            ops.gather(x, [ops.iota(shape, axis) for axis in range(x.ndim)])
            for x, shape in zip(_tensors(build()), shapes, strict=True)
        ]

    shapes = [tuple(known.extents(x)) for x in ops.cond(predicate, *map(measured, branches))]
    return ops.cond(predicate, *map(fitted, branches))


def _slice_types(step: Callable[..., Sequence[Value]], state: Sequence[Value]) -> _Types | None:
    """The types of what `step(number, *state)` gives after the state, if it can run natively."""
    if not all(isinstance(x, Node) for x in state):
        return None
    types = [((), INT64), *_types(state)]
    results = _trial(lambda: step(*(ops.parameter("state", *each) for each in types)))
    if results is None or _types(results[: len(state)]) != types[1:]:
        return None
    return _types(results[len(state) :])


def _unrolled(
    proceeds: Callable[[int, Sequence[Any]], bool],
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
) -> list[Value]:
    rows: list[list[Node]] = []
    while proceeds(len(rows), state):
        if len(rows) == _UNROLLED_PASSES:
            raise LimitError(f"its state changes shape, and it runs over {_UNROLLED_PASSES} times")
        results = step(ops.constant(len(rows), INT64), *state)
        state = results[: len(state)]
        rows.append([ops.expand_dims(x, [0]) for x in _tensors(results[len(state) :])])
    return [*state, *(ops.concatenate(column, 0) for column in zip(*rows, strict=True))]


@operator("Loop")
def loop(
    limit: Node | None = None,
    condition: Node | None = None,
    *carried: Value,
    body: Subgraph,
    outputs: int,
) -> tuple[Value, ...]:
    most = None if limit is None else ops.reshape(limit, ())
    if most is None and condition is None:
        raise ValueError("it has neither a count nor a condition, so it would never end")
    state = [ops.constant(True) if condition is None else ops.reshape(condition, ()), *carried]

    def step(number: Node, going: Node, *values: Value) -> list[Any]:
        again, *results = body(number, going, *values)
        return [going if condition is None else ops.reshape(again, ()), *results]

    def proceeds(number: Node, going: Node, *_: Value) -> Node:
        return going if most is None else going & (number < most)

    slices = _slice_types(step, state)
    if slices is None:
        done = _unrolled(
            lambda k, now: known.number(proceeds(ops.constant(k, INT64), now[0])), step, state
        )
        return (*done[1:], *[ops.full((0,), 0, INT64)] * (outputs + 1 - len(done)))

    def advance(number: Node, *values: Node) -> list[Node]:
        return [number + 1, *step(number, *values)[: len(values)]]

    start = _tensors(state)
    passes, _, *final = ops.while_loop(proceeds, advance, [ops.constant(0, INT64), *start])
    if not slices:
        return tuple(final)
    # The stacks need their length beforehand. Unless that is the limit, the loop above counts it.
    count: Size
    if most is not None and known.peek(start[0]) == [True] and _keeps_going(step, start):
        count = sizes.maximum(known.offsets(most)[0], 0)
    else:
        count = ops.bind(passes)
    return tuple(recur(count, step, start, slices)[1:])


def _keeps_going(step: Callable[..., Sequence[Node]], state: Sequence[Node]) -> bool:
    with builder.Builder(parent=builder.current()):
        number, *values = (ops.parameter("state", *t) for t in [((), INT64), *_types(state[1:])])
        return known.peek(step(number, ops.constant(True), *values)[0]) == [True]


@operator("Scan")
def scan(
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> tuple[Node, ...]:
    if opset < 9:
        return _batched_scan(inputs, body, num_scan_inputs, directions)
    state, sources = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for k, axis in enumerate(scan_input_axes):
        sources[k] = ops.move_axis(sources[k], known.axis_of(axis, sources[k].ndim), 0)
    done = _scanned(state, sources, body, scan_input_directions)
    for k, backwards in enumerate(scan_output_directions, len(state)):
        done[k] = ops.flip(done[k], 0) if backwards else done[k]
    for k, axis in enumerate(scan_output_axes, len(state)):
        done[k] = ops.move_axis(done[k], 0, known.axis_of(axis, done[k].ndim))
    return tuple(done)


def _scanned(
    state: Sequence[Node], sources: Sequence[Node], body: Subgraph, directions: Sequence[int]
) -> list[Node]:
    count, ordered = sources[0].shape[0], list(sources)
    for source in sources:
        ops.require_same(count, source.shape[0], "the scanned inputs have lengths {} and {}")
    for k, backwards in enumerate(directions):
        ordered[k] = ops.flip(sources[k], 0) if backwards else sources[k]

    def step(number: Node, *values: Node) -> list[Node]:
        return body(*values, *(ops.take(source, number, 0) for source in ordered))

    if (slices := _slice_types(step, state)) is not None:
        return recur(count, step, state, slices)
    return _tensors(_unrolled(lambda k, _: k < builder.specialise(count), step, state))


def _batched_scan(
    inputs: Sequence[Any], body: Subgraph, scanned: int, directions: Sequence[int]
) -> tuple[Node, ...]:
    """Opset 8 has a batch axis before all others."""
    lengths, *batched = inputs
    if lengths is not None:
        raise UnsupportedError("sequence lengths are not supported")

    def one(*rows: Node) -> list[Node]:
        return _scanned(rows[:-scanned], rows[-scanned:], body, directions)

    return tuple(_scanned((), batched, one, ()))
