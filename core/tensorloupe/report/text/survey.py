"""A survey as text: the models, their distances, and what was merged or quantized how."""

import math
from collections.abc import Callable, Iterator, Sequence

from tensorloupe.kinship.result import Survey
from tensorloupe.report.text.listing import finding_lines
from tensorloupe.report.text.page import Column, Page, Row, table
from tensorloupe.report.view.survey import (
    NOT_QUALITY,
    advice,
    cells_of,
    headline,
    labels_of,
    sentences,
)
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array

_COLUMNS = (
    Column("Model"),
    Column("Relation", right=False),
    Column("Size", spare=2),
    Column("Bits", spare=1),
    Column("From the base"),
    Column("Weighted"),
)


def survey_lines(survey: Survey, page: Page) -> Iterator[str]:
    labels = [f"{n}  {label}" for n, label in enumerate(labels_of(survey))]
    yield from table(_COLUMNS, [_row(survey, n, label) for n, label in enumerate(labels)], page)
    relations = [member.relation for member in survey.members]
    known = [n for n, member in enumerate(survey.members) if member.snapshot]
    yield from _matrix("Distance", survey.distances, known, labels, text.percent, page)
    tuned = [n for n, relation in enumerate(relations) if relation in ("tuned", "merged")]
    yield from _matrix("Cosine of updates", survey.cosines, tuned, labels, "{:.3f}".format, page)
    if quantized := [n for n, relation in enumerate(relations) if relation == "quantized"]:
        yield from _by_role(survey, quantized, page)
    if findings := [f for f in survey.findings if f.kind not in ("unrelated", "unreadable")]:
        yield ""
        yield from finding_lines(findings, page)
    yield ""
    yield from page.paragraph(headline(survey), "strong")
    for _, sentence in sentences(survey):
        yield from page.paragraph(sentence)
    if told := advice(survey):
        yield from page.paragraph(told[0])
        yield page.line(f"  {told[1]}", "faint")
    if quantized:
        yield from page.paragraph(NOT_QUALITY, "faint")


def _shown(value: float, write: Callable[[float], str] = text.percent) -> str:
    return write(value) if math.isfinite(value) else ""


def _row(survey: Survey, number: int, label: str) -> Row:
    is_known = survey.members[number].relation
    return Row((label, *cells_of(survey, number)), "plain" if is_known else "warning")


def _matrix(
    title: str,
    figures: Array,
    chosen: Sequence[int],
    labels: Sequence[str],
    write: Callable[[float], str],
    page: Page,
) -> Iterator[str]:
    if len(chosen) > 1:
        rows = [
            Row((labels[i], *("" if i == j else _shown(figures[i, j], write) for j in chosen)))
            for i in chosen
        ]
        yield ""
        yield from table((Column(title), *(Column(str(n), spare=1) for n in chosen)), rows, page)


def _by_role(survey: Survey, chosen: Sequence[int], page: Page) -> Iterator[str]:
    shares = [survey.shares(n, lambda slot: str(slot.part.role or "other")) for n in chosen]

    def cell(number: int, role: str) -> str:
        if (share := shares[number].get(role)) is None:
            return ""
        is_weighted = math.isfinite(share.weighted_rel_l2)
        error = share.weighted_rel_l2 if is_weighted else share.rel_l2
        return (
            f"{_shown(error)}{'*' * (survey.is_weighted and not is_weighted)} at {share.bits:.1f}"
        )

    roles = dict.fromkeys(role for own in shares for role in own if own[role].rel_l2)
    title = f"{'Weighted error' if survey.is_weighted else 'Error'}, at bits"
    rows = [Row((role, *(cell(n, role) for n in range(len(chosen))))) for role in roles]
    yield ""
    yield from table((Column(title), *(Column(str(n), spare=1) for n in chosen)), rows, page)
    if any("*" in each for row in rows for each in row.cells):
        yield page.line("* Plain, since the importance matrix does not have it.", "faint")
