"""A history as the window sees it: in the tree's rows, with a mark where a figure cannot speak."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorloupe.history.figures import History, Step
from tensorloupe.report.view.marks import Mark
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe_app.gui.sheets.browse import BrowseSheet

CHANGE = Measure("change since the step before", "rel_change", is_share=True)
CHANGES = CHANGE, Measure("values that changed", "changed", is_share=True)
UPDATE = Measure("update, ‖Δw‖ ÷ ‖w‖", "rel_change", is_share=True)
NORM = Measure("L2 norm", "l2_norm")
MEASURES = (
    *CHANGES,
    NORM,
    Measure("L2 norm ÷ its first", "growth"),
    *(each for each in BrowseSheet.MEASURES if each.figure not in (NORM.figure, "count")),
)
MARKS = (
    Mark("=", "base", "unchanged"),
    Mark("…", "window", "not read yet"),
    Mark("–", "window", "missing"),
    Mark("×", "border", "unreadable"),
    Mark("∞", "positive_inf", "Inf"),
    Mark("!", "nan", "NaN"),
)
"""The gravest last. The first two matter less than any figure."""
UNCHANGED, PENDING, MISSING, UNREADABLE, INF, NAN = range(1, len(MARKS) + 1)

ALL = slice(None)
_SHARES = {"sparsity": "zero_count", "changed": "changed_count"}
_MARKS_OF_SERIES = tuple(
    mark._replace(meaning="not measured") if number == MISSING else mark
    for number, mark in enumerate(MARKS, 1)
)
_FEW = 4
_DAMAGE = Mark("×", "text", "unreadable")
_STEP_MARKS = {
    "warning": Mark("▲", "warning", "warning"),
    "critical": Mark("✖", "critical", "critical finding"),
}


class Timeline:
    """It never changes, so any thread may read it. A row is the sheet's, and a column a step."""

    def __init__(
        self, history: History, names: Sequence[str], twins: Mapping[str, str] | None = None
    ) -> None:
        """`twins` leads from a name that has no figures to one with the same values."""
        self.history, self.names, self.steps = history, names, history.steps
        self.numbers: Array = np.array([step.number for step in self.steps], np.int64)
        places = {name: at for at, name in enumerate(history.names)}
        self.twins = twins or {}
        places |= {name: places[twin] for name, twin in self.twins.items()}
        self._places = np.array([places.get(name, -1) for name in names], np.int64)
        self.column_of = history.column_of
        self.regimes = self._by_row(history.regimes, "")
        self.is_learned: Array = ~np.isin(self.regimes, ("state", "other"))
        """False for counters, running statistics and the like, which must not set a scale."""
        self._is_judged: Array = self.regimes != "other"
        self.is_estimated = self._by_row(history.estimated, False)
        counts = history.figures["count"] if history.names else np.empty((0, 0))
        self.sizes = self._by_row(np.fmax.reduce(counts, 1, initial=0).tolist(), 0.0)
        """The most values that each has had."""
        self._gaps = np.array(
            [PENDING if s.pending else UNREADABLE if s.problem else MISSING for s in self.steps],
            np.uint8,
        )
        self.legend = _MARKS_OF_SERIES if history.stepwise else MARKS
        self.flags: dict[int, Mark] = {}
        """What heads a column: its step's damage, or else its gravest finding."""
        for severity, mark in _STEP_MARKS.items():
            numbers = {f.step for f in history.findings if f.severity == severity}
            self.flags |= {self.column_of(number): mark for number in numbers if number is not None}
        self.flags |= {at: _DAMAGE for at, s in enumerate(self.steps) if s.problem}
        row_of = {name: row for row, name in enumerate(names)}
        likes: dict[str, list[str]] = {}
        for name, twin in self.twins.items():
            likes.setdefault(twin, []).append(name)
        self.origins = [
            (row_of[each], self._column_of_finding(finding), finding.severity)
            for finding in gravest_first(history.findings)
            if finding.severity != "info" and self.steps
            for name in (finding.tensors if len(finding.tensors) <= _FEW else finding.tensors[:1])
            for each in (name, *likes.get(name, ()))
            if each in row_of
        ]
        """The cells at which warnings and critical findings begin. One of many tensors has its
        first."""

    def _column_of_finding(self, finding: Finding) -> int:
        return len(self.steps) - 1 if finding.step is None else self.column_of(finding.step)

    def _by_row(self, by_name: Sequence[object], otherwise: object) -> Array:
        filled = np.array([*by_name, otherwise])
        return filled[self._places] if by_name else np.full(self._places.size, otherwise)

    def values(self, figure: str, rows: Array, columns: slice = ALL) -> Array:
        """One of `MEASURES`, or of the history's own figures. NaN where there is none."""
        if figure == "bad":
            return np.asarray(sum(self.values(f"{k}_count", rows, columns) for k in ("nan", "inf")))
        with np.errstate(all="ignore"):
            if figure in _SHARES:
                counts = self.values("count", rows, columns)
                return np.asarray(self.values(_SHARES[figure], rows, columns) / counts)
            if figure == "growth":
                norms = self.values("l2_norm", rows)
                first = np.take_along_axis(norms, (norms > 0).argmax(axis=1)[:, None], axis=1)
                return np.asarray(norms[:, columns] / first)
        places = self._places[rows]
        if not self.history.names or figure not in self.history.figures:
            return np.full((places.size, self.numbers[columns].size), np.nan)
        values: Array = self.history.figures[figure][:, columns][places]
        values[places < 0] = np.nan
        return values

    def marks(self, measure: Measure, rows: Array, columns: slice = ALL) -> Array:
        """For each cell, 0 or the number of one of `MARKS`."""
        marks = np.isnan(self.values("count", rows, columns)) * self._gaps[columns]
        if measure is UPDATE:
            marks[self.values(measure.figure, rows, columns) == 0] = UNCHANGED
        elif measure in CHANGES:
            marks[self.values("changed_count", rows, columns) == 0] = UNCHANGED
        if measure.figure != "bad":
            # In a mask, or as a trainer's best score so far, Inf is no fault.
            marks[(self.values("inf_count", rows, columns) > 0) & self._is_judged[rows, None]] = INF
            marks[self.values("nan_count", rows, columns) > 0] = NAN
        return np.asarray(marks)

    def describe(self, measure: Measure, row: int, column: int) -> str:
        """One cell, with every digit."""
        step, at = self.steps[column], (np.array([row]), slice(column, column + 1))
        value, nan, inf = (
            float(self.values(figure, *at)[0, 0])
            for figure in (measure.figure, "nan_count", "inf_count")
        )
        mark = int(self.marks(measure, *at)[0, 0])
        share = f" ({text.percent(value)})" * measure.is_share
        about = "≈ " * bool(self.is_estimated[row])
        parts = (
            self.names[row],
            self.history.notes.get(self.names[row], ""),
            f"step {step.number:,}",
            self.legend[mark - 1].meaning if 0 < mark < INF else "",
            step.problem if mark == UNREADABLE else "",
            *(f"{about}{n:,.0f} {kind}" for n, kind in ((nan, "NaN"), (inf, "Inf")) if n > 0),
            "" if np.isnan(value) else f"{measure.title} {about}{text.exact(value)}{share}",
        )
        return " · ".join(filter(None, parts))

    def exact_texts(self, measure: Measure, row: int) -> list[str]:
        """A row for a spreadsheet. Where there is no figure, the reason stands in its place."""
        rows = np.array([row])
        values, marks = self.values(measure.figure, rows)[0], self.marks(measure, rows)[0]
        return [
            text.exact(value) if value == value else self.legend[mark - 1].meaning if mark else ""
            for value, mark in zip(values.tolist(), marks.tolist(), strict=True)
        ]


def step_title(step: Step) -> str:
    title = f"step {step.number:,}"
    return title if step.label in ("", title, f"step {step.number}") else f"{title} · {step.label}"
