"""Questions that the data answer, but that decide a rank or whether an axis broadcasts.

A program assumes an answer and checks it while it runs. A model has no effects, so after a wrong
guess the call starts again, with a program that assumes the other answer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from canela.errors import CanelaError, UnsupportedError
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types.sizes import Size


class _Report(str):
    """A check's message, which also tells which question it was."""

    question: int


class WrongGuess(CanelaError):
    """The data gave another answer than the program assumed."""


@dataclass(frozen=True, slots=True)
class Guesses:
    """What the runs so far have shown about one call."""

    corrected: tuple[int, ...] = ()
    """The questions whose answers were wrong, in the order in which that was found."""
    careful: bool = False
    """Whether sizes of 0 and 1 are told apart, as they are for an input's axes."""

    def after(self, error: Exception) -> Guesses | None:
        """What to try next; None if the error is the model's own."""
        if isinstance(error, WrongGuess):
            return replace(self, corrected=(*self.corrected, error.args[0].question))
        return None if self.careful else Guesses(careful=True)

    def affirmed(self) -> set[int]:
        """A corrected answer changes which questions follow, so those start again from no."""
        found: set[int] = set()
        for question in self.corrected:
            found = {earlier for earlier in found if earlier <= question} ^ {question}
        return found


class Assumptions:
    """Those of one translation. Questions are numbered in the order in which they are asked."""

    def __init__(self, guesses: Guesses) -> None:
        self._affirmed, self._careful = guesses.affirmed(), guesses.careful
        self.asked = 0
        self.met_data_sizes = False
        self._sizes: dict[tuple[Size, int], bool] = {}

    def holds(self, condition: Node, subject: str) -> bool:
        """The assumed value of a 0-d bool."""
        if builder.current().parent is not None:
            raise UnsupportedError(f"inside a run-time branch or loop, {subject} decides a rank")
        answer = self.asked in self._affirmed
        report = _Report(f"{subject} was assumed to be {str(answer).lower()}, as it decides a rank")
        report.question = self.asked
        self.asked += 1
        ops.check(condition if answer else ~condition, WrongGuess, lambda: report)
        return answer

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
