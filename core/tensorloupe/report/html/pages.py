"""Filling a template. Text stays text, and the page may run no code but its own."""

import re
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from tensorloupe.report.html.change_map import shade_rules
from tensorloupe.report.text.listing import totals
from tensorloupe.storage.output import REPORT, written_whole
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_resources import resource

_AFTER_SEPARATOR = re.compile(r"(?<=[./_])")


def write_page(template: str, path: Path, read: Sequence[Snapshot], /, **fields: object) -> None:
    """Whole or not at all, and over no file but an earlier report."""
    style, script = (resource(f"report.{kind}").read_text("utf-8") for kind in ("css", "js"))
    page = filled(template, style=shade_rules() + style, script=script, **fields)
    with written_whole(path, read, REPORT) as temporary:
        temporary.write_text(page, encoding="utf-8", newline="\n")


def filled(template: str, /, **fields: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: resource(name).read_text("utf-8")),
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
    return environment.get_template(template).render(fields)


def _digest(code: str) -> str:
    """How the page's security policy names the one script and style sheet that it allows."""
    return f"sha256-{b64encode(sha256(code.encode()).digest()).decode()}"
