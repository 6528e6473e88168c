"""From a graph to device source: the half of a target that CUDA and SYCL share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from canela.fusion.grouping import Group, Objection
from canela.fusion.stages import Storage
from canela.graph.nodes import Graph
from canela.hardware.architecture import Architecture
from canela.ir import loops, scalar
from canela.ir.loops import Kernel
from canela.passes.gpu.prepare import prepare
from canela.targets.gpu.render.dialect import Dialect
from canela.targets.gpu.render.kernels import render
from canela.targets.gpu.schedule.kernel import schedule
from canela.targets.gpu.schedule.merging import objection
from canela.types.dtypes import DType


@dataclass(frozen=True)
class Generator:
    architecture: Architecture
    dialect: Dialect

    @property
    def has_serial_kernels(self) -> bool:
        return False

    @property
    def cache_bytes(self) -> None:
        return None

    @property
    def objection(self) -> Objection:
        return partial(objection, self.architecture)

    def prepare(self, graph: Graph) -> Graph:
        return prepare(graph, self.architecture)

    def schedule(self, group: Group, name: str) -> tuple[Kernel, Sequence[Storage]]:
        return schedule(group, name, self.architecture)

    def source(self, kernels: Sequence[Kernel]) -> str:
        """Each kernel is `extern "C"`, and takes its buffers and then its sizes as int64."""
        return render(kernels, self.dialect)


def types_used(kernels: Sequence[Kernel]) -> set[DType]:
    """All that the kernels store or compute in, inside the functions that they call too."""
    statements = (statement for kernel in kernels for statement in loops.walk(kernel.body))
    pending = [expr for statement in statements for expr in loops.expressions(statement)]
    seen: set[scalar.Expr] = set()
    while pending:
        found = list(scalar.postorder(pending, seen))
        seen.update(found)
        pending = [x.attribute.body for x in found if isinstance(x.attribute, scalar.Function)]
        for condition, step in (x.attribute for x in found if x.op == "iterate"):
            pending += [condition, *step]
    return {x.dtype for x in seen} | {b.dtype for kernel in kernels for b in kernel.buffers}
