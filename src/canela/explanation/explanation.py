"""What `explain` returns. Nothing is worked out until it is looked at."""

import html
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from canela.errors import CanelaError, Location
from canela.explanation import page, text
from canela.explanation.profiling import Profile, profile
from canela.explanation.summary import Summary, summarise
from canela.pipeline import Program

_TALLEST_FRAME = 800
"""In pixels."""


@dataclass(frozen=True, repr=False)
class Explanation:
    program: Program
    subject: str
    """The name of the function or model."""
    profile: Profile | None
    labels: Mapping[str, str]
    """The user's name for each parameter that the graph knows by another."""
    unrolled: Mapping[Location, str]
    """Why each loop that is not in the program was unrolled."""
    notes: Sequence[str] = ()
    """The front end's own lines, which end the text."""

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def summaries(self) -> list[Summary]:
        return summarise(self.program)

    @cached_property
    def text(self) -> str:
        report = text.report(self.program, self.summaries, self.profile, self.unrolled)
        return "\n".join([report, "", *self.notes]) if self.notes else report

    def html(self) -> str:
        """One self-contained page."""
        return page.render(self.program, self.subject, self.summaries, self.profile, self.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page. The file is replaced only once all of it is written."""
        partial = Path(path).with_name(f".canela-{secrets.token_hex(8)}")
        try:
            partial.write_text(self.html(), "utf-8", "replace")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _repr_html_(self) -> str:
        """In a frame, which keeps the page's style and script apart from the notebook's."""
        rows = sum(len(stage.computed) + 1 for _, x in self.program.launches for stage in x.stages)
        height = min(420 + 16 * rows + 300 * bool(self.profile), _TALLEST_FRAME)
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html())}" '
            f'style="width:100%;height:{height}px;border:0"></iframe>'
        )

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
    unrolled: Mapping[Location, str] | None = None,
) -> Explanation:
    """Given its entry's `arguments`, the program is profiled on them."""
    timed = None if arguments is None else profile(program, arguments)
    return Explanation(program, subject, timed, labels or {}, unrolled or {})
