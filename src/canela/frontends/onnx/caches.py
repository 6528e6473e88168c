"""Finds the outputs that append to a cache among the inputs, and has them written in its place.

`growth.py` calls the program that results.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from canela.frontends.onnx.growth import Cache, is_cache_name
from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.builder import Builder, emit
from canela.graph.library.quantisation import source_of
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import replay
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Shape, Size, Symbol, axes

_LEAST_RANK = 3


def _swapped(items: Shape, cache: Cache) -> Shape:
    """From the model's order of axes to the buffer's, or back."""
    swapped, other = list(items), -1 if cache.is_turned else cache.axis
    swapped[cache.axis], swapped[other] = items[other], items[cache.axis]
    return tuple(swapped)


def _columns_run_along(product: Node, present: Node, axis: int) -> bool:
    right = product.operands[1]
    index = right.op.index if isinstance(right.op, op.View) else axes(right.shape)
    return source_of(right) is present and index[axis] == axes(right.shape)[-1]


def _caches(graph: Graph, names: Sequence[str]) -> Iterator[Cache]:
    readers: defaultdict[Node, set[Node | None]] = defaultdict(set)
    for node in graph.nodes:
        for operand in node.operands:
            readers[operand].add(node)
    for node in graph.outputs:
        readers[node].add(None)
    pasts = {
        x: k
        for k, (x, name) in enumerate(zip(graph.inputs, names, strict=False))
        if is_cache_name(name)
    }
    given = {
        size: (k, axis)
        for k, x in enumerate(graph.inputs)
        for axis, size in enumerate(x.shape)
        if x not in pasts
    }
    products = [node for node in graph.nodes if isinstance(node.op, op.Contract)]
    for position, present in enumerate(graph.outputs):
        if not isinstance(present.op, op.Concat) or graph.outputs.count(present) > 1:
            continue
        (first, *others), axis = present.operands, present.op.axis
        past, added = source_of(first), present.shape[axis] - first.shape[axis]
        is_whole = first is past or first.op == op.View(axes(first.shape))
        if past not in pasts or past.ndim < _LEAST_RANK or not is_whole or first in others:
            continue
        is_only_appended_to = readers[first] == {present} and len(readers[past]) == 1
        is_open = isinstance(past.shape[axis], Symbol) and past.shape[axis] == first.shape[axis]
        if is_only_appended_to and is_open and (isinstance(added, int) or added in given):
            # Keys lie with the tokens last, so that a product's lanes run along those.
            is_turned = any(_columns_run_along(product, present, axis) for product in products)
            count = added if isinstance(added, int) else given[added]
            yield Cache(pasts[past], position, axis, is_turned, count)


def _appended(buffer: Node, cache: Cache, present: Node, parts: Sequence[Node]) -> Node:
    start, updated = present.operands[0].shape[cache.axis], buffer
    for part in parts:
        index = list(axes(part.shape))
        index[cache.axis] += start
        updated = ops.update(updated, part, _swapped(tuple(index), cache))
        start += part.shape[cache.axis]
    ops.write(buffer, updated)
    return ops.view(updated, present.shape, _swapped(axes(present.shape), cache))


def grow_in_place(graph: Graph, names: Sequence[str]) -> tuple[Graph, list[Cache]]:
    """`names` are those of the inputs."""
    if not any(map(is_cache_name, names)) or not (caches := list(_caches(graph, names))):
        return graph, []
    presents = {graph.outputs[cache.present]: cache for cache in caches}
    rooms: dict[Size, Symbol] = {}
    with Builder() as builder:
        given, lengths = {}, list[Node]()
        for present, cache in presents.items():
            past, total = graph.inputs[cache.past], present.shape[cache.axis]
            room = rooms.setdefault(total, sizes.symbol(f"room{len(rooms)}", 1))
            shape = (*past.shape[: cache.axis], room, *past.shape[cache.axis + 1 :])
            buffer = emit(past.op, (), _swapped(shape, cache), past.dtype)
            given[past] = given[present.operands[0]] = buffer
            filled = past.shape[cache.axis]
            assert isinstance(filled, Symbol)
            lengths.append(ops.parameter(f"filled{len(lengths)}", (), INT64, symbol=filled))

        def rule(node: Node, operands: list[Node]) -> Node | None:
            if node in presents:
                return _appended(operands[0], presents[node], node, operands[1:])
            if isinstance(node.op, op.Contract) and source_of(node.operands[1]) in presents:
                return emit(replace(node.op, in_place=True), operands, node.shape, node.dtype)
            return None

        done = replay(graph, given, rule)
        outputs = [done[x] for x in graph.outputs if x not in presents]
        result = builder.finish(outputs, [*(done[x] for x in graph.inputs), *lengths])
    guards = (*graph.guards, *(room - total for total, room in rooms.items()))
    return replace(result, guards=guards), caches
