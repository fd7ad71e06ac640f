"""A sheet: one row for each tensor or pair, in tree order, with the figures known so far.

It is built on the worker and then belongs to the GUI thread, which alone changes it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.report.view.marks import Mark
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import SEVERITIES, Finding
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.names import split_name
from tensorloupe.tensor.outline import Node, outline
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets.cells import SEVERITY_MARKS, Cell, Heading
from tensorloupe_app.gui.sheets.facts import Fact
from tensorloupe_app.gui.sheets.glance import Glance
from tensorloupe_app.gui.sheets.grids import Grid, grids_of
from tensorloupe_app.gui.sheets.remarks import Remark

_MOST_CHILDREN = 500

FITTED = -1
"""The width of a column whose text is known from the start, and decides it."""


Order: TypeAlias = Callable[[Sequence[str]], list[int]]
"""Puts names in the order of a tree."""


class Side(NamedTuple):
    """One of the arrays that a row stands for."""

    title: str
    """A, B or B − A; nothing when browsing."""
    array: LazyArray
    is_difference: bool = False
    labels: tuple[AxisLabels, ...] = ()
    stands_apart: bool = False
    """Whether its values are of another kind than the other side's, as codes are."""
    tokens: tuple[int, tuple[str, ...]] | None = None
    """An axis that runs over a prompt, and the text of each token."""
    axes: tuple[str, ...] = ()
    """Their titles, where no survey tells them."""

    @property
    def scale(self) -> object:
        """Sides that have the same share their colours."""
        return self.title if self.stands_apart else self.is_difference


class Column(NamedTuple):
    heading: Heading
    cell: Callable[[int], Cell]
    key: Callable[[], Array] | None
    """What it sorts by, for every row. NaN goes last. Called on the worker."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The exact results of some rows."""

    rows: Sequence[int]
    results: Sequence[Any]
    figures: Array
    """One row for each result, one column for each of the sheet's `FIGURES`."""
    findings: Sequence[Sequence[Finding]]


@dataclass(frozen=True, eq=False)
class Conclusion:
    findings: tuple[Finding, ...]
    sentence: str
    brief: str = ""
    sheet: "Sheet | None" = None
    """One to take the place of that which was measured."""
    unjudged: tuple[str, ...] = ()
    """A sentence for each thing that the findings say nothing about."""
    remarks: tuple[Remark, ...] = ()


