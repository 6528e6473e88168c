"""An export's inputs and outputs, as its header and its messages name them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from canela.plan.steps import Plan
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Operation, Shape, Size, Symbol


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
    labels: Mapping[Symbol, str]
    """The names of the symbols that the inputs set. Any other depends on data."""
    guards: tuple[Size, ...]

    @property
    def conditions(self) -> list[str]:
        """What symbolic sizes must satisfy."""
        bounds = (symbol - (symbol.low or 0) for symbol in self.labels)
        return [*dict.fromkeys(map(self.condition, (*bounds, *self.guards)))]

    def condition(self, gap: Size) -> str:
        """`gap >= 0`, as a person would write it."""
        relation = ">="
        match gap + 1:
            case Operation(kind="max", left=left, right=right) if left == -right:
                gap, relation = left, "!="
        if isinstance(gap, int):
            return f"{gap} >= 0"
        negative = (-factor * sizes.product(atoms) for atoms, factor in gap.terms if factor < 0)
        lesser: Size = sum(negative, max(-gap.constant, 0))
        greater = gap + lesser
        if isinstance(greater, int):
            greater, lesser, relation = lesser, greater, relation.replace(">", "<")
        return f"{_show(greater, self.labels)} {relation} {_show(lesser, self.labels)}"

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for port in self.ports for size in port.shape)

    def __str__(self) -> str:
        values = ", ".join(port.description for port in self.ports)
        conditions = f", where {' and '.join(self.conditions)}" if self.conditions else ""
        return f"{len(self.ports)} values ({values}){conditions}"


def _show(size: Size, labels: Mapping[Symbol, str]) -> str:
    if not sizes.symbols_of(size) <= labels.keys():
        return "?"
    words = {symbol.text: label for symbol, label in labels.items()}
    return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), str(size))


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
    ports: dict[str, Port] = {}

    def add(prefix: str, text: str, dtype: DType, shape: Shape, written: bool) -> None:
        unique = identifier(f"{prefix} {text}")
        while unique in ports:
            unique += f"_{len(ports)}"
        description = f"{text!r}: {dtype}[{', '.join(_show(size, labels) for size in shape)}]"
        ports[unique] = Port(unique, description, dtype, shape, written)

    for text, parameter in zip(inputs, plan.parameters, strict=True):
        add("in", text, parameter.dtype, parameter.shape, parameter.written)
    for text, output in zip(outputs, plan.outputs, strict=True):
        add("out", text, output.dtype, output.shape, True)
    return Signature(name, tuple(ports.values()), len(inputs), labels, plan.guards)
