"""The request behind the metadata table."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import NamedTuple, get_args

from tensorloupe.anatomy.model import Model
from tensorloupe.comparison.behaviour.rules import Behaviour, compare_behaviour
from tensorloupe.comparison.metadata import Change, compare_metadata
from tensorloupe.engine.job import Job
from tensorloupe.tensor.snapshot import Plain, Snapshot
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.sheets.facts import STATUS_TONES

_LONGEST_TEXT = 300
_CONTEXT = 20


class MetadataRows(NamedTuple):
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Cell]]
    differences: int
    """Those that change how the model behaves."""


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
        are_runs = first.trace and others[0].trace
        behaviour = None if are_runs else compare_behaviour(Model(first), Model(others[0]))
        rows: list[Sequence[Cell]] = list(_behaviour_rows(behaviour)) if behaviour else []
        if rows and changes:
            rows.append(_heading("All metadata"))
        for key, change, a, b in changes:
            cells = [
                Cell(key),
                Cell(change, tone=STATUS_TONES.get(change, "text")),
                Cell() if change == "only in B" else _cell(a),
                Cell() if change == "only in A" else _cell(b),
            ]
            rows.append([c._replace(tone="muted") for c in cells] if change == "same" else cells)
        headings = Heading("key", 0), Heading("status", 10), Heading("A", 0), Heading("B", 0)
        yield MetadataRows(headings, rows, len(behaviour.changes) if behaviour else 0)


def _behaviour_rows(behaviour: Behaviour) -> Iterator[Sequence[Cell]]:
    if behaviour.changes:
        yield _heading("Changes the model's behaviour")
    for change in behaviour.changes:
        status = "changed" if change.a and change.b else f"only in {'A' if change.a else 'B'}"
        what = Cell(change.what, change.message)
        yield what, Cell(status, tone="warning"), _cell(change.a), _cell(change.b)
        yield from _diff_rows(change.diff)
    if behaviour.unchecked:
        yield _heading("Not compared")
    for sentence in behaviour.unchecked:
        yield Cell(sentence, tone="muted"), Cell(), Cell(), Cell()


def _diff_rows(diff: str) -> Iterator[Sequence[Cell]]:
    """The changed lines side by side, each from shortly before where it parts from the other."""
    for is_changed, run in groupby(diff.split("\n")[2:], lambda line: line[:1] in ("-", "+")):
        lines = list(run) if is_changed else []
        old, new = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
        for a, b in zip_longest(old, new, fillvalue=""):
            start = max(len(os.path.commonprefix([a, b])) - _CONTEXT, 0)  # noqa: RUF071
            shown = [
                f"{'… ' * bool(start)}{line[start:][:_LONGEST_TEXT].strip()}" for line in (a, b)
            ]
            removed = Cell(a and f"− {shown[0]}", a, "removed")
            yield Cell(), Cell(), removed, Cell(b and f"+ {shown[1]}", b, "added")


def _heading(title: str) -> Sequence[Cell]:
    return Cell(title, heading=True), *[Cell(heading=True)] * 3


def _cell(value: Plain) -> Cell:
    full = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    count = (
        f"{len(value):,} items: " if isinstance(value, list) and len(full) > _LONGEST_TEXT else ""
    )
    return Cell(count + full[:_LONGEST_TEXT], full)
