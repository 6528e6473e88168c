"""The bodies with which the ONNX standard defines some operators in terms of others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from canela.errors import UnsupportedError
from canela.frontends.onnx import description
from canela.frontends.onnx.description import Attribute, Body, Function, Step
from canela.frontends.onnx.operators.table import Value
from canela.frontends.onnx.tensors import TYPE_CODES, WeightFiles
from canela.graph.nodes import Node


def schema_with_body(step: Step, opsets: Mapping[str, int]) -> Any:
    """The operator's schema, if it has one that gives a body; else None."""
    try:
        schema: Any = defs.get_schema(step.operator, opsets.get(step.domain, 1), step.domain)
    except (defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def is_unchanged(step: Step, old: int, new: int) -> bool:
    """Whether the operator means the same in both of ONNX's own opsets."""
    try:
        return bool(step.domain) or defs.get_schema(step.operator, new).since_version <= old
    except defs.SchemaError:
        return False


def standard_function(
    step: Step,
    attributes: Mapping[str, Attribute],
    inputs: Sequence[Value],
    opsets: Mapping[str, int],
) -> Function:
    schema, opset = schema_with_body(step, opsets), opsets.get(step.domain, 1)
    if unknown := sorted(set(attributes) - set(schema.attributes)):
        raise UnsupportedError(f"the attribute {unknown[0]!r} is not supported")
    if schema.has_context_dependent_function:
        names = ["" if x is None else f"input{k}" for k, x in enumerate(inputs)]
        node = helper.make_node(step.operator, names, step.outputs, domain=step.domain)
        node.attribute.extend(_encoded(*item) for item in attributes.items())
        encoded = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    else:
        version = _nearest(schema.function_opset_versions, opset)
        encoded = schema.get_function_with_opset_version(version)
    if not encoded:
        raise UnsupportedError("ONNX gives it no definition for these inputs and attributes")
    storage = WeightFiles()
    defaults = {
        name: description.attribute(declared.default_value, storage)
        for name, declared in schema.attributes.items()
        if declared.default_value.type
    }
    function = description.function(onnx.FunctionProto.FromString(encoded), storage, opsets)
    return replace(function, defaults=defaults)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _encoded(name: str, attribute: Attribute) -> AttributeProto:
    if attribute.kind == AttributeProto.GRAPH:
        return helper.make_attribute(name, _graph_of(attribute.value))
    is_tensor = attribute.kind == AttributeProto.TENSOR
    value = numpy_helper.from_array(attribute.value) if is_tensor else attribute.value
    kind: Any = attribute.kind
    return helper.make_attribute(name, value, attr_type=kind)


def _graph_of(body: Body) -> onnx.GraphProto:
    nodes = []
    for step in body.steps:
        nodes.append(helper.make_node(step.operator, step.inputs, step.outputs, domain=step.domain))
        nodes[-1].attribute.extend(_encoded(*item) for item in step.attributes.items())
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names] for names in (body.inputs, body.outputs)
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in body.initialisers.items()]
    return helper.make_graph(nodes, "body", inputs, outputs, tensors)


def _type_of(x: Value) -> onnx.TypeProto:
    if not isinstance(x, Node):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return helper.make_tensor_type_proto(TYPE_CODES[x.dtype], shape)
