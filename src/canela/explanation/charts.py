"""Shows a profile: each kernel's time, and its place under the machine's roofline."""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from canela.explanation.markup import badge, colour, tag
from canela.explanation.roofline import Roofline
from canela.explanation.summary import Standing
from canela.explanation.text import duration

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 388, 14, 196
_INTENSITIES = (-1, 3)
"""The powers of ten of operations for each byte that the chart spans."""
_DECADES = 3
_HEADINGS = ("kernel", "runs", "time", "share of time", "of bandwidth", "of peak")


def times(ranked: Sequence[Standing]) -> Element:
    rows = (
        tag(
            "tr",
            tag("td", badge(x.summary.number), x.summary.title, title=x.summary.title),
            tag("td", str(x.timing.runs)),
            tag("td", duration(x.timing.seconds)),
            _bar(x.of_time, f"{x.of_time:.0%}"),
            _bar(x.of_bandwidth, f"{x.timing.bandwidth / 1e9:.1f} GB/s"),
            _bar(x.of_peak, f"{x.timing.rate / 1e9:.1f} GFLOP/s"),
            style=colour(x.summary.number),
        )
        for x in ranked
    )
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in _HEADINGS)))
    return tag("div.times", tag("table", head, tag("tbody", *rows)))


def _bar(fraction: float, label: str) -> Element:
    filled = f"--filled:{min(fraction, 1):.1%}"
    return tag("td", tag("div.bar", label, style=filled, title=f"{fraction:.0%}"))


def roofline(ranked: Sequence[Standing], limits: Roofline) -> Element:
    """Both axes are logarithmic. A kernel off the chart is drawn at its edge."""
    least, most = _INTENSITIES
    ceiling = math.log10(limits.peak) + 0.3

    def at(intensity: float, rate: float) -> tuple[float, float]:
        across = (math.log10(intensity) - least) / (most - least)
        down = (ceiling - math.log10(rate)) / _DECADES
        x = _LEFT + min(max(across, 0), 1) * (_RIGHT - _LEFT)
        return round(x, 1), round(_TOP + min(max(down, 0), 1) * (_BOTTOM - _TOP), 1)

    def grid() -> Iterator[Element]:
        for power in range(least, most + 1):
            x, _ = at(10.0**power, 1)
            yield tag("path.grid", d=f"M{x} {_TOP}V{_BOTTOM}")
            yield tag("text", f"{10.0**power:g}", x=x, y=_BOTTOM + 15, text_anchor="middle")
        for power in range(math.ceil(ceiling - _DECADES), math.floor(ceiling) + 1):
            _, y = at(1, 10.0**power)
            yield tag("path.grid", d=f"M{_LEFT} {y}H{_RIGHT}")
            yield tag("text", f"{10.0 ** (power - 9):g}", x=_LEFT - 6, y=y + 4, text_anchor="end")

    def dots() -> Iterator[Element]:
        for standing in reversed(ranked):
            timing, number = standing.timing, standing.summary.number
            if timing.rate and timing.bytes:
                x, y = at(timing.operations / timing.bytes, timing.rate)
                dot = tag("circle", cx=x, cy=y, r=round(3 + 14 * math.sqrt(standing.of_time), 1))
                label = tag("text", str(number), x=x, y=y + 4) if standing.of_time > 0.05 else None
                yield tag(
                    "a", tag("title", f"kernel {number}: {standing.summary.title}"), dot, label,
                    href=f"#kernel{number}", data_kernel=number, style=colour(number),
                )  # fmt: skip

    first = max(10.0**least, 10 ** (ceiling - _DECADES) / limits.bandwidth)
    corners = (first, limits.peak / limits.bandwidth, 10.0**most)
    roof = (at(x, min(limits.peak, x * limits.bandwidth)) for x in corners)
    middle = (_TOP + _BOTTOM) / 2
    return tag(
        "svg.roofline",
        *grid(),
        tag("polyline", points=" ".join(f"{x},{y}" for x, y in roof)),
        *dots(),
        tag(
            "text",
            "operations for each byte",
            x=(_LEFT + _RIGHT) / 2,
            y=_BOTTOM + 32,
            text_anchor="middle",
        ),
        tag(
            "text", "GFLOP/s", transform=f"translate(14 {middle}) rotate(-90)", text_anchor="middle"
        ),
        viewBox=f"0 0 {_RIGHT + 16} {_BOTTOM + 38}",
        role="img",
        aria_label="Each kernel's speed under the limits of bandwidth and peak",
    )
