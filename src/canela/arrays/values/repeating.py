"""A counted loop over arrays, for the NumPy functions that iterate."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from canela.arrays.values.array import fresh
from canela.arrays.values.operands import as_traced, cast_parts, from_size
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.sizes import Size


def repeated(
    count: Size, body: Callable[..., Sequence[Any]], state: Sequence[Any], going: int | None = None
) -> list[Any]:
    """`for k in range(count): state = body(k, *state)`. Each array keeps its type and shape.

    If `going` is given, no pass starts once that item of the state, a 0-d bool, is false.
    """
    models = [as_traced(x) for x in state]

    def nodes(values: Sequence[Any]) -> list[Node]:
        pairs = zip(map(as_traced, values), models, strict=True)
        return [part for x, model in pairs for part in cast_parts(x.parts, model.dtype)]

    def arrays(parts: Sequence[Node]) -> list[Any]:
        remaining = iter(parts)
        return [fresh(list(islice(remaining, len(model.parts)))) for model in models]

    def one_pass(counter: Size, *parts: Node) -> list[Node]:
        return nodes(body(from_size(counter), *arrays(parts)))

    return arrays(ops.loop(count, one_pass, nodes(models), going))
