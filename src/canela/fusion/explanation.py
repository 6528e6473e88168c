"""Tells the user what fused, what did not and why, by source line."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from canela.errors import Location
from canela.fusion.grouping import Group
from canela.graph import nodes as op
from canela.graph import staged
from canela.graph.nodes import Node
from canela.types import dtypes

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def operation_name(node: Node) -> str | None:
    """None for what only names or rearranges values."""
    match node.op:
        case op.Map(intrinsic):
            return intrinsic.name
        case op.Reduce(kind) | staged.Unrolled(kind):
            return _REDUCTIONS.get(kind, kind)
        case op.Cast():
            return f"to {node.dtype}"
        case staged.Product():
            return "matmul"
        case op.View() | op.Constant() | op.Iota() | staged.Keep():
            return None
    return type(node.op).__name__.lower()


def _line(location: Location | None) -> Location | None:
    return location and Location(location.file, location.line)


def operations_by_line(group: Group) -> dict[Location | None, list[str]]:
    found: dict[Location | None, dict[Node, str]] = {}
    for stage in group.stages:
        for node in reversed(stage.computed):
            if name := operation_name(node):
                found.setdefault(_line(node.location), {})[node] = name
    for stage in group.stages:
        found.setdefault(_line(stage.location), {})
    return {line: list(names.values()) or ["copy"] for line, names in found.items()}


def source_lines(group: Group) -> list[str]:
    return [f"{line}: {line.text}".rstrip(": ") for line in operations_by_line(group) if line]


def _promotes(node: Node) -> bool:
    return (
        isinstance(node.op, op.Cast)
        and node.dtype == dtypes.FLOAT64
        and node.operands[0].size != 1
        and dtypes.is_float(node.operands[0].dtype)
    )


@dataclass(frozen=True, repr=False)
class Explanation:
    kernels: Sequence[Sequence[Group]]
    """For each distinct kernel, the groups that launch it."""

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        launches = sum(map(len, self.kernels))
        lines = [f"{_count(len(self.kernels), 'kernel')}, {_count(launches, 'launch', 'es')}"]
        for number, groups in enumerate(self.kernels):
            again = f", launched {len(groups)} times" if len(groups) > 1 else ""
            lines += [
                "",
                f"kernel {number}{again}",
                *(f"  {line}" for line in _describe(groups[0])),
            ]
        return "\n".join(lines)


def _count(number: int, noun: str, ending: str = "s") -> str:
    return f"{number} {noun}{ending if number != 1 else ''}"


def _describe(group: Group) -> list[str]:
    lines = []
    for line, names in operations_by_line(group).items():
        lines += [f"{line}: {line.text}".rstrip(": ")] if line else []
        lines.append(f"    {', '.join(names)}")
    for stage in {s.storage: s for s in group.stages if s.storage not in group.private}.values():
        where = f" at {stage.location}" if stage.location else ""
        lines.append(
            f"stores {stage.storage.dtype}{list(stage.storage.shape)}{where}: {stage.reason}"
        )
    if group.cut:
        lines.append(f"not fused with the kernel that feeds it: {group.cut}")
    widened = {_line(node.location) for s in group.stages for node in s.computed if _promotes(node)}
    lines += sorted(
        f"note: {line} widens to float64, which halves the speed" for line in widened if line
    )
    return lines
