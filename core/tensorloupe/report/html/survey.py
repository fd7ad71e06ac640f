"""A survey as one web page."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorloupe.kinship.result import Survey
from tensorloupe.report.html.change_map import SHADES
from tensorloupe.report.html.pages import write_page
from tensorloupe.report.view import survey as view
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array

_WIDTH, _HEIGHT = 1000, 220
_COLOURS = 8


class _Cell(NamedTuple):
    label: str
    shade: int | None


class _Matrix(NamedTuple):
    title: str
    order: Sequence[int]
    rows: list[list[_Cell]]


class _Chart(NamedTuple):
    title: str
    lines: list[tuple[int, int, str]]
    """Each model's number, colour and points."""
    ticks: list[tuple[float, str]]
    layers: list[tuple[float, int]]


def write_survey_html(survey: Survey, path: Path) -> None:
    order = [n for n in view.clustered(survey.distances) if survey.members[n].snapshot]
    tuned = [n for n in order if survey.members[n].relation in ("tuned", "merged")]
    matrices = [
        _matrix("Distance", survey.distances, order, text.percent),
        _matrix("Cosine of the updates", survey.cosines, tuned, "{:.3f}".format),
    ]
    write_page(
        "survey.html",
        path,
        [member.snapshot for member in survey.members if member.snapshot],
        survey=survey,
        headline=view.headline(survey),
        sentences=[sentence for _, sentence in view.sentences(survey)],
        labels=view.labels_of(survey),
        tree=[(n, depth, view.cells_of(survey, n)) for n, depth in view.descent(survey)],
        matrices=[each for each in matrices if len(each.order) > 1],
        charts=list(_charts(survey)),
        advice=view.advice(survey),
        caveat=view.NOT_QUALITY if any(m.relation == "quantized" for m in survey.members) else "",
    )


def _matrix(
    title: str, figures: Array, order: Sequence[int], write: Callable[[float], str]
) -> _Matrix:
    own = figures[np.ix_(order, order)].copy()
    np.fill_diagonal(own, np.nan)
    top = np.nan_to_num(abs(own)).max(initial=0) or 1.0
    rows = [
        [
            _Cell(write(x), round((SHADES - 1) * math.sqrt(abs(x) / top)))
            if math.isfinite(x)
            else _Cell("", None)
            for x in row
        ]
        for row in own.tolist()
    ]
    return _Matrix(title, order, rows)


def _charts(survey: Survey) -> Iterator[_Chart]:
    layers = list(survey.by_layer)
    related = [
        n for n, m in enumerate(survey.members) if m.relation not in (None, "base", "unrelated")
    ]
    curves = {
        "Distance from the base, by layer": [s.distances()[0] for s in survey.by_layer.values()]
    }
    if survey.is_weighted:
        curves["Weighted error, by layer"] = [s.weighted_errors() for s in survey.by_layer.values()]
    xs = np.linspace(0, _WIDTH, len(layers)).round(1).tolist()
    for title, rows in curves.items() if layers[1:] and related else ():
        table = np.array(rows)
        top = 1.05 * np.nan_to_num(table[:, related]).max() or 1.0
        heights = (_HEIGHT * (1 - table / top)).round(1)
        lines = [
            (
                n,
                n % _COLOURS,
                " ".join(f"{x},{y}" for x, y in zip(xs, heights[:, n], strict=True) if y == y),
            )
            for n in related
        ]
        ticks = [(_HEIGHT * (1 - share), text.percent(share * top)) for share in (0, 0.5, 1)]
        yield _Chart(
            title, lines, ticks, list(zip(xs, layers, strict=True))[:: len(layers) // 16 + 1]
        )
