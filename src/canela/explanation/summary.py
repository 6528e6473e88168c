"""What there is to say about each distinct kernel, before it is put into text or a page."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from canela.errors import Location
from canela.explanation.profiling import Profile, Timing
from canela.fusion import explanation as facts
from canela.fusion.controls import Control
from canela.fusion.costs import arithmetic
from canela.fusion.grouping import Group
from canela.fusion.stages import Storage
from canela.graph.nodes import Extern
from canela.pipeline import Program
from canela.types.dtypes import FLOAT64
from canela.types.sizes import estimate

_TITLE_NAMES = 6


@dataclass(frozen=True)
class Summary:
    number: int
    title: str
    launches: int
    lines: dict[Location | None, list[str]]
    """The operations of the first launch."""
    stored: list[facts.Stored]
    feeders: list[int]
    """The kernels whose results it reads."""
    cuts: list[str]
    """Why its launches joined none of those."""
    promotions: list[Location]
    notes: list[str]
    """The target's own, such as the library that it calls."""
    double: float
    """The fraction of its arithmetic that is in float64, which runs at half the peak."""


@dataclass(frozen=True)
class Standing:
    """A kernel's timing, as fractions of the call's kernel time and of the machine's limits."""

    summary: Summary
    timing: Timing
    of_time: float
    of_bandwidth: float
    of_peak: float


def summarise(program: Program) -> list[Summary]:
    writers: dict[Storage, set[int]] = {}
    callers: list[list[Group]] = [[] for _ in program.kernels]
    feeders: list[set[int]] = [set() for _ in program.kernels]
    for number, group in program.launches:
        callers[number].append(group)
        own = {stage.storage for stage in group.stages}
        for storage in {storage for stage in group.stages for storage, _ in stage.reads}:
            feeders[number] |= writers.get(storage, set())
        for storage in own:
            writers.setdefault(storage, set()).add(number)
    return [
        _summary(number, callers[number], sorted(feeders[number]), kernel.notes)
        for number, kernel in enumerate(program.kernels)
    ]


def _summary(
    number: int, groups: Sequence[Group], feeders: list[int], notes: Sequence[str]
) -> Summary:
    named = [facts.operations(group) for group in groups]
    promoted = (x.location for nodes in named for x in nodes if facts.promotes(x))
    sources = {line for group in groups for line in facts.source_lines(group)} if notes else set()
    return Summary(
        number,
        listing(named[0].values(), _TITLE_NAMES) or "copy",
        len(groups),
        facts.operations_by_line(groups[0]),
        facts.stored(groups[0]),
        feeders,
        list(dict.fromkeys(group.cut for group in groups if group.cut)),
        list(dict.fromkeys(filter(None, promoted))),
        [note for note in notes if note not in sources],
        estimate(arithmetic(groups[0], FLOAT64)) / max(1, estimate(arithmetic(groups[0]))),
    )


def external_calls(program: Program) -> dict[str, list[Location | None]]:
    """The library routines and C functions that run between kernels, with the line of each call."""
    calls: dict[str, list[Location | None]] = {}
    for item in program.outline:
        if isinstance(item, Control) and isinstance(item.node.op, Extern):
            whole, line = item.node.op.part_of, item.node.location
            lines = calls.setdefault(whole or item.node.op.name, [])
            lines += [] if whole and line in lines else [line]
    return calls


def listing(names: Iterable[str], most: int = 12) -> str:
    """Each name once, with its count."""
    parts = [f"{name} x{n}" if n > 1 else name for name, n in Counter(names).items()]
    return ", ".join(parts if len(parts) <= most else [*parts[: most - 1], "..."])


def standings(summaries: Sequence[Summary], profile: Profile) -> list[Standing]:
    """The slowest first."""
    total, limits = sum(x.seconds for x in profile.kernels), profile.roofline
    ranked = [
        Standing(
            summary,
            timing,
            timing.seconds / total if total else 0.0,
            timing.bandwidth / limits.bandwidth,
            timing.rate / limits.peak * (1 + summary.double),
        )
        for summary, timing in zip(summaries, profile.kernels, strict=True)
    ]
    return sorted(ranked, key=lambda standing: -standing.of_time)
