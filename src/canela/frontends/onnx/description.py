"""A model as plain values, checked and in running order, so that the protobuf can be dropped."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto

from canela.errors import UnsupportedError
from canela.frontends.onnx.errors import ModelError
from canela.frontends.onnx.interface import Axes, Declared, Output
from canela.frontends.onnx.tensors import ELEMENT_TYPES, WeightFiles, element_type
from canela.types.dtypes import Array


@dataclass(frozen=True, slots=True)
class Attribute:
    kind: int
    """An `AttributeProto.AttributeType`."""
    value: Any
    reference: str = ""
    """In a function's body, the caller's attribute that gives the value."""


@dataclass(frozen=True, slots=True)
class Step:
    """One ONNX node. An input or output that is left out has the empty name."""

    domain: str
    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    overload: str = ""

    @property
    def qualified(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def bodies(self) -> list[Body]:
        return [a.value for a in self.attributes.values() if isinstance(a.value, Body)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        return [*filter(None, self.inputs), *(name for body in self.bodies for name in body.free)]


@dataclass(frozen=True, slots=True)
class Body:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initialisers: Mapping[str, Array]
    steps: tuple[Step, ...]
    free: tuple[str, ...]
    """The names that it reads and does not define."""


@dataclass(frozen=True, slots=True)
class Function:
    body: Body
    opsets: Mapping[str, int]
    defaults: Mapping[str, Attribute]


@dataclass(frozen=True, slots=True)
class Description:
    body: Body
    inputs: tuple[Declared, ...]
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], Function]
    """By domain, name and overload."""


def describe(
    model: onnx.ModelProto, storage: WeightFiles, initialisers: Mapping[str, Array]
) -> Description:
    body = _graph(model.graph, storage, initialisers)
    if body.free:
        raise ModelError(f"the graph uses {body.free[0]!r}, which nothing defines")
    if not body.outputs:
        raise ModelError("the graph has no outputs")
    for output in model.graph.output:
        if output.type.WhichOneof("value") not in ("tensor_type", None):
            raise UnsupportedError(f"output {output.name!r} is not a tensor")
    opsets = _opsets(model.opset_import)
    functions = {
        (_domain(f.domain), f.name, f.overload): function(f, storage, opsets)
        for f in model.functions
    }
    return Description(body, tuple(map(_declared, model.graph.input)), opsets, functions)


def function(
    proto: onnx.FunctionProto, storage: WeightFiles, opsets: Mapping[str, int]
) -> Function:
    body = _body(tuple(proto.input), tuple(proto.output), {}, proto.node, storage)
    # An optional output that the caller does not ask for may be left undefined.
    if undefined := [name for step in body.steps for name in step.reads if name in body.free]:
        raise ModelError(f"function {proto.name!r} uses {undefined[0]!r}, which nothing defines")
    defaults = {a.name: attribute(a, storage) for a in proto.attribute_proto}
    return Function(body, {**opsets, **_opsets(proto.opset_import)}, defaults)


def attribute(proto: AttributeProto, storage: WeightFiles) -> Attribute:
    if proto.ref_attr_name:
        return Attribute(proto.type, None, proto.ref_attr_name)
    value: Any
    match proto.type:
        case AttributeProto.INT:
            value = proto.i
        case AttributeProto.TENSOR:
            value = storage.array(proto.t)
        case AttributeProto.SPARSE_TENSOR:
            value = storage.dense(proto.sparse_tensor)
        case AttributeProto.GRAPH:
            value = _graph(proto.g, storage, {})
        case AttributeProto.STRING:
            value = proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            value = [text.decode(errors="replace") for text in proto.strings]
        case _:
            value = onnx.helper.get_attribute_value(proto)
    return Attribute(proto.type, value)


def all_steps(body: Body) -> Iterator[Step]:
    """Those of its subgraphs too."""
    for step in body.steps:
        yield step
        for inner in step.bodies:
            yield from all_steps(inner)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {value.name!r} is not a tensor")
    try:
        dtype = element_type(value.type.tensor_type.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {value.name!r}: {error}") from None
    return Declared(_text(value.name), dtype, _axes(value.type.tensor_type))


def declared_output(value: onnx.ValueInfoProto) -> Output:
    tensor = value.type.tensor_type
    return Output(_text(value.name), ELEMENT_TYPES.get(tensor.elem_type), _axes(tensor))


def _axes(tensor: onnx.TypeProto.Tensor) -> Axes:
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else
        _text(axis.dim_param) or None
        for axis in tensor.shape.dim
    )  # fmt: skip
    return shape if tensor.HasField("shape") else None


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    if isinstance(name, bytes):
        raise ModelError(f"the name {name!r} is not UTF-8")
    return name


def _graph(graph: onnx.GraphProto, storage: WeightFiles, given: Mapping[str, Array]) -> Body:
    initialisers = {tensor.name: storage.array(tensor) for tensor in graph.initializer}
    initialisers |= {s.values.name: storage.dense(s) for s in graph.sparse_initializer}
    inputs, outputs = (tuple(v.name for v in values) for values in (graph.input, graph.output))
    return _body(inputs, outputs, {**initialisers, **given}, graph.node, storage)


def _body(
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    initialisers: Mapping[str, Array],
    nodes: Iterable[onnx.NodeProto],
    storage: WeightFiles,
) -> Body:
    steps = [
        Step(
            _domain(node.domain),
            node.op_type,
            node.name,
            tuple(node.input),
            tuple(node.output),
            {a.name: attribute(a, storage) for a in node.attribute},
            node.overload,
        )
        for node in nodes
    ]
    defined = {*inputs, *initialisers}
    producers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if name in producers or name in defined:
                raise ModelError(f"the graph defines {name!r} twice")
            producers[name] = position
    reads = [step.reads for step in steps]
    used = dict.fromkeys([*(name for names in reads for name in names), *outputs])
    free = tuple(name for name in used if name not in defined and name not in producers)
    needs = [[producers[name] for name in names if name in producers] for names in reads]
    return Body(inputs, outputs, initialisers, _ordered(steps, needs), free)


def _ordered(steps: Sequence[Step], needs: Sequence[Sequence[int]]) -> tuple[Step, ...]:
    if all(earlier < position for position, some in enumerate(needs) for earlier in some):
        return tuple(steps)
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(needs))).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(max(steps[k].outputs)) for k in error.args[1][:8])
        raise ModelError(f"the graph has a cycle: {cycle}") from None
    return tuple(steps[position] for position in order)
