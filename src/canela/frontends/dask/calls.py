"""Calls of a jitted function or a loaded model that have met a Dask array."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from canela.arrays.boundary import marshalling
from canela.arrays.boundary.trace import Boundary, Trace
from canela.arrays.values.numbers import TracedNumber
from canela.arrays.values.operands import as_traced
from canela.arrays.values.script import Formula
from canela.arrays.values.storage import interleaved, type_of
from canela.capture import specialising
from canela.capture.history import History
from canela.errors import TracingError
from canela.frontends.dask.collection import distribute
from canela.frontends.dask.sources import StandIns
from canela.graph.nodes import Graph, Node
from canela.types.dtypes import Array, DType
from canela.types.sizes import Size


class _LazyTrace(Trace):
    """Traces at the arrays' full sizes, and gives each result in C order, sharing no memory."""

    def __init__(self, stand_ins: StandIns, previous: Trace | None) -> None:
        super().__init__(previous)
        self._stand_ins = stand_ins

    def stand_in(self, array: Any) -> Array:
        return self._stand_ins.of(array)

    def int_input(self, formula: Formula) -> Size:
        return self.script.pin(formula)

    def finish(self, results: Sequence[Any]) -> Boundary:
        self._write_back()
        outputs: list[Node] = []

        def formula_of(value: Any) -> Formula:
            if isinstance(value, TracedNumber) and value.formula:
                return value.formula
            parts = as_traced(value).parts
            outputs.append(interleaved(parts))
            output = self.script.output(len(outputs) - 1)
            return self.script.afterwards(_complex, output, type_of(parts)) if parts[1:] else output

        formulas = list(map(formula_of, results))
        feeds = self.close_feeds()
        graph = self.builder.finish(outputs, list(feeds))
        return Boundary(graph, list(feeds.values()), formulas)


def _complex(pairs: da.Array, dtype: DType) -> da.Array:
    meta = np.empty((0,) * (pairs.ndim - 1), dtype)
    return pairs.rechunk({-1: 2}).map_blocks(_joined, dtype, drop_axis=pairs.ndim - 1, meta=meta)


def _joined(pairs: Array, dtype: DType) -> Array:
    return marshalling.from_pairs(np.ascontiguousarray(pairs), dtype)


def _changed(*_: object) -> None:
    raise TracingError(
        "what the function reads changed while it was traced.",
        "Pass the values that another thread is changing as arguments.",
    )


def call_function(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], target: str
) -> Any:
    stand_ins = StandIns()
    captured = specialising.capture(
        function, args, kwargs, History(), partial(_LazyTrace, stand_ins), prefers_unrolling=True
    )
    if captured.error is not None:
        raise specialising.without_hooks(captured.error)
    assert captured.boundary is not None
    graph = captured.boundary.graph
    (dispatch,) = captured.script.link(
        lambda *values: distribute(graph, list(map(stand_ins.restore, values)), target), _changed
    )
    return dispatch(*args, **kwargs)


def call_model(
    translate: Callable[[Mapping[str, Any]], tuple[Graph, Sequence[Array]]],
    inputs: Mapping[str, Any],
    target: str,
) -> list[da.Array]:
    """`translate` gives the model's graph for some NumPy inputs, and that graph's arguments."""
    stand_ins = StandIns()
    graph, arguments = translate(
        {name: stand_ins.of(x) if isinstance(x, da.Array) else x for name, x in inputs.items()}
    )
    return distribute(graph, list(map(stand_ins.restore, arguments)), target)
