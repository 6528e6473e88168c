"""Evaluates nodes that follow from the call's scalars, and ties the trace to what it learns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from canela.arrays.values.script import Formula, Script
from canela.graph import interpreter
from canela.graph import nodes as op
from canela.graph.evaluation import Evaluator, free_symbols
from canela.graph.nodes import Node


def _is_beyond_scalars(node: Node) -> bool:
    has_axes = any(each.shape for each in (node, *node.operands))
    return has_axes or bool(free_symbols(node)) or isinstance(node.op, op.Input)


def _step(node: Node) -> Callable[..., Any]:
    """Computes a 0-d node from its operands as NumPy scalars."""
    if isinstance(node.op, op.Map) and isinstance(node.op.intrinsic.reference, np.ufunc):
        return node.op.intrinsic.reference
    alone = Node(node.op, (), node.shape, node.dtype, None, None)
    return lambda *operands: interpreter.evaluate(alone, list(map(np.asarray, operands)), {})[()]


class ScalarEvaluator(Evaluator):
    def __init__(self, script: Script) -> None:
        super().__init__()
        self._script = script
        self.scalars: dict[Node, Formula] = {}

    def needs(self, node: Node, specialising: bool) -> list[Node] | None:
        return [] if specialising and node in self.scalars else super().needs(node, specialising)

    def compute(self, node: Node, operands: list[Any]) -> Any:
        if node in self.scalars:
            return np.asarray(self._script.pin(self.scalars[node]), node.dtype)
        return super().compute(node, operands)

    def value(self, root: Node, specialising: bool = False) -> Any:
        found = self.outcome(root) if specialising and not root.shape else None
        return super().value(root, specialising) if found is None else found

    def outcome(self, root: Node) -> Any:
        """The value of a 0-d node that follows from the call's scalars alone, or None.

        The trace is tied to that value, and not to the scalars: `t < 5` has two, and `t` many.
        """
        formulas: dict[Node, Any] = {}
        if not (nodes := self.schedule(root, specialising=True)):
            return None
        if any(_is_beyond_scalars(node) for node in nodes if node not in self.scalars):
            return None
        for node in nodes:
            if node in self.scalars:
                formulas[node] = self._script.apply(node.dtype.type, self.scalars[node])
                continue
            operands = [formulas[x] if x in formulas else self.values[x] for x in node.operands]
            if any(isinstance(each, Formula) for each in operands):
                scalars = (x[()] if isinstance(x, np.ndarray) else x for x in operands)
                formulas[node] = self._script.apply(_step(node), *scalars)
            else:
                self.values[node] = self.compute(node, operands)
        return np.asarray(self._script.pin(formulas[root])) if root in formulas else None
