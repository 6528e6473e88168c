"""Questions that the data answer, but that decide a rank or whether an axis broadcasts.

A program assumes an answer and checks it while it runs. A model has no effects, so after a wrong
guess the call starts again, with a program that assumes the other answer.
"""

from __future__ import annotations

from canela.errors import Location, UnsupportedError
from canela.frontends.onnx.guesses import Guesses, WrongGuess
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types.sizes import Size


class Assumptions:
    """Those of one translation. Questions are numbered in the order in which they are asked."""

    def __init__(self, guesses: Guesses, may_retry: bool = True) -> None:
        self._may_retry = may_retry
        self._affirmed, self._careful = guesses.affirmed(), guesses.careful
        self.asked = 0
        self.met_data_sizes = False
        self.notes: list[str] = []
        self.origins: dict[Size, Location | None] = {}
        """For each guard, the node that first needed it."""
        self._sizes: dict[tuple[Size, int], bool] = {}
        self._exceptions: dict[Node, bool] = {}

    def holds(self, condition: Node, subject: str) -> bool:
        """The assumed value of a 0-d bool."""
        if builder.current().parent is not None:
            raise UnsupportedError(f"inside a run-time branch or loop, {subject} decides a rank")
        answer = self.asked in self._affirmed
        report = WrongGuess.message(subject, answer, self.asked)
        self.notes.append(f"{builder.current().location}: {report}")
        self.asked += 1
        ops.check(condition if answer else ~condition, WrongGuess, lambda: report)
        return answer

    def note_guards(self) -> None:
        graph = builder.current()
        if self.origins.keys() != graph.guards.keys():
            self.origins = {x: self.origins.get(x, graph.location) for x in graph.guards}

    def expects_not(self, condition: Node, subject: str) -> bool:
        """Whether to build a faster program that only serves while a 0-d bool is false."""
        if builder.current().parent is not None or not self._may_retry:
            return False
        if condition not in self._exceptions:
            self._exceptions[condition] = self.holds(condition, subject)
        return not self._exceptions[condition]

    def equals(self, size: Size, value: int) -> bool:
        if builder.hint(size) is not None:
            return builder.same(size, value)
        if (size, value) not in self._sizes:
            condition = ops.apply("equal", ops.size_value(size), value)
            self._sizes[size, value] = self.holds(condition, f"whether a size is {value}")
        return self._sizes[size, value]

    def settle(self, x: Node) -> Node:
        """With care, `x` with a plain 0 or 1 for each size that the data make so."""
        if all(builder.hint(size) is not None for size in x.shape):
            return x
        self.met_data_sizes = True
        if not self._careful or builder.current().parent is not None:
            return x
        shape = [
            size
            if builder.hint(size) is not None
            else next((small for small in (0, 1) if self.equals(size, small)), size)
            for size in x.shape
        ]
        return ops.reshape(x, shape)
