"""A comparison as one web page, which works offline and asks for nothing."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.engine.job import Job
from tensorloupe.report.html.change_map import change_map, shade_rules
from tensorloupe.report.html.division_maps import sections
from tensorloupe.report.html.tables import rows_of, tables_of
from tensorloupe.report.text.listing import totals
from tensorloupe.storage.output import REPORT, written_whole
from tensorloupe.tensor import text
from tensorloupe_resources import resource

_AFTER_SEPARATOR = re.compile(r"(?<=[./_])")


def write_html(comparison: Comparison, path: Path, job: Job) -> None:
    """Whole or not at all, and over no file but an earlier report."""
    page = _page(comparison, job)
    with written_whole(path, (comparison.pairing.a, comparison.pairing.b), REPORT) as temporary:
        temporary.write_text(page, encoding="utf-8", newline="\n")


def _page(comparison: Comparison, job: Job) -> str:
    import jinja2

    template, style, script = (
        resource(f"report.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        digest=_digest, totals=totals, counted=text.counted, parts=_AFTER_SEPARATOR.split
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    rows = rows_of(comparison)
    return environment.from_string(template).render(
        comparison=comparison,
        sentence=sentence(comparison),
        sources={"A": comparison.pairing.a, "B": comparison.pairing.b},
        map=change_map(rows),
        divisions=list(sections(comparison, job)),
        tables=tables_of(rows),
        row_of={row.name: row.number for row in reversed(rows)},
        style=shade_rules() + style,
        script=script,
    )


def _digest(code: str) -> str:
    """How the page's security policy names the one script and style sheet that it allows."""
    return f"sha256-{b64encode(sha256(code.encode()).digest()).decode()}"
