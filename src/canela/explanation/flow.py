"""The program as a list of operations, grouped by launch, with the values that flow between."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from canela.errors import Location
from canela.fusion import explanation as facts
from canela.fusion.controls import Control
from canela.fusion.grouping import Group
from canela.fusion.stages import Stage, Storage
from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types import sizes

_MOST_WRITERS = 4
"""Of an array that is assigned in parts, only the latest few are drawn as its source."""
_CONTROLS = {op.Check: "check", op.Bind: "read size", op.Cond: "branch", op.Loop: "loop"}


@dataclass(eq=False)
class Operation:
    name: str
    type: str
    line: Location | None = None
    inputs: list["Operation"] = field(default_factory=list)
    stored: str | None = None
    """Why its value leaves the kernel, if it does."""
    promotes: bool = False


@dataclass(frozen=True)
class Launch:
    kernel: int
    cut: str
    arguments: list[Operation]
    """Those that it is the first to read."""
    operations: list[Operation]


class Flow:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.writers: dict[Storage, list[Operation]] = {}
        self.aliases: dict[Storage, list[Storage]] = {}
        """For each result of a branch or loop, where its bodies leave it."""

    def control(self, item: Control) -> list[Operation]:
        """The arguments that the driver is the first to read, and then its own step."""
        node, arguments = item.node, list[Operation]()
        pairs = zip(node.operands, item.operands, strict=False)
        inputs = _distinct(self._loaded(x, storage, arguments) for x, storage in pairs)
        name = node.op.name if isinstance(node.op, op.Extern) else _CONTROLS[type(node.op)]
        shown = ", ".join(facts.type_name(x.dtype, x.shape) for x in item.results)
        step = Operation(name, shown, node.location, inputs)
        self.writers |= {storage: [step] for storage in (*item.inputs, *item.results)}
        for body in item.parts:
            for result, own in zip(item.results, body.outputs, strict=True):
                self.aliases.setdefault(result, []).append(own)
        return [*arguments, step]

    def launch(self, kernel: int, group: Group) -> Launch:
        launch = Launch(kernel, group.cut, [], [])
        values: dict[Node, list[Operation]] = {}
        for stage in group.stages:
            for node, storage in stage.sources.items():
                values[node] = self._loaded(node, storage, launch.arguments)
            for node in facts.in_order(stage):
                if node not in values:
                    values[node] = self._computed(node, values, launch)
            self._store(stage, values[stage.value], stage.storage in group.private, launch)
        return launch

    def _loaded(self, node: Node, storage: Storage, arguments: list[Operation]) -> list[Operation]:
        """Constants and single numbers are not drawn."""
        if storage not in self.writers and isinstance(node.op, op.Input) and node.shape:
            name = self.labels.get(node.op.name, node.op.name)
            arguments.append(Operation(name, facts.type_name(node.dtype, node.shape)))
            self.writers[storage] = arguments[-1:]
        inner = _distinct(self.writers.get(x, ()) for x in self.aliases.get(storage, ()))
        return inner or self.writers.get(storage, [])

    def _computed(
        self, node: Node, values: Mapping[Node, list[Operation]], launch: Launch
    ) -> list[Operation]:
        inputs = _distinct(values.get(operand, ()) for operand in node.operands)
        if (name := facts.operation_name(node)) is None:
            return inputs
        shown, line = facts.type_name(node.dtype, node.shape), node.location
        launch.operations.append(Operation(name, shown, line, inputs, None, facts.promotes(node)))
        return launch.operations[-1:]

    def _store(self, stage: Stage, value: list[Operation], private: bool, launch: Launch) -> None:
        storage = stage.storage
        if stage.copies or len(value) != 1 or value[0] not in launch.operations:
            shown = facts.type_name(storage.dtype, stage.value.shape)
            value = [Operation("copy", shown, stage.location, value)]
            launch.operations.extend(value)
        if not private:
            value[0].stored = stage.reason
        whole = stage.value.size == sizes.product(storage.shape)
        kept = (
            []
            if whole and not isinstance(stage.value.op, op.Scatter)
            else self.writers.get(storage, [])
        )
        self.writers[storage] = (kept + value)[-_MOST_WRITERS:]


def _distinct(groups: Iterable[Sequence[Operation]]) -> list[Operation]:
    return list(dict.fromkeys(x for group in groups for x in group))
