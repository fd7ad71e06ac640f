"""The sheet of a run: a row for every tensor that it ever had, and the values of one step."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorloupe.anatomy.names.reading import is_training_state
from tensorloupe.checks.measurement import Measured
from tensorloupe.history.figures import History
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.outline import Node
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.facts import Fact, share_cell
from tensorloupe_app.gui.sheets.remarks import Remark, remark
from tensorloupe_app.gui.sheets.sheet import Column
from tensorloupe_app.gui.sheets.timeline import CHANGE, Timeline

_TITLES = {"min": "min", "max": "max", "mean": "mean", "std": "std", "l2_norm": "L2 norm"}
_KEPT = ("count", *_TITLES, "bad", CHANGE.figure)
_NO_TYPE = np.dtype(np.float32)


class Absent(Unreadable):
    """Stands in for a tensor at a step that has no values of it, in the shape that it last had."""

    __slots__ = ()


def padded(
    snapshot: Snapshot, names: Iterable[str], last: BrowseSheet | None, reason: str
) -> Snapshot:
    """With an entry for each of the names, and nothing to tell: that is left to the history."""
    entries = dict(snapshot.entries)
    for name in names:
        if name not in entries:
            known = last and last.snapshot.entries.get(name)
            dtype, shape = (known.array.dtype, known.array.shape) if known else (_NO_TYPE, (0,))
            entries[name] = Entry(Absent(dtype, shape, reason))
    return replace(snapshot, entries=entries, findings=(), damage=(), alternatives=())


class RunSheet(BrowseSheet):
    """Its figures and findings are the history's. Only the chosen tensor is measured again."""

    HAS_THRESHOLDS = False
    STEP = "step"

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.timeline = Timeline(History(snapshot.name), self.names)
        self._told: object = None
        self.column = 0
        self._at_step = {name: np.full(len(self.names), np.nan) for name in _KEPT}

    def _in_order(self, names: Sequence[str]) -> list[str]:
        """The model comes first, since an optimizer has several rows for each of its weights."""
        return sorted(super()._in_order(names), key=is_training_state)

    @property
    def sentence(self) -> str:
        return self.timeline.history.story or "No step has been measured yet."

    @property
    def headline(self) -> tuple[str, Tone]:
        return "", "text"

    @property
    def remarks(self) -> Sequence[Remark]:
        sentences = re.split(r"(?<=\.) (?=[A-Z]|\S+\.\S)", self.sentence)
        return [remark(each, (), self.row_of, "") for each in sentences]

    def show_step(self, timeline: Timeline, column: int) -> None:
        self.timeline, self.column = timeline, column
        at = np.arange(len(self.names)), slice(column, column + 1)
        self._at_step = {name: timeline.values(name, *at)[:, 0] for name in _KEPT}
        self.sizes = np.where(self.sizes > 0, self.sizes, timeline.sizes)
        if (told := (timeline.history.findings, timeline.twins)) != self._told:
            self._told, self.findings, self._more_rows = told, [], {}
            for name, twin in timeline.twins.items():
                self._more_rows.setdefault(twin, []).append(self.row_of[name])
            self.finding_counts[:] = 0
            self._add_findings(gravest_first(timeline.history.findings))

    def absence(self, row: int) -> str:
        array = self.arrays[row]
        return array.reason if isinstance(array, Absent) else ""

    def figure(self, name: str) -> Array:
        if name == CHANGE.figure:
            return self._at_step[name]
        unknown = np.isnan(self._at_step["count"])
        return np.where(unknown, super().figure(name), self._at_step.get(name, np.nan))

    def _findings_of(self, result: Measured) -> Sequence[Finding]:
        return ()

    def columns(self) -> Sequence[Column]:
        name, dtype, shape, *figures = super().columns()
        key = partial(self.figure, CHANGE.figure)
        change = Column(Heading("change", 9, True), self._change_cell, key)
        return name, dtype, shape, change, *(c for c in figures if c.heading.title)

    def _kept(self, name: str, row: int) -> float | None:
        value = float(self._at_step[name][row])
        return None if np.isnan(value) else value

    def _is_sampled(self, row: int) -> bool:
        return bool(self.timeline.is_estimated[row])

    def _change_cell(self, row: int) -> Cell:
        return share_cell(self._kept(CHANGE.figure, row), sampled=self._is_sampled(row))

    def _cell(self, name: str, row: int) -> Cell:
        if self._kept("count", row) is None:
            return super()._cell(name, row)
        value, sampled = self._kept(name, row), self._is_sampled(row)
        if name == "bad" and value is not None:
            return figure(int(value), sampled=sampled)._replace(
                tone="critical" if value else "muted"
            )
        return figure(value, sampled=sampled)

    def _type_name(self, row: int) -> str:
        return text.UNDEFINED if self.absence(row) else super()._type_name(row)

    def _shape_cell(self, row: int) -> Cell:
        return figure(None) if self.absence(row) else super()._shape_cell(row)

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        name, values, size = super().tree_cells(node)
        return name, values, size if self.nbytes[node.start : node.stop].any() else figure(None)

    def caption(self, row: int) -> str:
        step = f"step {self.timeline.steps[self.column].number:,}"
        return step if self.absence(row) else f"{super().caption(row)} · {step}"

    def facts(self, row: int) -> Sequence[Fact]:
        since = []
        if self._kept(CHANGE.figure, row) is not None:
            since = [
                Fact("Since the step before"),
                Fact("change", self._change_cell(row)),
            ]
        if not self.absence(row):
            return [*since, *super().facts(row)]
        if self._kept("count", row) is None:
            return since
        return [*since, Fact("As it was measured"), *self._kept_facts(row)]

    def _kept_facts(self, row: int) -> list[Fact]:
        return [Fact(title, self._cell(name, row)) for name, title in _TITLES.items()]

    def summary(self) -> str:
        steps = self.timeline.steps
        read = sum(not step.pending for step in steps)
        count = f"{read:,} of " * (read < len(steps)) + text.counted(len(steps), self.STEP)
        return f"{count} · {text.counted(len(self.names), 'tensor')}"
