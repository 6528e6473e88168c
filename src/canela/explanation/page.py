"""An explanation as one HTML page, which needs nothing from anywhere else."""

import base64
import hashlib
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import PurePath
from xml.etree.ElementTree import Element, tostring

from canela.explanation import charts, drawing, text
from canela.explanation.markup import badge, colour, tag
from canela.explanation.profiling import Profile
from canela.explanation.summary import Summary, listing, standings
from canela.fusion.explanation import operations_by_line
from canela.pipeline import Program

_CONTEXT_LINES = 2
_MOST_BADGES = 6
_LEGEND = "\N{WHITE CIRCLE} stays in the kernel \N{EM SPACE} \N{BLACK SQUARE} goes through memory"


def render(
    program: Program,
    subject: str,
    summaries: Sequence[Summary],
    profile: Profile | None,
    labels: Mapping[str, str],
) -> str:
    style, script = (
        files(__package__).joinpath(f"page.{x}").read_text("utf-8") for x in ("css", "js")
    )
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{subject}, explained by Canela"),
        tag("style", style),
    )
    took = f", {text.duration(profile.seconds)} a call" if profile else ""
    code, shared = _split_source(program)
    graph = drawing.graph(program, profile, labels)
    body = tag(
        "body",
        tag("header", tag("h1", subject), tag("p", text.headline(program) + took)),
        _promotions(summaries),
        None if profile is None else _profile(summaries, profile),
        tag(
            "main",
            _section("Graph", _LEGEND, graph),
            tag("aside", *_sources(program, summaries), *map(_kernel, summaries, code)),
        ),
        _code("Code that the kernels share", shared),
        tag("script", script),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", "html")


def _section(heading: str, remark: str, *content: Element | None) -> Element:
    return tag("section", tag("h2", heading, tag("small", remark)), *content)


def _promotions(summaries: Sequence[Summary]) -> Element | None:
    lines = [tag("li", f"{x} ", tag("code", x.text)) for x in text.promotions(summaries)]
    advice = tag("p", tag("b", "Promoted to float64. "), text.PROMOTION_ADVICE)
    return tag("section.warning", advice, tag("ul", *lines)) if lines else None


def _profile(summaries: Sequence[Summary], profile: Profile) -> Element:
    ranked = standings(summaries, profile)
    shown = tag("div.profile", charts.times(ranked), charts.roofline(ranked, profile.roofline))
    return _section("Time", text.limits(profile), shown)


def _sources(program: Program, summaries: Sequence[Summary]) -> Iterator[Element]:
    """Each file's lines that became kernels, with a little context. A model has none."""
    users: dict[str, dict[int, dict[int, None]]] = {}
    for number, group in program.launches:
        for line in operations_by_line(group):
            if line and line.text:
                users.setdefault(line.file, {}).setdefault(line.line, {})[number] = None
    promoted = {(line.file, line.line) for line in text.promotions(summaries)}
    for file, kernels in users.items():
        near = {k + step for k in kernels for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        shown = sorted(k for k in near if linecache.getline(file, k).strip())
        rows = (
            tag(
                "div.line" + ".used" * (k in kernels) + ".promotes" * ((file, k) in promoted),
                tag("span.number", str(k)),
                tag("code", linecache.getline(file, k).rstrip()),
                *map(badge, list(kernels.get(k, ()))[:_MOST_BADGES]),
                data_line=f"{file}:{k}",
            )
            for k in shown
        )
        yield _section("Source", PurePath(file).name, tag("div.source", *rows))


def _kernel(summary: Summary, code: str) -> Element:
    computes = [(listing(names), str(line or "")) for line, names in summary.lines.items()]
    stores = [(array.type, array.reason) for array in summary.stored]
    facts = {
        "Computes": [tag("dd", tag("code", a), tag("span", b)) for a, b in computes],
        "Stores": [tag("dd", tag("code", a), tag("span", b)) for a, b in stores],
        "Reads from kernels": [tag("dd", *map(badge, summary.feeders))] * bool(summary.feeders),
        "Not fused, because": [tag("dd", cut) for cut in summary.cuts],
        "Notes": [tag("dd", note) for note in summary.notes],
    }
    listed = (x for term, items in facts.items() if items for x in (tag("dt", term), *items))
    return tag(
        "section.kernel",
        tag(
            "h2", f"Kernel {summary.number}", tag("small", text.counted(summary.launches, "launch"))
        ),
        tag("dl", *listed),
        _code("Generated code", code),
        id=f"kernel{summary.number}",
        style=colour(summary.number),
    )


def _code(heading: str, source: str) -> Element | None:
    length = tag("small", text.counted(len(source.splitlines()), "line"))
    return tag("details", tag("summary", heading, length), tag("pre", source)) if source else None


def _split_source(program: Program) -> tuple[list[str], str]:
    """Each kernel's function with the comments above it, and then all the rest.

    In every target's language a function ends at a closing brace on a line of its own.
    """
    functions: dict[str, str] = {}
    rest = []
    for piece in re.split(r"(?<=\n})\n", program.source):
        header = re.search(r"^(?![;/\s]).*?\b(kernel\d+)\(", piece, re.MULTILINE)
        if header is None:
            rest.append(piece)
            continue
        start = max(piece.rfind("\n\n", 0, header.start()), 0)
        rest.append(piece[:start])
        functions[header[1]] = piece[start:].strip()
    return [functions.get(x.name, "") for x in program.kernels], "\n".join(
        filter(None, rest)
    ).strip()
