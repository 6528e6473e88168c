"""The graph that a loaded model exports."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from canela.exporting.axes import Axes
from canela.exporting.writing import NamedGraph
from canela.graph.nodes import Graph
from canela.types.sizes import Shape, Symbol


@runtime_checkable
class Exportable(Protocol):
    """`canela.onnx.Model`, which cannot be imported without its extra."""

    outputs: tuple[str, ...]

    @property
    def stem(self) -> str: ...

    def graph(
        self, inputs: Mapping[str, Any], shapes: Mapping[str, Shape], hints: dict[Symbol, int]
    ) -> tuple[Graph, list[str]]: ...


def model_graph(model: Exportable, examples: Any, axes: Axes) -> NamedGraph:
    if not isinstance(examples, Mapping):
        raise TypeError("the examples for a model are a dict of arrays by input name.")
    shapes = axes.shapes({name: np.shape(value) for name, value in examples.items()})
    graph, inputs = model.graph(examples, shapes, axes.hints)
    return NamedGraph(graph, inputs, model.outputs, axes.labels)
