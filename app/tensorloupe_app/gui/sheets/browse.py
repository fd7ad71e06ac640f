"""The sheet of one snapshot."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.single import findings_about, without_findings
from tensorloupe.checks.scan import judge, measure_tensors
from tensorloupe.checks.thresholds import DEFAULTS
from tensorloupe.engine.job import Job
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.report.text.listing import stored_type
from tensorloupe.report.view.marks import CRITICAL, Mark
from tensorloupe.report.view.place import place_in
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.outline import Node, tree_order
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets import facts
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.glance import Glance
from tensorloupe_app.gui.sheets.remarks import Remark, remark
from tensorloupe_app.gui.sheets.sheet import Column, Conclusion, Order, Sheet, Side

_HEADLINES: dict[str, tuple[str, Tone]] = {
    "critical": ("Critical", "critical"),
    "warning": ("Warning", "warning"),
}


class Renewal(NamedTuple):
    snapshot: Snapshot
    arrays: Sequence[LazyArray]
    sizes: Array
    nbytes: Array
    sharing: dict[Hashable, list[str]]


@dataclass(frozen=True, eq=False)
class _Judged(Conclusion):
    results: Sequence[Measured] = ()
    """With their digests, so that judging them anew reads nothing."""
    weights: Sequence[Measured] = ()
    """Likewise, the decoded ones."""


class BrowseSheet(Sheet):
    FIGURES = ("min", "max", "mean", "std", "l2_norm", "max_abs", "sparsity", "bad", "count")
    MEASURES = (
        Measure("std", "std"),
        Measure("max |x|", "max_abs"),
        Measure("L2 norm", "l2_norm"),
        Measure("mean", "mean", signed=True),
        Measure("min", "min", signed=True),
        Measure("max", "max", signed=True),
        Measure("zeros", "sparsity", is_share=True),
        Measure("NaN and Inf", "bad"),
        Measure("values", "count"),
    )
    MARKS = (Mark("▲", "warning", "warning"), CRITICAL)
    HAS_THRESHOLDS = True
    ROWS_TITLE = "Tensors"
    TREE_HEADINGS: ClassVar[tuple[Heading, ...]] = (
        Heading("values", 7, True),
        Heading("size", 8, True),
    )

    def __init__(self, snapshot: Snapshot, order: Order = tree_order) -> None:
        self._order = order
        stored = list(snapshot.entries)
        names = self._in_order(stored)
        super().__init__([snapshot], names, [snapshot.entries[name].array for name in names])
        self.snapshot = snapshot
        self.thresholds = DEFAULTS
        self._weights: Sequence[Measured] = ()
        self._stored_rows = [self.row_of[name] for name in stored]
        self._sharing = _sharing(names, self.arrays)
        for row, name in enumerate(names):  # A weight is also found by what it is made of.
            for part in snapshot.entries[name].decoded_from:
                self.row_of.setdefault(part, row)

    @property
    def headline(self) -> tuple[str, Tone]:
        if self.conclusion is None:
            return "", "text"
        gravest = self.conclusion.findings[0].severity if self.conclusion.findings else "info"
        calm: tuple[str, Tone] = (
            ("Partly judged", "muted") if self.conclusion.unjudged else ("No faults", "added")
        )
        return _HEADLINES.get(gravest, calm)

    def _in_order(self, names: Sequence[str]) -> list[str]:
        return [names[at] for at in self._order(names)]

    def renewal(self, snapshot: Snapshot) -> Renewal:
        """From a snapshot that has all of its names. Called on the worker."""
        arrays = [snapshot.entries[name].array for name in self.names]
        sizes = np.array([array.size for array in arrays], np.float64)
        nbytes = np.array([array.nbytes for array in arrays], np.float64)
        return Renewal(snapshot, arrays, sizes, nbytes, _sharing(self.names, arrays))

    def renew(self, renewal: Renewal) -> None:
        """Hold other values in the same rows, and forget what was measured."""
        self.snapshot, self.arrays, self.sizes, self.nbytes, self._sharing = renewal
        self.snapshots, self._weights = (self.snapshot,), ()
        self.results, self.glances = [None] * len(self.names), {}
        self.figures[:], self.exact[:] = np.nan, False

    def unmeasured(self) -> list[int]:
        return [row for row in self._stored_rows if self.results[row] is None]

    def measure(self, rows: Sequence[int], job: Job) -> Iterator[Measured]:
        return measure_tensors(self.snapshot, [self.names[row] for row in rows], job)

    def judge(self, results: Sequence[Measured], job: Job) -> Conclusion:
        thresholds = self.thresholds
        scan = judge(self.snapshot, results, job, thresholds, known=self._weights)
        unjudged = tuple(each.message for each in scan.unjudged)
        remarks: tuple[Remark, ...] = ()
        if grave := [finding for finding in scan.findings if finding.severity != "info"]:
            more = f" {text.counted(len(grave) - 1, 'more finding')}." if len(grave) > 1 else ""
            sentence = grave[0].message + more
            remarks = (remark(grave[0].message, scan.findings_by_row, self.row_of, "findings"),)
            remarks += (Remark(more.strip(), "findings"),) * bool(more)
        elif unjudged:
            sentence = "Nothing amiss was found, but not everything could be judged."
            sentence += f" {thresholds.caveat}"
        else:
            sentence = f"Every value has been read, and nothing is amiss. {thresholds.caveat}"
        return _Judged(
            scan.findings_by_row,
            sentence.rstrip(),
            unjudged=unjudged,
            remarks=remarks,
            results=scan.tensors,
            weights=scan.judged,
        )

    def conclude(self, conclusion: Conclusion) -> None:
        # The whole model, or a new threshold, may excuse what a tensor showed by itself.
        if not set(conclusion.findings).issuperset(self.findings):
            self.findings = []
            self.finding_counts[:] = 0
        super().conclude(conclusion)
        if isinstance(conclusion, _Judged):
            self.results, self._weights = list(conclusion.results), conclusion.weights

    def absorb_glance(self, row: int, glance: Glance) -> None:
        super().absorb_glance(row, glance)
        if glance.stats and not self.exact[row]:
            figures = _figures(glance.stats, self.snapshot.entries[self.names[row]])
            self.figures[row] = np.array(figures, np.float64)

    def _figures_of(self, result: Measured) -> Sequence[float | None]:
        return _figures((result.summary or Summary()).stats, result.entry)

    def _findings_in(self, results: Sequence[Measured]) -> Iterator[Sequence[Finding]]:
        clean = without_findings(results, self.thresholds)
        return (() if each.name in clean else self._findings_of(each) for each in results)

    def _findings_of(self, result: Measured) -> Sequence[Finding]:
        return findings_about(result, self.thresholds)

    def columns(self) -> Sequence[Column]:
        def statistic(title: str, name: str, width: int = 10) -> Column:
            return Column(
                Heading(title, width, True), partial(self._cell, name), partial(self.figure, name)
            )

        return (
            self._name_column(self._name_cell),
            self._text_column("dtype", self._type_name),
            self._shape_column(self._shape_cell),
            statistic("min", "min"),
            statistic("max", "max"),
            statistic("mean", "mean", 11),
            statistic("std", "std"),
            Column(Heading("", 8), self._spark_cell, None),
            statistic("NaN, Inf", "bad", 8),
            statistic("L2 norm", "l2_norm", 9),
        )

    def _type_name(self, row: int) -> str:
        return stored_type(self.snapshot.entries[self.names[row]])

    def _shape_cell(self, row: int) -> Cell:
        return Cell(text.shape(self.arrays[row].shape))

    def _spark_cell(self, row: int) -> Cell:
        return Cell(spark=self.glances.get(row, Glance()).spark)

    def _name_cell(self, row: int) -> Cell:
        name, badge = self.names[row], self.badge(row, row + 1)
        shown = f"{badge.text[0]} {name}" if badge.text else name
        return Cell(shown, name, badge.tone, aside=self.snapshot.entries[name].note)

    def _cell(self, name: str, row: int) -> Cell:
        result, glance, array = self.results[row], self.glances.get(row), self.arrays[row]
        if result is None and glance is None:
            return Cell()
        stats = result.summary and result.summary.stats if result else glance and glance.stats
        if not stats or not is_numeric(array.dtype):
            return figure(None)
        sampled = stats.count < array.size
        if name == "bad":
            return facts.count_cell(stats.nan_count + stats.inf_count, sampled, "critical")
        value = (
            facts.estimated_norm(stats, array.size) if name == "l2_norm" else getattr(stats, name)
        )
        cell = figure(value, sampled=sampled)
        is_packed = self.snapshot.entries[self.names[row]].packed
        return cell._replace(tone="muted") if is_packed else cell

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        rows = slice(node.start, node.stop)
        values, nbytes = int(self.sizes[rows].sum()), int(self.nbytes[rows].sum())
        told = f"{text.counted(node.stop - node.start, 'tensor')}, {text.counted(values, 'value')}"
        return (
            self._node_cell(node),
            Cell(text.quantity(values), told, "muted"),
            Cell(text.byte_size(nbytes), text.counted(nbytes, "byte"), "muted"),
        )

    def marks(self) -> Array:
        return np.select([self.finding_counts[:, 2] > 0, self.finding_counts[:, 1] > 0], [2, 1])

    def notable(self) -> Array:
        return np.asarray(self.finding_counts.any(axis=1))

    def sides(self, row: int) -> tuple[Side, ...]:
        return (Side("", self.arrays[row], labels=self.snapshot.entries[self.names[row]].labels),)

    def caption(self, row: int) -> str:
        array = self.arrays[row]
        parts = array.type_name, text.shape(array.shape), text.byte_size(array.nbytes)
        return " · ".join(filter(None, (*parts, self.snapshot.entries[self.names[row]].note)))

    def facts(self, row: int) -> Sequence[facts.Fact]:
        name, array = self.names[row], self.arrays[row]
        result, glance = self.results[row], self.glances.get(row)
        sharers = [other for other in self._sharing.get(array.backing.key, ()) if other != name]
        entry = self.snapshot.entries[name]
        are_codes = part_of(name, entry).purpose is Purpose.CODES
        codes = f"{entry.packed}'s packed codes" if entry.packed else "codes" * are_codes
        return [
            *facts.statistics_facts(array, result and result.summary, glance, codes),
            *facts.place_facts(place_in(Model(self.snapshot), name)),
            *facts.storage_facts(entry, sharers),
            *facts.preview_facts(array, glance),
        ]

    def summary(self) -> str:
        values, nbytes = int(self.sizes.sum()), int(self.nbytes.sum())
        counts = text.counted(len(self.names), "tensor"), text.counted(values, "value")
        return " · ".join((*counts, text.byte_size(nbytes), self.snapshot.format))


def _sharing(names: Sequence[str], arrays: Sequence[LazyArray]) -> dict[Hashable, list[str]]:
    """The names on each storage that has several."""
    sharing = defaultdict(list)
    for name, array in zip(names, arrays, strict=True):
        sharing[array.backing.key].append(name)
    return {key: group for key, group in sharing.items() if key is not None and len(group) > 1}


def _figures(stats: TensorStats, entry: Entry) -> Sequence[float | None]:
    """In the order of `FIGURES`. Packed codes get none, or they would set the map's scale."""
    size = entry.array.size
    if entry.packed:
        stats = TensorStats()
    norm, bad = facts.estimated_norm(stats, size), stats.nan_count + stats.inf_count
    return (
        stats.min,
        stats.max,
        stats.mean,
        stats.std,
        norm,
        stats.max_abs,
        stats.sparsity,
        bad,
        size,
    )
