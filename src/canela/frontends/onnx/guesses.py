"""Which assumptions a call tries next, once its program has found one of them false."""

from __future__ import annotations

from dataclasses import dataclass, replace

from canela.errors import CanelaError


class WrongGuess(CanelaError):
    """The data gave another answer than the program assumed."""

    @staticmethod
    def message(subject: str, answer: bool, question: int) -> str:
        """A program keeps only this text, so it also tells which question it was."""
        assumed = f"{subject} was assumed to be {str(answer).lower()}, which decides the program"
        return f"{assumed} (assumption {question})"

    @property
    def question(self) -> int:
        return int(self.problem.rpartition(" ")[2].rstrip(")"))


@dataclass(frozen=True, slots=True)
class Guesses:
    """What the runs so far have shown about one call."""

    corrected: tuple[int, ...] = ()
    """The questions whose answers were wrong, in the order in which that was found."""
    careful: bool = False
    """Whether sizes of 0 and 1 are told apart, each with a program of its own."""

    def after(self, error: Exception) -> Guesses | None:
        """What to try next; None if the error is the model's own."""
        if isinstance(error, WrongGuess):
            return replace(self, corrected=(*self.corrected, error.question))
        # An index that is out of range stays so, whatever is known of the sizes.
        return None if self.careful or isinstance(error, IndexError) else Guesses(careful=True)

    def affirmed(self) -> set[int]:
        """A corrected answer changes which questions follow, so those start again from no."""
        found: set[int] = set()
        for question in self.corrected:
            found = {earlier for earlier in found if earlier <= question} ^ {question}
        return found
