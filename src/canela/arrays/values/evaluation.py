"""The values, while tracing, of what depends on no input array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.formulas import Formula
from canela.arrays.values.numbers import TracedInt, TracedNumber, size_of
from canela.arrays.values.traced import Traced
from canela.errors import TracingError
from canela.graph import builder, interpreter
from canela.graph import nodes as op
from canela.graph.builder import Builder
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.sizes import Symbol

_NOT_KNOWN = "which is not known while compiling."


def _operands(node: Node) -> tuple[Node, ...]:
    """For an input of a branch or loop body, the outer node that it carries."""
    scope: Builder | None = builder.current() if isinstance(node.op, op.Input) else None
    while scope is not None:
        for outer, inner in scope.captures.items():
            if inner is node:
                return (outer,)
        scope = scope.parent
    return node.operands


def _symbols(node: Node) -> frozenset[Symbol]:
    match node.op:
        case op.Iota(formula):
            used, bound = sizes.symbols_of(formula), node.shape
        case op.View(index):
            used, bound = sizes.symbols_of(*index), node.shape
        case op.Update(index):
            used, bound = sizes.symbols_of(*index), node.operands[1].shape
        case _:
            used, bound = frozenset(), ()
    return (used - sizes.symbols_of(*sizes.axes(bound))) | sizes.symbols_of(*node.shape)


def _is_beyond_scalars(node: Node) -> bool:
    has_axes = any(each.shape for each in (node, *node.operands))
    return has_axes or bool(_symbols(node)) or isinstance(node.op, op.Input)


def _step(node: Node) -> Callable[..., Any]:
    """Computes a 0-d node from its operands as NumPy scalars."""
    if isinstance(node.op, op.Map) and isinstance(node.op.intrinsic.reference, np.ufunc):
        return node.op.intrinsic.reference
    alone = Node(node.op, (), node.shape, node.dtype, None, None)
    return lambda *operands: interpreter.evaluate(alone, list(map(np.asarray, operands)), {})[()]


class Evaluator:
    """Remembers each answer, so that all the questions of a trace take linear time."""

    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}
        self._symbols: dict[Symbol, Any] = {}
        self._unknown: dict[bool, set[Node]] = {False: set(), True: set()}

    def _needs(self, node: Node, specialising: bool) -> list[Node] | None:
        """The nodes to evaluate first, or None if the value is not to be had."""
        trace, needs = context.tracing(), list(_operands(node))
        if isinstance(node.op, op.Input) and not needs:
            return [] if specialising and node in trace.scalars else None
        if specialising and node in trace.scalars:
            return []
        if isinstance(node.op, op.Cond | op.Loop | op.Extern):
            return None
        for symbol in _symbols(node):
            if symbol in trace.bound:
                needs.append(trace.bound[symbol])
            elif not (specialising and symbol in trace.symbols):
                return None
        return needs

    def _compute(self, node: Node) -> Any:
        trace = context.tracing()
        if node in trace.scalars:
            return np.asarray(trace.script.pin(trace.scalars[node]), node.dtype)
        operands = [self._values[operand] for operand in _operands(node)]
        if isinstance(node.op, op.Input):
            return operands[0]
        for symbol in _symbols(node) - self._symbols.keys():
            source = trace.bound.get(symbol)
            found = builder.specialise(symbol) if source is None else int(self._values[source])
            self._symbols[symbol] = found
        with np.errstate(all="ignore"):
            return interpreter.evaluate(node, operands, self._symbols)

    def schedule(self, root: Node, specialising: bool) -> list[Node] | None:
        """The nodes that are still to be computed for `root`, or None if some cannot be."""
        unknown, ready = self._unknown[specialising], dict[Node, None]()
        path, pending = [root], dict[Node, list[Node]]()
        while path and root not in self._values:
            node = path[-1]
            if node not in pending:
                if node in unknown or (needs := self._needs(node, specialising)) is None:
                    unknown.update(path)
                    return None
                pending[node] = needs
            if not pending[node]:
                ready[path.pop()] = None
            elif (need := pending[node].pop()) not in ready and need not in self._values:
                path.append(need)
        return list(ready)

    def outcome(self, root: Node) -> Any:
        """The value of a 0-d node that follows from the call's scalars alone, or None.

        The trace is tied to that value, and not to the scalars: `t < 5` has two, and `t` many.
        """
        trace, formulas = context.tracing(), dict[Node, Any]()
        if not (nodes := self.schedule(root, specialising=True)):
            return None
        if any(_is_beyond_scalars(node) for node in nodes if node not in trace.scalars):
            return None
        for node in nodes:
            if node in trace.scalars:
                formulas[node] = trace.script.apply(node.dtype.type, trace.scalars[node])
                continue
            operands = [formulas[x] if x in formulas else self._values[x] for x in node.operands]
            if any(isinstance(each, Formula) for each in operands):
                scalars = (x[()] if isinstance(x, np.ndarray) else x for x in operands)
                formulas[node] = trace.script.apply(_step(node), *scalars)
            else:
                self._values[node] = self._compute(node)
        return np.asarray(trace.script.pin(formulas[root])) if root in formulas else None

    def value(self, root: Node, specialising: bool) -> Any:
        """The array, or None. Nothing is specialised unless the value can be had."""
        if specialising and not root.shape and (found := self.outcome(root)) is not None:
            return found
        if (nodes := self.schedule(root, specialising)) is None:
            return None
        for node in nodes:
            self._values[node] = self._compute(node)
        return self._values[root]


def _has_hint(value: Any) -> bool:
    return type(value) is TracedInt and builder.hint(size_of(value)) is not None


def _evaluate(value: Any, specialising: bool) -> Any:
    trace = context.tracing()
    if specialising and _has_hint(value):
        return builder.specialise(value.size)
    if specialising and isinstance(value, TracedNumber) and (formula := value.formula):
        return trace.script.pin(formula)
    if _has_hint(value) or (isinstance(value, TracedNumber) and value.formula):
        return None
    parts = [trace.evaluator.value(part, specialising) for part in value.parts]
    if any(part is None for part in parts):
        return None
    array = np.array(parts[0], value.dtype if isinstance(value, TracedArray) else None)
    if len(parts) == 2:
        array = array.astype(np.result_type(array, np.complex64))
        array.imag = parts[1]
    if isinstance(value, TracedNumber):
        return array.item()
    array.flags.writeable = False
    return array[()] if isinstance(value, TracedScalar) else array


def is_evaluable(value: Any) -> bool:
    """Whether `concrete` would succeed. This specialises nothing."""
    if not isinstance(value, TracedArray | TracedNumber):
        return not isinstance(value, Traced)
    if _has_hint(value) or (isinstance(value, TracedNumber) and value.formula):
        return True
    evaluator = context.tracing().evaluator
    return all(evaluator.schedule(part, specialising=True) is not None for part in value.parts)


def known(value: Any) -> Any:
    """The value if it is the same in every call, and otherwise None."""
    return _evaluate(value, specialising=False) if isinstance(value, Traced) else value


def concrete(
    value: Any,
    needer: str = "this",
    cure: str = "Keep it as an array and use NumPy's functions on it, or return it.",
) -> Any:
    """The value in this call, to which the trace is then tied. An array comes back read-only."""
    if not isinstance(value, Traced):
        return value
    if (found := _evaluate(value, specialising=True)) is None:
        problem = f"{needer} needs the value of an array, {_NOT_KNOWN}"
        raise TracingError(problem, cure, context.here())
    return found