class Sheet(ABC):
    FIGURES: ClassVar[tuple[str, ...]]
    MEASURES: ClassVar[tuple[Measure, ...]]
    MARKS: ClassVar[tuple[Mark, ...]]
    """The gravest last."""
    QUIET_MARKS: ClassVar[int] = 0
    """How many of the first matter less than any figure."""
    ROWS_TITLE: ClassVar[str]
    NO_FINDINGS: ClassVar[str] = "No findings: every value has been read, and none is amiss."
    TREE_HEADINGS: ClassVar[tuple[Heading, ...]]
    HAS_THRESHOLDS: ClassVar[bool] = False
    """Whether the user's thresholds decide its findings."""
    IS_MODEL: ClassVar[bool] = True
    """Whether its rows are a model's weights, with layers and roles to map."""
    SORTED_BY: ClassVar[str | None] = None
    """The column that the table starts with, largest first."""

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        names: Sequence[str],
        arrays: Sequence[LazyArray],
        mapped: int | None = None,
    ) -> None:
        """`mapped` is how many of the rows the whole-model map shows, if not all."""
        self.snapshots = tuple(snapshots)
        self.names = names
        self.searched = names
        """What the filter looks through, for each row."""
        self.arrays = arrays
        """The array that describes each row: A's, where there are two."""
        self.row_of = {name: row for row, name in enumerate(names)}
        self._more_rows: dict[str, list[int]] = {}
        """The other rows that a tensor's findings concern: its pieces, or those tied to it."""
        self.root: Node = outline(names, _MOST_CHILDREN)
        self.grids: tuple[Grid, ...] = grids_of(names[:mapped]) if self.IS_MODEL else ()
        self.sizes = np.array([array.size for array in arrays], np.float64)
        self.nbytes = np.array([array.nbytes for array in arrays], np.float64)

        self.results: list[Any] = [None] * len(names)
        self.glances: dict[int, Glance] = {}
        self.figures = np.full((len(names), len(self.FIGURES)), np.nan, order="F")
        self.exact = np.zeros(len(names), bool)
        self.findings: list[Finding] = []
        self.finding_counts = np.zeros((len(names), len(SEVERITIES)), np.int64, order="F")
        self._faults: dict[int, str] = {}
        """The kind of a row's first critical finding."""
        self.conclusion: Conclusion | None = None
        self._add_findings([f for snapshot in snapshots for f in snapshot.findings])

    def figure(self, name: str) -> Array:
        return self.figures[:, self.FIGURES.index(name)]

    @property
    def is_provisional(self) -> bool:
        """Whether its rows are yet to come, with the sheet of its conclusion."""
        return False

    @property
    def about(self) -> str:
        """What it holds, if that is no model."""
        return ""

    @property
    def sentence(self) -> str:
        """The conclusion, or what it is waiting for."""
        return self.conclusion.sentence if self.conclusion else "Not every value has been read yet."

    @property
    def headline(self) -> tuple[str, Tone]:
        """The conclusion in a word or two."""
        return "", "text"

    @property
    def remarks(self) -> Sequence[Remark]:
        """The rest of it."""
        return (self.conclusion and self.conclusion.remarks) or (Remark(self.sentence),)

    @property
    def embedding(self) -> int | None:
        """The row of the embedding whose tokens the conclusion tells of."""
        return None

    def become(self, newer: Self) -> None:
        """Take over all that a sheet of the same rows holds. Panels keep this one, and its tree."""
        vars(self).update(vars(newer), root=self.root)

    def is_sampled(self, row: int) -> bool:
        """Whether its figures are estimates. The sample of a small tensor is all of it."""
        stats = self.glances.get(row, Glance()).stats
        return not (self.exact[row] or (stats and stats.count == self.arrays[row].size))

    def absence(self, row: int) -> str:
        """Why there are no values of it, if there are none."""
        return ""

    def stored_name(self, row: int) -> str:
        """In its source. The row may be only a piece of that tensor."""
        return self.names[row]

    def layer_name(self, node: Node) -> str:
        """With the layers above it."""
        first, last = split_name(self.names[node.start]), split_name(self.names[node.stop - 1])
        shared = takewhile(lambda parts: parts[0] == parts[1], zip(first, last, strict=False))
        return ".".join(part for part, _ in shared) or node.label

    def absorb(self, batch: Batch) -> None:
        for row, result, findings in zip(batch.rows, batch.results, batch.findings, strict=True):
            if self.results[row] is None:  # The chosen tensor is measured ahead of the scan.
                self.results[row] = result
                if findings:
                    self._add_findings(findings)
        self.figures[batch.rows] = batch.figures
        self.exact[batch.rows] = True

    def absorb_glance(self, row: int, glance: Glance) -> None:
        self.glances[row] = glance

    def conclude(self, conclusion: Conclusion) -> None:
        self.conclusion = conclusion
        known = set(self.findings)
        self._add_findings([finding for finding in conclusion.findings if finding not in known])
        self.findings = list(conclusion.findings)

    def _add_findings(self, findings: Sequence[Finding]) -> None:
        self.findings += findings
        for finding in findings:
            for name in finding.tensors:
                if name in self.row_of:
                    rows = [self.row_of[name], *self._more_rows.get(name, ())]
                    self.finding_counts[rows, SEVERITIES.index(finding.severity)] += 1
                    for row in rows if finding.severity == "critical" else ():
                        self._faults.setdefault(row, finding.kind.replace("_", " "))

    def badge(self, start: int, stop: int) -> Cell:
        """The gravest kind of finding among these rows, and how many there are of it."""
        _, warnings, critical = self.finding_counts[start:stop].sum(axis=0).tolist()
        if not (warnings or critical):
            return Cell()
        sign, tone = SEVERITY_MARKS["critical" if critical else "warning"]
        counts = ((critical, "critical finding"), (warnings, "warning"))
        told = ", ".join(text.counted(count, noun) for count, noun in counts if count)
        return Cell(f"{sign} {text.quantity(critical or warnings)}", told, tone)

    def batch_of(
        self, rows: Sequence[int], results: Sequence[Any], job: Job | None = None
    ) -> Batch:
        """Called on the worker."""
        paced = (job or Job()).paced
        figures = np.array([self._figures_of(result) for result in paced(results)], np.float64)
        shaped = figures.reshape(len(rows), len(self.FIGURES))
        return Batch(rows, results, shaped, list(paced(self._findings_in(results))))

    def _findings_in(self, results: Sequence[Any]) -> Iterator[Sequence[Finding]]:
        return map(self._findings_of, results)

    def _name_column(self, cell: Callable[[int], Cell]) -> Column:
        return Column(Heading("name", 0), cell, lambda: np.arange(len(self.names), dtype=float))

    def _shape_column(self, cell: Callable[[int], Cell]) -> Column:
        return Column(Heading("shape", FITTED, True), cell, lambda: self.sizes)

    def _text_column(self, title: str, told: Callable[[int], str]) -> Column:
        def key() -> Array:
            texts = list(map(told, range(len(self.names))))
            ranks = {item: rank for rank, item in enumerate(sorted(set(texts)))}
            return np.array([ranks[item] for item in texts], np.float64)

        return Column(Heading(title, FITTED), lambda row: Cell(told(row), tone="muted"), key)

    def _node_cell(self, node: Node) -> Cell:
        return Cell(node.label or "/", None if node.children else self.names[node.start])

    @abstractmethod
    def unmeasured(self) -> list[int]:
        """The rows that `measure` has yet to do, in the order that is quickest to read."""

    @abstractmethod
    def measure(self, rows: Sequence[int], job: Job) -> Iterator[Any]:
        """The exact result of each row. Called on the worker."""

    @abstractmethod
    def judge(self, results: Sequence[Any], job: Job) -> Conclusion:
        """From the results of all rows. Called on the worker."""

    @abstractmethod
    def _figures_of(self, result: Any) -> Sequence[float | None]: ...

    @abstractmethod
    def _findings_of(self, result: Any) -> Sequence[Finding]: ...

    @abstractmethod
    def columns(self) -> Sequence[Column]: ...

    @abstractmethod
    def tree_cells(self, node: Node) -> Sequence[Cell]:
        """Its label, then one for each of `TREE_HEADINGS`."""

    @abstractmethod
    def marks(self) -> Array:
        """For each row, 0 or the number from 1 up of one of `MARKS`."""

    @abstractmethod
    def notable(self) -> Array:
        """Which rows the keys for the next and the previous one stop at."""

    @abstractmethod
    def sides(self, row: int) -> tuple[Side, ...]: ...

    @abstractmethod
    def caption(self, row: int) -> str: ...

    @abstractmethod
    def facts(self, row: int) -> Sequence[Fact]: ...

    @abstractmethod
    def summary(self) -> str:
        """For the status bar."""
