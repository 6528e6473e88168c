"""Draws the graph from top to bottom: a row for each operation, and a box around each launch.

A value runs down a lane of its own until its last reader, so a graph of any length stays narrow.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from xml.etree.ElementTree import Element

from canela.runtime.explanation.flow import Flow, Launch, Operation
from canela.runtime.explanation.markup import colour, tag
from canela.runtime.explanation.text import counted, duration
from canela.runtime.pipeline import Program
from canela.runtime.profiling import Profile

_ROW = 24
_MARGIN, _LANE, _WIDEST = 20, 16, 180
"""In pixels."""
_MOST_ROWS = 4000


def graph(program: Program, profile: Profile | None, labels: Mapping[str, str]) -> Element:
    flow, blocks = Flow(labels), []
    rows: dict[Operation, int] = {}
    hues: dict[Operation, str] = {}
    height = 0
    for position, (kernel, group) in enumerate(program.launches):
        if height > _MOST_ROWS:
            rest = counted(len(program.launches) - position, "more launch")
            blocks.append(tag("div.row.cut", f"and {rest}, not drawn"))
            break
        launch = flow.launch(kernel, group)
        if launch.cut:
            blocks.append(tag("div.row.cut", tag("span", f"cut: {launch.cut}"), title=launch.cut))
        blocks += map(_row, launch.arguments)
        height += bool(launch.cut)
        rows |= zip(launch.arguments, count(height))
        height += len(launch.arguments) + 1
        rows |= zip(launch.operations, count(height))
        height += len(launch.operations)
        hues |= dict.fromkeys(launch.operations, colour(kernel))
        blocks.append(_box(launch, profile and profile.launches[position].seconds))
        if position + 1 < len(program.launches) and not program.launches[position + 1][1].cut:
            blocks.append(tag("div.row"))
            height += 1
    lanes = _lanes(list(rows))
    spacing = min(_LANE, _WIDEST / (max(lanes.values(), default=0) or 1))
    points = {x: (_MARGIN + lanes[x] * spacing, (rows[x] + 0.5) * _ROW) for x in rows}
    width = max((x for x, _ in points.values()), default=0) + _MARGIN
    lines = tag("svg", *_marks(points, hues), width=width, height=height * _ROW, aria_hidden="true")
    return tag("div.graph", *blocks, lines, style=f"--row:{_ROW}px;--gutter:{width:.0f}px")


def _box(launch: Launch, seconds: float | None) -> Element:
    heading = tag(
        "div.row.heading",
        tag("b", f"kernel {launch.kernel}"),
        None if seconds is None else tag("span.where", duration(seconds)),
    )
    return tag(
        "a.launch", heading, *map(_row, launch.operations),
        href=f"#kernel{launch.kernel}", data_kernel=launch.kernel, style=colour(launch.kernel),
    )  # fmt: skip


def _row(x: Operation) -> Element:
    where = str(x.line or "")
    return tag(
        "div.row" + ".promotes" * x.promotes,
        tag("span.name", x.name),
        tag("span.type", x.type),
        tag("span.where", tag("bdi", where)),
        title="\n".join(filter(None, [where, x.stored and f"stored: {x.stored}"])) or None,
        data_line=x.line and f"{x.line.file}:{x.line.line}",
    )


def _lanes(operations: Sequence[Operation]) -> dict[Operation, int]:
    last = {source: x for x in operations for source in x.inputs}
    lanes: dict[Operation, int] = {}
    busy: set[int] = set()
    for x in operations:
        freed = {lanes[source] for source in x.inputs if last[source] is x}
        busy -= freed
        lanes[x] = min(freed) if freed else next(k for k in count() if k not in busy)
        if x in last:
            busy.add(lanes[x])
    return lanes


def _marks(
    points: Mapping[Operation, tuple[float, float]], hues: Mapping[Operation, str]
) -> Iterator[Element]:
    for operation, (x, y) in points.items():
        for source in operation.inputs:
            left, top = points[source]
            bend = y - _ROW
            path = f"M{left:g} {top:g}V{bend:g}C{left:g} {y - 8:g} {x:g} {bend + 8:g} {x:g} {y:g}"
            yield tag("path.own" if source in hues else "path", d=path, style=hues.get(source))
    for operation, (x, y) in points.items():
        own = ".own" * (operation in hues)
        if operation.stored or not own:
            yield tag(
                f"rect{own}", x=x - 5, y=y - 5, width=10, height=10, rx=2, style=hues.get(operation)
            )
        else:
            yield tag(f"circle{own}", cx=x, cy=y, r=4, style=hues[operation])
