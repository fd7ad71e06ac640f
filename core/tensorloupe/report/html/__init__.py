"""A comparison as one web page, which works offline and asks for nothing."""

from pathlib import Path

from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.engine.job import Job
from tensorloupe.report.html.change_map import change_map
from tensorloupe.report.html.division_maps import sections
from tensorloupe.report.html.pages import write_page
from tensorloupe.report.html.tables import rows_of, tables_of


def write_html(comparison: Comparison, path: Path, job: Job) -> None:
    rows, pairing = rows_of(comparison), comparison.pairing
    write_page(
        "report.html",
        path,
        (pairing.a, pairing.b),
        comparison=comparison,
        sentence=sentence(comparison),
        sources={"A": pairing.a, "B": pairing.b},
        map=change_map(rows),
        divisions=list(sections(comparison, job)),
        tables=tables_of(rows),
        row_of={row.name: row.number for row in reversed(rows)},
    )
