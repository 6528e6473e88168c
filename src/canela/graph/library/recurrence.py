"""A counted loop that carries state and stacks what each pass gives, as recurrent layers need."""

from collections.abc import Callable, Sequence

from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.dtypes import INT64, DType
from canela.types.sizes import Shape, Size


def recur(
    count: Size,
    step: Callable[..., Sequence[Node]],
    state: Sequence[Node],
    slices: Sequence[tuple[Shape, DType]],
) -> list[Node]:
    """The final state, and then the slices stacked along a new first axis.

    `step(number, *state)` gives the new state and then one slice of each of those types.
    """
    carried = len(state)

    def advance(number: Node, *values: Node) -> list[Node]:
        results = step(number, *values[:carried])
        stacks = []
        for stack, row in zip(values[carried:], results[carried:], strict=True):
            places = [number, *(ops.iota(row.shape, axis) for axis in range(row.ndim))]
            stacks.append(ops.scatter(stack, row, places))
        return [number + 1, *results[:carried], *stacks]

    blanks = [ops.full((count, *shape), 0, dtype) for shape, dtype in slices]
    start = [ops.constant(0, INT64), *state, *blanks]
    return ops.while_loop(lambda number, *_: number < ops.size_value(count), advance, start)[1:]
