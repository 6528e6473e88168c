"""An export's inputs and outputs, as its header and its messages name them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from canela.lowering.plan import Plan
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size, Symbol


@dataclass(frozen=True, slots=True)
class Port:
    identifier: str
    """Its prefix keeps it apart from C's keywords and macros."""
    description: str
    dtype: DType
    shape: Shape
    written: bool


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    ports: tuple[Port, ...]
    """The inputs, and then the outputs."""
    input_count: int
    conditions: tuple[str, ...]
    """What symbolic sizes must satisfy."""

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for port in self.ports for size in port.shape)

    def __str__(self) -> str:
        values = ", ".join(port.description for port in self.ports)
        conditions = f", where {' and '.join(self.conditions)}" if self.conditions else ""
        return f"{len(self.ports)} values ({values}){conditions}"


def identifier(text: str) -> str:
    """The ASCII letters and digits, with one underscore for each run of anything else."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def describe(
    name: str,
    plan: Plan,
    inputs: Sequence[str],
    outputs: Sequence[str],
    labels: Mapping[Symbol, str],
) -> Signature:
    """`labels` names the symbols that the inputs set. Any other depends on data."""
    words = {symbol.text: label for symbol, label in labels.items()}
    ports: dict[str, Port] = {}

    def show(size: Size) -> str:
        if not isinstance(size, int) and not size.symbols <= labels.keys():
            return "?"
        return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), str(size))

    def add(prefix: str, text: str, dtype: DType, shape: Shape, written: bool) -> None:
        unique = identifier(f"{prefix} {text}")
        while unique in ports:
            unique += f"_{len(ports)}"
        description = f"{text!r}: {dtype}[{', '.join(map(show, shape))}]"
        ports[unique] = Port(unique, description, dtype, shape, written)

    for text, parameter in zip(inputs, plan.parameters, strict=True):
        add("in", text, parameter.dtype, parameter.shape, parameter.written)
    for text, output in zip(outputs, plan.outputs, strict=True):
        add("out", text, output.dtype, output.shape, True)
    conditions = [f"{label} >= {symbol.low}" for symbol, label in labels.items()]
    conditions += [f"{show(guard)} >= 0" for guard in plan.guards]
    return Signature(name, tuple(ports.values()), len(inputs), tuple(conditions))
