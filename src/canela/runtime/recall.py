"""Keeps a graph's plan and source on disk, so that a later process skips lowering and rendering.

For a whole model those take far longer than loading its machine code. The key is the prepared
graph without the contents of its large constants, which no later stage reads.
"""

import io
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from canela.catalogue import Intrinsic
from canela.errors import VerificationError
from canela.graph.nodes import Check, Constant, Graph, Node
from canela.graph.rewrite import all_nodes
from canela.lowering.plan import Plan
from canela.runtime import pipeline
from canela.runtime.cache import cached
from canela.targets.cpu.target import Cpu
from canela.targets.interface import Entry, Rendered, Target
from canela.types import sizes
from canela.types.sizes import Monomial, Operation, Size, Symbol, Symbolic

_KEYED_BYTES = 256


@dataclass(frozen=True)
class Recalled:
    """What it takes to run a program, though not to explain it."""

    plan: Plan
    code: Rendered

    @cached_property
    def entry(self) -> Entry:
        return self.code.link(self.plan, cached)


def recall(graph: Graph, target: Target) -> Recalled:
    """The graph must call no user's intrinsic, whose address would not outlive the process."""
    graph = pipeline.prepare_graph(graph, target)

    def build() -> tuple[Plan, Rendered]:
        program = pipeline.lower_graph(graph, target)
        return program.plan, program.code

    if not isinstance(target, Cpu):  # The other targets link from the kernels themselves.
        return Recalled(*build())
    nodes = list(all_nodes(graph))
    outside = [*nodes, *(x for node in nodes for x in _not_stored(node))]
    structure = [(x.op, x.operands, x.shape, x.dtype.name, x.location) for x in nodes]
    key: list[str | bytes] = [_compiler_stamp(), type(target).__name__, target.machine.name]
    key += [_dump((graph, structure), outside, True)]
    return Recalled(*_Loader(cached(key, lambda: _dump(build(), outside)), outside).load())


def _not_stored(node: Node) -> list[object]:
    match node.op:
        case Constant(value) if value.nbytes > _KEYED_BYTES:
            return [value]
        case Check(_, describe):
            return [describe]
    return []


@cache
def _compiler_stamp() -> str:
    """Changes with any of Canela's own files, as the version does not in a checkout."""
    paths = sorted(Path(pipeline.__file__).parents[1].rglob("*.py"))
    return repr([(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)])


def _dump(value: object, outside: Sequence[object], as_key: bool = False) -> bytes:
    stream = io.BytesIO()
    dumper = _Dumper(stream, outside)
    dumper.fast = as_key  # Without the memo, the bytes do not depend on which objects are shared.
    dumper.dump(value)
    return stream.getvalue()


def _polynomial(terms: Sequence[tuple[Monomial, int]], constant: int) -> Size:
    return sum((sizes.product(atoms) * factor for atoms, factor in terms), constant)


class _Dumper(pickle.Pickler):
    """Writes each of the `outside` objects as its position among them."""

    def __init__(self, stream: io.BytesIO, outside: Sequence[object]) -> None:
        super().__init__(stream)
        self._positions = {id(x): position for position, x in enumerate(outside)}

    def persistent_id(self, value: object) -> int | None:
        return self._positions.get(id(value))

    def reducer_override(self, value: object) -> Any:
        match value:
            case Symbol():
                return sizes.symbol, (value.text, value.low, value.high, value.definition)
            case Operation():
                return sizes.OPERATIONS[value.kind], (value.left, value.right)
            case Symbolic():
                return _polynomial, (value.terms, value.constant)
            case Intrinsic():
                return str, (value.name,)
            case np.ndarray() if value.nbytes > _KEYED_BYTES:
                raise VerificationError("the plan holds a large constant that the graph does not.")
        return NotImplemented


class _Loader(pickle.Unpickler):
    def __init__(self, data: bytes, outside: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._outside = outside

    def persistent_load(self, position: int) -> object:
        return self._outside[position]
