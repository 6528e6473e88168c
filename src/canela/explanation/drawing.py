"""Draws the graph from top to bottom: a row for each operation, and a box around each launch.

A value runs down a lane of its own until its last reader, so a graph of any length stays narrow.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from xml.etree.ElementTree import Element

from canela.explanation.flow import Flow, Launch, Operation
from canela.explanation.markup import colour, tag
from canela.explanation.profiling import Profile
from canela.explanation.text import counted, duration
from canela.pipeline import Program

_ROW = 24
_MARGIN, _LANE, _WIDEST = 20, 16, 180
"""In pixels."""
_MOST_ROWS = 4000


def graph(program: Program, profile: Profile | None, labels: Mapping[str, str]) -> Element:
    flow, sheet = Flow(labels), _Sheet()
    seconds = iter([timing.seconds for timing in profile.launches] if profile else [])
    for position, item in enumerate(program.outline):
        if sheet.height > _MOST_ROWS:
            sheet.remark(f"and {counted(len(program.outline) - position, 'more step')}, not drawn")
            break
        if isinstance(item, tuple):
            sheet.launch(flow.launch(*item), next(seconds, None))
        else:
            sheet.blocks += sheet.place(flow.control(item))
    lanes = _lanes(list(sheet.rows))
    spacing = min(_LANE, _WIDEST / (max(lanes.values(), default=0) or 1))
    points = {x: (_MARGIN + lanes[x] * spacing, (k + 0.5) * _ROW) for x, k in sheet.rows.items()}
    width = max((x for x, _ in points.values()), default=0) + _MARGIN
    lines = tag("svg", *_marks(points, sheet.hues), width=width, height=sheet.height * _ROW)
    return tag("div.graph", *sheet.blocks, lines, style=f"--row:{_ROW}px;--gutter:{width:.0f}px")


class _Sheet:
    """The rows' text. All have one height, from which the lines over them are placed."""

    def __init__(self) -> None:
        self.blocks: list[Element] = []
        self.rows: dict[Operation, int] = {}
        self.hues: dict[Operation, str] = {}
        self.height = 0

    def place(self, operations: Sequence[Operation]) -> list[Element]:
        self.rows |= zip(operations, count(self.height))
        self.height += len(operations)
        return list(map(_row, operations))

    def remark(self, text: str) -> None:
        self.blocks.append(tag("div.row.cut", tag("span", text), title=text or None))
        self.height += 1

    def launch(self, launch: Launch, seconds: float | None) -> None:
        kernel = launch.kernel
        if self.height and (launch.cut or not launch.arguments):
            self.remark(launch.cut and f"cut: {launch.cut}")
        self.blocks += self.place(launch.arguments)
        took = None if seconds is None else tag("span.where", duration(seconds))
        heading = tag("div.row.heading", tag("b", f"kernel {kernel}"), took)
        self.height += 1
        self.hues |= dict.fromkeys(launch.operations, colour(kernel))
        link = {"href": f"#kernel{kernel}", "data_kernel": kernel, "style": colour(kernel)}
        self.blocks.append(tag("a.launch", heading, *self.place(launch.operations), **link))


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
