"""A graph as text, one node to a line."""

import dataclasses

from canela.catalogue import Intrinsic
from canela.graph import nodes as op
from canela.graph.nodes import Graph


def show(graph: Graph, indent: str = "") -> str:
    names = {node: f"%{position}" for position, node in enumerate(graph.nodes)}
    lines = [f"{indent}guard {guard} >= 0" for guard in graph.guards]
    for node in graph.nodes:
        values = [getattr(node.op, field.name) for field in dataclasses.fields(node.op)]
        details = [text for value in values if (text := _detail(value))]
        call = type(node.op).__name__.lower() + (f"[{', '.join(details)}]" if details else "")
        operands = ", ".join(names[operand] for operand in node.operands)
        where = f"  # {str(node.location)!r}" if node.location else ""
        lines.append(
            f"{indent}{names[node]}: {node.dtype}{list(node.shape)} = {call}({operands}){where}"
        )
        lines += [show(body, indent + "    ") for body in op.bodies(node)]
    return "\n".join([*lines, f"{indent}return {', '.join(names[x] for x in graph.outputs)}"])


def _detail(value: object) -> str:
    if isinstance(value, Intrinsic):
        return value.name
    if value is None or value is False or callable(value) or isinstance(value, Graph):
        return ""
    return "" if getattr(value, "ndim", 0) else repr(value)
