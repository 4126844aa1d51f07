"""Draws a label-efficiency study as an SVG image."""

from __future__ import annotations

import math
from typing import Any
from xml.etree import ElementTree

from ..evaluation.metrics import TITLES

_WIDTH, _HEIGHT = 640, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 610, 70, 360
_COLOURS = {"scratch": "#d55e00", "pretrained": "#0072b2"}


def render_plot(report: dict[str, Any]) -> bytes:
    """Each draw's test score as a dot, and a line through the means, over a logarithmic share axis."""
    points = report["results"]
    shares = sorted({point["share"] for point in points})
    ticks = _ticks([score for point in points for score in point["test"]])
    image = ElementTree.Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"},
        style="font: 13px sans-serif",
    )

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        values = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        ElementTree.SubElement(image, tag, values).text = text

    def x(share: float) -> float:
        span = math.log(shares[-1] / shares[0])
        return _LEFT + 20 + (_RIGHT - _LEFT - 40) * (math.log(share / shares[0]) / span if span else 0.5)

    def y(score: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (score - ticks[0]) / (ticks[-1] - ticks[0])

    middle = (_LEFT + _RIGHT) // 2
    add("rect", width=_WIDTH, height=_HEIGHT, fill="white")
    add("text", f"{report['architecture']} on {report['data']}", x=_LEFT, y=28, font_size=16)
    add("text", "labelled training scans", x=middle, y=_BOTTOM + 46, text_anchor="middle")
    upright = f"translate(22 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
    add("text", f"test {TITLES[report['metric']]} (%)", transform=upright, text_anchor="middle")
    for tick in ticks:
        add("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), stroke="#ddd")
        add("text", f"{tick:g}", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end")
    for share, scans in {point["share"]: point["scans"] for point in points}.items():
        add("text", f"{100 * share:g}% ({scans})", x=x(share), y=_BOTTOM + 22, text_anchor="middle")
    for place, (side, colour) in enumerate(_COLOURS.items()):
        own = [point for point in points if point["side"] == side]
        line = " ".join(f"{x(point['share']):.1f},{y(point['mean']):.1f}" for point in own)
        add("polyline", points=line, fill="none", stroke=colour, stroke_width=2)
        for point in own:
            for score in point["test"]:
                add("circle", cx=x(point["share"]), cy=y(score), r=3, fill=colour, fill_opacity=0.6)
        left = _LEFT + 110 * place
        add("line", x1=left, x2=left + 22, y1=48, y2=48, stroke=colour, stroke_width=2)
        add("text", side, x=left + 28, y=52)
    return ElementTree.tostring(image) + b"\n"


def _ticks(scores: list[float]) -> list[float]:
    """Round, evenly spaced values that enclose the scores."""
    step = next(step for step in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20) if 6 * step >= max(scores) - min(scores))
    return [step * n for n in range(math.floor(min(scores) / step), math.floor(max(scores) / step) + 2)]
