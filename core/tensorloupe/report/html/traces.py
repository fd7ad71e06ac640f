"""A comparison of two traces as one web page: the error along the run, and every pair."""

import math
from pathlib import Path
from typing import NamedTuple

from tensorloupe.comparison.traces.result import Link, TraceComparison
from tensorloupe.report.html.pages import write_page
from tensorloupe.report.text.traces import described
from tensorloupe.tensor import text

_WIDTH, _HEIGHT = 1000, 240
_LOWEST, _HIGHEST = -8, 1
"""Powers of ten."""


class _Dot(NamedTuple):
    x: float
    y: float
    link: Link


def write_traces_html(comparison: TraceComparison, path: Path) -> None:
    links = comparison.links
    xs = [round(_WIDTH * (at + 0.5) / len(links), 1) for at in range(len(links))]
    tops = (f"{x},{_height(link.limit)}" for x, link in zip(xs, links, strict=True))
    write_page(
        "traces.html",
        path,
        (comparison.a, comparison.b),
        comparison=comparison,
        sources={"A": comparison.a, "B": comparison.b},
        described=described,
        percent=text.percent,
        band=" ".join([f"0,{_HEIGHT}", *tops, f"{_WIDTH},{_HEIGHT}"]),
        dots=[_Dot(x, _height(link.error), link) for x, link in zip(xs, links, strict=True)],
        ticks=[(_height(10.0**n), f"{100 * 10.0**n:g} %") for n in range(_LOWEST, _HIGHEST, 2)],
    )


def _height(error: float) -> float:
    power = min(math.log10(max(error, 10.0**_LOWEST)), _HIGHEST)
    return round(_HEIGHT * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)
