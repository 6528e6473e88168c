"""Keeps a graph's plan and source on disk, so that a later process skips lowering and rendering.

For a whole model those take far longer than loading its machine code. The key is the prepared
graph without the contents of its large constants, which no later stage reads.
"""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from canela import pipeline
from canela.graph.nodes import Check, Constant, Graph, Node
from canela.graph.rewrite import all_nodes
from canela.plan import records
from canela.plan.steps import Plan
from canela.runtime.cache import cached
from canela.targets.cpu.target import Code, Cpu
from canela.targets.interface import Entry, Rendered, Target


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

    if not isinstance(target, Cpu):  # The other targets link from the kernels themselves.
        program = pipeline.lower_graph(graph, target)
        return Recalled(program.plan, program.code)
    nodes = list(all_nodes(graph))
    outside = [*nodes, *(x for node in nodes for x in _not_stored(node))]
    structure = [(x.op, x.operands, x.shape, x.dtype, x.location) for x in nodes]
    key: list[str | bytes] = [_compiler_stamp(), type(target).__name__, target.machine.name]
    key += [records.encode((graph, structure), outside)]

    def build() -> bytes:
        program = pipeline.lower_graph(graph, target)
        names = [kernel.name for kernel in program.kernels]
        return records.encode((program.plan, program.source, names), outside)

    plan, source, names = records.decode(cached(key, build), outside)
    return Recalled(plan, Code(source, names, {}, target.machine))


def _not_stored(node: Node) -> list[object]:
    match node.op:
        case Constant(value) if value.nbytes > records.SMALL_BYTES:
            return [value]
        case Check(error, describe):
            return [error, describe]
    return []


@cache
def _compiler_stamp() -> str:
    """Changes with any of Canela's own files, as the version does not in a checkout."""
    paths = sorted(Path(pipeline.__file__).parents[1].rglob("*.py"))
    return repr([(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)])
