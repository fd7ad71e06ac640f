"""The request behind the metadata table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from tensorloupe.comparison.metadata import Change, compare_metadata
from tensorloupe.engine.job import Job
from tensorloupe.tensor.snapshot import Plain, Snapshot
from tensorloupe_app.gui.models.cells import Cell, Heading
from tensorloupe_app.gui.models.facts import STATUS_TONES
from tensorloupe_app.gui.requests.base import Request

_LONGEST_TEXT = 300


class MetadataRows(NamedTuple):
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Cell]]
    differences: int


@dataclass(frozen=True, eq=False)
class ListMetadata(Request):
    """Answers with the `MetadataRows` of one snapshot, or of two with their differences first."""

    snapshots: tuple[Snapshot, ...]

    def run(self, job: Job) -> Iterator[MetadataRows]:
        first, *others = self.snapshots
        if not others:
            listed = [(Cell(key), _cell(value)) for key, value in first.metadata.items()]
            yield MetadataRows((Heading("key", 44), Heading("value", 0)), listed, 0)
            return
        changes = sorted(
            compare_metadata(first, others[0]), key=lambda c: get_args(Change).index(c.change)
        )
        rows = []
        for key, change, a, b in changes:
            cells = [
                Cell(key),
                Cell(change, tone=STATUS_TONES.get(change, "text")),
                Cell() if change == "only in B" else _cell(a),
                Cell() if change == "only in A" else _cell(b),
            ]
            rows.append([c._replace(tone="muted") for c in cells] if change == "same" else cells)
        headings = Heading("key", 0), Heading("status", 10), Heading("A", 0), Heading("B", 0)
        yield MetadataRows(headings, rows, sum(each.change != "same" for each in changes))


def _cell(value: Plain) -> Cell:
    full = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    count = (
        f"{len(value):,} items: " if isinstance(value, list) and len(full) > _LONGEST_TEXT else ""
    )
    return Cell(count + full[:_LONGEST_TEXT], full)
