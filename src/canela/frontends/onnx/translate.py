"""Runs a model's steps over nodes, which builds its graph in the current builder."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from onnx import defs

from canela.errors import CanelaError, LimitError, Location, UnsupportedError
from canela.frontends.onnx import known, schemas
from canela.frontends.onnx.assumptions import Assumptions
from canela.frontends.onnx.description import (
    Attribute,
    Body,
    Description,
    Function,
    Step,
    all_steps,
)
from canela.frontends.onnx.errors import ModelError
from canela.frontends.onnx.operators import OPERATORS
from canela.frontends.onnx.operators.draws import Entropy
from canela.frontends.onnx.operators.sources import stored
from canela.frontends.onnx.operators.table import Value
from canela.graph import builder, ops
from canela.graph.nodes import Node

OLDEST_OPSET = 7
_DEEPEST_CALL = 40
_LARGEST_BYTES = 1 << 40
# What an operator raises when its operands have the wrong number, rank, type or value.
_MISFITS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


@dataclass(frozen=True, slots=True)
class _Scope:
    model: Description
    entropy: Entropy
    assumptions: Assumptions
    opsets: Mapping[str, int]
    values: ChainMap[str, Value]
    attributes: Mapping[str, Attribute]
    """Those of the function being expanded."""
    depth: int = 0


def require_supported(model: Description) -> None:
    """Refuses the model with every unsupported operator in one list."""
    opset, newest = model.opsets.get("", OLDEST_OPSET), defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise UnsupportedError(f"opset {opset} is unknown; the newest is {newest}")
    missing, seen = set(), set()
    pending = [(model.body, model.opsets)]
    while pending:
        body, opsets = pending.pop()
        for step in all_steps(body):
            key = (step.domain, step.operator, step.overload)
            if key in seen:
                continue
            seen.add(key)
            if function := model.functions.get(key):
                pending.append((function.body, function.opsets))
            elif step.qualified not in OPERATORS and not schemas.schema_with_body(step, opsets):
                missing.add(_printable(step.qualified))
            elif opset < OLDEST_OPSET and not schemas.is_unchanged(step, opset, OLDEST_OPSET):
                missing.add(f"{_printable(step.qualified)} before opset {OLDEST_OPSET}")
    if missing:
        raise UnsupportedError(f"unsupported operators: {', '.join(sorted(missing))}")


def translate(
    model: Description, inputs: Mapping[str, Node], entropy: Node | None, assumptions: Assumptions
) -> list[Node]:
    scope = _Scope(model, Entropy(entropy, count()), assumptions, model.opsets, ChainMap(), {})
    outputs = _run(model.body, inputs, scope)
    for name, value in zip(model.body.outputs, outputs, strict=True):
        if not isinstance(value, Node):
            raise UnsupportedError(f"output {name!r} is not a tensor")
    return [value for value in outputs if isinstance(value, Node)]


def _printable(name: object) -> str:
    """A model's names go into comments of generated code, so only harmless characters are kept."""
    return re.sub(r"[^A-Za-z0-9_./:-]", "_", str(name)[:120])


def _run(body: Body, given: Mapping[str, Value], outer: _Scope) -> list[Value]:
    values: dict[str, Value] = {n: stored(array) for n, array in body.initialisers.items()}
    values |= given
    scope = replace(outer, values=outer.values.new_child(values))
    graph = builder.current()
    enclosing = graph.location
    for step in body.steps:
        label = _printable(step.name or max(step.outputs, default=""))
        location = Location(f"{_printable(step.operator)} node {label}")
        graph.location = location = enclosing if outer.depth and enclosing else location
        try:
            results = _results(step, scope)
            if len(results) < _count(step.outputs):
                raise UnsupportedError(f"only {len(results)} of its outputs are supported")
            for name, result in zip(step.outputs, results, strict=False):
                if name and isinstance(result, Node):
                    values[name] = _checked(scope.assumptions.settle(result))
                elif name:
                    values[name] = result
            scope.assumptions.note_guards()
        except CanelaError as error:
            error.location, error.cure = error.location or location, ""
            raise
        except _MISFITS as error:
            raise ModelError(" ".join(str(error).split()), location=location) from error
    graph.location = enclosing
    return [scope.values.get(name) for name in body.outputs]


def _count(names: Sequence[str]) -> int:
    return max((position + 1 for position, name in enumerate(names) if name), default=0)


def _checked(x: Node) -> Node:
    if (builder.hint(x.size) or 0) * x.dtype.itemsize > _LARGEST_BYTES:
        raise LimitError(f"a result of shape {ops.show_shape(x.shape)} is too large to allocate")
    return known.settle(x)


def _results(step: Step, scope: _Scope) -> Sequence[Value]:
    inputs = [scope.values[name] if name else None for name in step.inputs[: _count(step.inputs)]]
    attributes = {
        name: scope.attributes[attribute.reference] if attribute.reference else attribute
        for name, attribute in step.attributes.items()
        if not attribute.reference or attribute.reference in scope.attributes
    }
    if function := scope.model.functions.get((step.domain, step.operator, step.overload)):
        return _call(function, inputs, attributes, scope)
    if operator := OPERATORS.get(step.qualified):
        if unknown := sorted(map(str, attributes.keys() - operator.keywords)):
            raise UnsupportedError(f"the attribute {unknown[0]!r} is not supported")
        keywords: dict[str, Any] = {
            name: partial(_subgraph, a.value, scope) if isinstance(a.value, Body) else a.value
            for name, a in attributes.items()
        }
        opset = keywords.get("opset", scope.opsets.get(step.domain, 1))  # QLinearSoftmax has one.
        context = {"opset": opset, "outputs": len(step.outputs), "entropy": scope.entropy}
        context |= {"assumptions": scope.assumptions}
        keywords |= {name: context[name] for name in operator.keywords & context.keys()}
        results = operator.build(*inputs, **keywords)
        return results if isinstance(results, tuple) else (results,)
    if not schemas.schema_with_body(step, scope.opsets):
        raise UnsupportedError(f"it needs the unsupported operator {_printable(step.qualified)}")
    function = schemas.standard_function(step, attributes, inputs, scope.opsets)
    return _call(function, inputs, attributes, scope)


def _subgraph(body: Body, scope: _Scope, *inputs: Value) -> list[Value]:
    if len(inputs) != len(body.inputs):
        raise ModelError(f"its subgraph takes {len(body.inputs)} inputs, not {len(inputs)}")
    return _run(body, dict(zip(body.inputs, inputs, strict=True)), scope)


def _call(
    function: Function, inputs: Sequence[Value], attributes: Mapping[str, Attribute], scope: _Scope
) -> list[Value]:
    if scope.depth == _DEEPEST_CALL:
        raise LimitError(f"functions call each other more than {_DEEPEST_CALL} deep")
    names = function.body.inputs
    given = dict.fromkeys(names) | dict(zip(names, inputs, strict=False))
    bound = {**function.defaults, **attributes}
    inner = replace(
        scope, opsets=function.opsets, values=ChainMap(), attributes=bound, depth=scope.depth + 1
    )
    return _run(function.body, given, inner)
