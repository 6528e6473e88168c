"""Turns the stages of a graph into lazy Dask arrays."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from canela.frontends.dask import shipping, sources, worker
from canela.frontends.dask.axes import assigned_slices, shape_of
from canela.frontends.dask.chunking import Chunking
from canela.frontends.dask.combining import combine
from canela.frontends.dask.stages import Spans, Stage, divide
from canela.frontends.dask.tasks import EXTREMES, is_partial, places, task_graph
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node, has_effect
from canela.passes.simplify import simplify
from canela.types.dtypes import BOOL, DType


def distribute(graph: Graph, arguments: Sequence[Any], target: str) -> list[da.Array]:
    """The graph's outputs. The arguments that are not Dask arrays are copied now."""
    graph = simplify(graph)
    pairs = list(zip(graph.inputs, arguments, strict=True))
    lazy = {node: x for node, x in pairs if isinstance(x, da.Array)}
    given = [np.empty(0) if n in lazy else np.array(x, n.dtype, order="C") for n, x in pairs]
    largest = (int(math.prod(x.chunksize)) * x.itemsize for x in lazy.values())
    budget = max([parse_bytes(dask.config.get("array.chunk-size")), *largest])
    chunking = Chunking(graph, {node: x.chunks for node, x in lazy.items()}, budget)
    steps = divide(graph, chunking, lazy)
    stages = [step for step in steps if isinstance(step, Stage)]
    recipe = shipping.pack([task_graph(stage, graph, chunking) for stage in stages], target)
    call = _Call(lazy, recipe, tuple(given))
    for step in steps:
        if isinstance(step, Stage):
            call.add_stage(stages.index(step), step)
        else:
            call.arrays[step] = _spliced(step, [call.arrays[x] for x in step.operands])
    return [call.checked(call.arrays[node]) for node in graph.outputs]


class _Tasks:
    """A stage's layer of the Dask graph: one task for each cell of its grid."""

    def __init__(
        self,
        name: str,
        stage: Stage,
        number: int,
        loaded: Sequence[Any],
        shared: Mapping[str, object],
    ) -> None:
        self.name, self.grid, self.positions = name, stage.grid, itertools.count()
        along = list(map(places, stage.grid))
        self.cells = list(itertools.product(*(range(len(each)) for each in along)))
        tasks = {}
        for cell in self.cells:
            place = tuple(size for each, k in zip(along, cell, strict=True) for size in each[k])
            chunks = (
                TaskRef(self.key(array.name, cell, spans))
                for array, (_, spans) in zip(loaded, stage.loaded, strict=True)
            )
            task = Task((name, *cell), worker.run, *map(TaskRef, shared), number, place, *chunks)
            tasks[task.key] = task
        graph = HighLevelGraph.from_collections(name, tasks, loaded)
        self.layers: dict[str, Any] = dict(graph.layers)
        self.layers |= {k: {k: DataNode(k, x)} for k, x in shared.items()}
        self.needs = {**graph.dependencies, **{key: set() for key in shared}}
        self.needs[name] = graph.dependencies[name] | shared.keys()

    def key(self, name: str, cell: Sequence[int], spans: Spans) -> Any:
        return name, *(cell[self.grid.index(x.dimension)] if x.dimension else 0 for x in spans)

    def output(self, spans: Spans, rank: int, dtype: DType) -> da.Array:
        """The program's next output. The axes past `rank` hold one element for each task."""
        position, folded = next(self.positions), len(spans) - rank
        name = f"output{position}-{self.name}"
        tasks = [
            Task(
                self.key(name, x, spans), worker.result, TaskRef((self.name, *x)), position, folded
            )
            for x in self.cells
        ]
        chunks = [x.chunks if k < rank else (1,) * len(x.chunks) for k, x in enumerate(spans)]
        return self._array(name, tasks, chunks, dtype)

    def finished(self) -> da.Array:
        """A 0-d array that waits for a stage of one task."""
        name = f"checks-{self.name}"
        return self._array(name, [Task((name,), bool, TaskRef((self.name,)))], [], BOOL)

    def _array(
        self, name: str, tasks: Sequence[Task], chunks: Sequence[Any], dtype: DType
    ) -> da.Array:
        layer = {task.key: task for task in tasks}
        graph = HighLevelGraph({**self.layers, name: layer}, {**self.needs, name: {self.name}})
        return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


class _Call:
    def __init__(
        self, lazy: Mapping[Node, da.Array], recipe: shipping.Recipe, given: tuple[Any, ...]
    ) -> None:
        self.arrays = dict(lazy)
        self.shared = {
            f"canela-recipe-{recipe.token}": recipe,
            f"canela-given-{shipping.digest(given)}": given,
        }
        self.rereadable = {node for node, x in lazy.items() if sources.is_better_reread(x)}
        self.read: set[Node] = set()
        self.checks: da.Array | None = None

    def add_stage(self, number: int, stage: Stage) -> None:
        loaded = self._load(stage)
        token = tokenize(list(self.shared), number, [x.name for x in loaded])
        tasks = _Tasks(f"canela-stage{number}-{token}", stage, number, loaded, self.shared)
        for node, spans in stage.results:
            if has_effect(node):
                self.checks = tasks.finished()
            elif is_partial(node, spans):
                pair = isinstance(node.op, op.Reduce) and node.op.kind in EXTREMES
                types = [node.dtype, node.operands[0].dtype] if pair else [node.dtype]
                self.arrays[node] = combine(
                    node, [tasks.output(spans, node.ndim, t) for t in types]
                )
            else:
                self.arrays[node] = tasks.output(spans[: node.ndim], node.ndim, node.dtype)

    def _load(self, stage: Stage) -> list[da.Array]:
        arrays = {node: self.arrays[node] for node, _ in stage.loaded}
        awaited = [x for node, x in arrays.items() if not isinstance(node.op, op.Input)]
        for node in arrays.keys() & self.rereadable & self.read if awaited else ():
            arrays[node] = sources.reread(arrays[node], awaited)
        self.read.update(arrays)
        return [_part(arrays[node], spans) for node, spans in stage.loaded]

    def checked(self, array: da.Array) -> da.Array:
        """No chunk of a result is given out unless every check has passed."""
        if self.checks is None:
            return array
        return da.map_blocks(_after, array, self.checks, meta=array._meta)


def _after(chunk: Any, _: object) -> Any:
    return chunk


def _slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def _part(array: da.Array, spans: Spans) -> da.Array:
    if not spans:
        return array
    return array[tuple(_slice(x.positions) for x in spans)].rechunk(tuple(x.chunks for x in spans))


def _spliced(node: Node, operands: Sequence[da.Array]) -> da.Array:
    if isinstance(node.op, op.Concat):
        return da.concatenate(operands, node.op.axis)
    slices = assigned_slices(node)
    assert slices is not None
    base, value = operands[0].copy(), operands[1]
    value = value[tuple(0 if size == 1 else slice(None) for size in shape_of(node.operands[1]))]
    base[tuple(x.positions.start if x.axis is None else _slice(x.positions) for x in slices)] = (
        value
    )
    return base
