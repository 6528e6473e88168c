"""What `explain` returns. Nothing is worked out until it is looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from canela.errors import CanelaError
from canela.runtime.explanation import text
from canela.runtime.explanation.summary import Summary, summarise
from canela.runtime.pipeline import Program
from canela.runtime.profiling import Profile, profile


@dataclass(frozen=True, repr=False)
class Explanation:
    program: Program
    subject: str
    """The name of the function or model."""
    profile: Profile | None
    labels: Mapping[str, str]
    """The user's name for each parameter that the graph knows by another."""

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def summaries(self) -> list[Summary]:
        return summarise(self.program)

    @cached_property
    def text(self) -> str:
        return text.report(self.summaries, self.profile, self.program.plan)

    def title(self, kernel: int) -> str:
        """A kernel's operations, on one short line."""
        return self.summaries[kernel].title

    def table(self) -> str:
        """The kernels' times against the machine's limits, the slowest first."""
        if self.profile is None:
            raise CanelaError("this explanation has no times.", "Ask for it with `profile=True`.")
        return text.table(self.summaries, self.profile)


def explain(
    program: Program,
    subject: str,
    arguments: Sequence[Any] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Explanation:
    """Given its entry's `arguments`, the program is profiled on them."""
    timed = None if arguments is None else profile(program, arguments)
    return Explanation(program, subject, timed, labels or {})
