"""The sheet of two snapshots: a row for each pair, and for each tensor that only one side has."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tensorloupe.comparison import pipeline
from tensorloupe.comparison.faults.single import findings_about
from tensorloupe.comparison.pairs.pair import Pair, measure_pairs
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.rule_files.patterns import patterns_of
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence, tally
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.magnitudes import normalised
from tensorloupe.report.view.figures import PAIR_FIGURES, Figure
from tensorloupe.report.view.marks import (
    PAIR_MARKS,
    QUIET_MARKS,
    STATUSES,
    UNDEFINED,
    pair_marks,
)
from tensorloupe.report.view.rows import PairRow, labels_of, rows_of, set_aside
from tensorloupe.report.view.scales import RELATIVE_CHANGE, Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, is_integral
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.outline import Node, tree_order
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets import facts
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.pair_details import (
    pairing_facts,
    remarks_about,
    sides_of,
    stored_facts,
)
from tensorloupe_app.gui.sheets.sheet import Batch, Column, Conclusion, Order, Sheet, Side

_IDENTICAL, _ROUNDING, _CHANGED, _BOOKKEEPING, _ONLY_A, _INCOMPARABLE = map(
    STATUSES.index, ("identical", "rounding", "changed", "bookkeeping", "only in A", "incomparable")
)
_STYLES: dict[str, tuple[int, Callable[[float | None], Cell]]] = {
    "share": (10, facts.share_cell),
    "number": (10, figure),
    "cosine": (9, facts.cosine_cell),
    "count": (11, figure),
}
"""The width of a column in characters, and its cells."""

_VERDICT_TONES: dict[str, Tone] = {"different": "text", "undecided": "warning"}


class CompareSheet(Sheet):
    FIGURES = ("status", *(each.name for each in PAIR_FIGURES), "share", "turn", "l2", "norm")
    MEASURES = (
        RELATIVE_CHANGE,
        Measure("max |Δ|", "max_abs"),
        Measure("‖B − A‖", "l2"),
        Measure("1 − cosine", "turn"),
        Measure("values changed", "share", is_share=True),
    )
    MARKS = tuple(mark for mark in PAIR_MARKS if mark is not UNDEFINED)
    QUIET_MARKS = QUIET_MARKS
    ROWS_TITLE = "Pairs"
    TREE_HEADINGS = (Heading("change", 13, True),)
    SORTED_BY = "rel. L2"

    def __init__(self, pairing: Pairing, in_order: Order = tree_order) -> None:
        self._in_order = in_order
        found = rows_of(pairing)
        labels = labels_of(found)
        order, aside = in_order(labels), set_aside(found, labels)
        order.sort(key=aside.__contains__)
        self._rows = [found[at] for at in order]
        names = [labels[at] for at in order]
        arrays = [row.arrays[0] for row in self._rows]
        super().__init__([pairing.a, pairing.b], names, arrays, len(names) - len(aside))
        self.pairing = pairing
        self.patterns = patterns_of(m for m in pairing.matches if m.how != "rule")
        self.comparison: Comparison | None = None
        """Once there is a conclusion."""
        self._paired_rows = np.argsort(order)[: len(pairing.matches)].tolist()
        # Counters would swamp the weights beside them in a layer's change.
        self._rolls_up = np.array([not is_integral(array.dtype) for array in arrays], bool)
        self._longest_bar = 0.0
        self.searched = [
            name if row.b in (None, name) else f"{name}\n{row.b}"
            for name, row in zip(names, self._rows, strict=True)
        ]
        self._undecided: dict[int, int] = {}
        """The status that each of these rows gets, unless the values find it a partner."""
        for at, row in enumerate(self._rows):
            if row.match is None and (row.excuse or not pairing.inferring):
                self.figure("status")[at] = STATUSES.index(row.lone_status)
            elif row.match is None:
                self._undecided[at] = STATUSES.index(row.lone_status)
            if row.a is not None and self.row_of.setdefault(row.a, at) != at:
                self._more_rows.setdefault(row.a, []).append(at)
        for at, row in enumerate(self._rows):  # So that a selection survives swapping the sides.
            if row.b is not None:
                self.row_of.setdefault(row.b, at)

    @property
    def sentence(self) -> str:
        if not self._undecided:
            return super().sentence
        left = text.counted(len(self._undecided), "tensor")
        return f"The names leave {left} without a partner. Pairing by values has yet to end."

    @property
    def headline(self) -> tuple[str, Tone]:
        if not (self.conclusion and self.comparison):
            return "", "text"
        findings, verdict = self.comparison.findings, self.comparison.verdict
        is_grave = any(finding.severity == "critical" for finding in findings[:1])
        return verdict.capitalize(), "critical" if is_grave else _VERDICT_TONES.get(
            verdict, "added"
        )

    @property
    def embedding(self) -> int | None:
        moved = self.conclusion and self.comparison and self.comparison.moved_rows
        return self.row_of[moved.match.label] if moved else None

    def conclude(self, conclusion: Conclusion) -> None:
        super().conclude(conclusion)
        self.figure("status")[list(self._undecided)] = list(self._undecided.values())
        self._undecided = {}

    def stored_name(self, row: int) -> str:
        return self._rows[row].name

    def counterparts(self, row: int) -> PairRow:
        """Its name in A and in B, where it has one, and their match."""
        return self._rows[row]

    def unmeasured(self) -> list[int]:
        return [row for row in self._paired_rows if self.results[row] is None]

    def measure(self, rows: Sequence[int], job: Job) -> Iterator[Pair]:
        return measure_pairs([m for row in rows if (m := self._rows[row].match)], None, job)

    def judge(self, results: Sequence[Pair], job: Job) -> Conclusion:
        pairs = (results[row] for row in self._paired_rows)
        self.comparison = comparison = pipeline.conclude(self.pairing, pairs, None, job)
        brief = f"{comparison.verdict} · {tally(comparison.pairing, comparison.pairs)}"
        anew = self._anew(comparison)
        remarks = tuple(remarks_about(comparison, (anew or self).row_of))
        return Conclusion(comparison.findings, sentence(comparison), brief, anew, remarks=remarks)

    def _anew(self, comparison: Comparison) -> "CompareSheet | None":
        """The sheet of the final pairing, unless that is the one that the names gave."""
        final = comparison.pairing
        if (
            set(final.matches) == set(self.pairing.matches)
            and final.excused == self.pairing.excused
        ):
            return None
        sheet = CompareSheet(final, self._in_order)
        sheet.comparison = comparison
        by_match = {pair.match: pair for pair in comparison.pairs}
        sheet.absorb(
            sheet.batch_of(sheet._paired_rows, [by_match[match] for match in final.matches])
        )
        return sheet

    def absorb(self, batch: Batch) -> None:
        super().absorb(batch)
        changes = self.figure("rel_l2")[self._rolls_up]
        # One tensor that changed a hundredfold must not flatten every other bar.
        self._longest_bar = min(float(np.fmax.reduce(changes, initial=0.0)), 1.0)

    def _figures_of(self, result: Pair) -> Sequence[float | None]:
        status, d = STATUSES.index(result.status), result.difference
        if d is None:
            return status, *[None] * (len(self.FIGURES) - 1)
        changed, turn = d.changed.total, None if d.cosine is None else 1 - d.cosine
        share = changed / d.size if d.size else None
        return status, *(each.of(d) for each in PAIR_FIGURES), share, turn, d.l2_distance, d.norm_a

    def _findings_of(self, result: Pair) -> Sequence[Finding]:
        return findings_about(result)

    def columns(self) -> Sequence[Column]:
        def measured(each: Figure) -> Column:
            width, cell = _STYLES[each.style]
            shown = partial(self._cell, lambda d: cell(each.of(d)))
            return Column(
                Heading(each.short_title, width, True), shown, partial(self.figure, each.name)
            )

        rows, (change, *others) = self._rows, map(measured, PAIR_FIGURES)
        return (
            self._name_column(lambda row: Cell(self.names[row])),
            Column(Heading("status", 12), self._status_cell, partial(self.figure, "status")),
            change._replace(key=self._gravity),
            *self._counterpart_columns(),
            *others,
            self._shape_column(lambda row: Cell(rows[row].shapes)),
            self._text_column("dtype", lambda row: rows[row].types),
        )

    def _counterpart_columns(self) -> Iterator[Column]:
        """Only where something is renamed or transformed."""
        rows = self._rows
        if any(match.transforms for match in self.pairing.matches):
            yield self._text_column("transforms", lambda row: rows[row].transforms)
        if any(row.is_renamed for row in rows):
            yield self._text_column("name in B", lambda row: m.b if (m := rows[row].match) else "")

    def _cell(self, cell: Callable[[Difference], Cell], row: int) -> Cell:
        pair = self.results[row]
        return cell(pair.difference) if pair and pair.difference else Cell()

    def _status_cell(self, row: int) -> Cell:
        code = self.figure("status")[row]
        if math.isnan(code):
            return Cell("not paired yet", tone="muted") if row in self._undecided else Cell()
        status, badge = STATUSES[int(code)], self.badge(row, row + 1)
        if code == _BOOKKEEPING and not badge.text:
            return Cell(self._rows[row].excused_as, tone="muted")
        if badge.text:  # "✖ identical" would be a riddle.
            told = self._faults.get(row, status) if code < _CHANGED else status
            return Cell(f"{badge.text[0]} {told}", status, badge.tone)
        return Cell(status, tone=facts.STATUS_TONES.get(status, "text"))

    def _gravity(self) -> Array:
        """Critical, incomparable and undefined pairs ahead of changed, then rounded ones."""
        status, change = self.figure("status"), self.figure("rel_l2")
        undefined = np.isnan(change) & (self.figure("changed") > 0)
        cases = [
            self.finding_counts[:, 2] > 0,
            status == _INCOMPARABLE,
            undefined,
            status == _IDENTICAL,
        ]
        return np.select(
            [*cases, status >= _ONLY_A, status == _BOOKKEEPING, status < _CHANGED],
            [np.inf, 1.7e308, 1.6e308, -2, -1, -3, -1 / (2 + change)],
            change,
        )

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        rows = slice(node.start, node.stop)
        name = self._node_cell(node)
        status = self.figure("status")[rows]
        low, high = status.min(), status.max()  # NaN while any of them is still unknown.
        if low == high == _BOOKKEEPING:
            return name, Cell(self._rows[node.start].excused_as, tone="muted")
        if low == high and (word := STATUSES[int(low)]) in facts.STATUS_TONES:
            tone = facts.STATUS_TONES[word]
            if sign := {"only in A": "− ", "only in B": "+ "}.get(word):
                name = name._replace(text=sign + name.text, tone=tone)
            return name, Cell(word, tone=tone)
        counted = self._rolls_up[rows] if self._rolls_up[rows].any() else slice(None)
        with np.errstate(all="ignore"):
            moved, size = (
                normalised(np.nan_to_num(self.figure(f)[rows][counted]))[1] for f in ("l2", "norm")
            )
            change = float(
                np.divide(moved, size) if node.children else self.figure("rel_l2")[node.start]
            )
        if not math.isfinite(change) or not change:
            is_equal = high <= _ROUNDING and not self.figure("changed")[rows].any()
            word = "…" if math.isnan(low) else "equal values" if is_equal else "differs"
            if high == _INCOMPARABLE and np.isin(status, (_IDENTICAL, _BOOKKEEPING, high)).all():
                word = "partly compared"
            return name, Cell(word, tone="muted")
        bar = min(change / (self._longest_bar or change), 1.0)
        return name, facts.share_cell(change, sampled=math.isnan(low))._replace(bar=bar)

    def marks(self) -> Array:
        """A change of no finite share is marked as not comparable, which keeps the legend short."""
        status, change, changed = map(self.figure, ("status", "rel_l2", "changed"))
        marks = pair_marks(status, change, changed, self.finding_counts[:, 2] > 0)
        return np.asarray(marks - (marks > PAIR_MARKS.index(UNDEFINED) + 1))

    def notable(self) -> Array:
        quiet = np.isin(self.figure("status"), (_IDENTICAL, _BOOKKEEPING))
        return np.asarray(~quiet | self.finding_counts[:, 1:].any(axis=1))

    def sides(self, row: int) -> tuple[Side, ...]:
        return sides_of(self._rows[row])

    def caption(self, row: int) -> str:
        own = self._rows[row]
        if own.match and own.match.obstacle:
            return f"{self._status_cell(row).text} · {own.match.obstacle}"
        told = self._status_cell(row).text, own.types, own.shapes, own.transforms
        return " · ".join(filter(None, (*told, f"in B {own.b}" * own.is_renamed)))

    def facts(self, row: int) -> Sequence[facts.Fact]:
        own, pair = self._rows[row], self.results[row]
        title = "Not compared" if pair and pair.is_open else "Exact difference"
        told = [
            facts.Fact(title if own.match else "Not paired"),
            facts.Fact("status", self._status_cell(row)),
            *pairing_facts(own),
        ]
        if pair and pair.difference:
            told += facts.difference_facts(pair.difference, pair.match.left.shape, pair)
        elif pair and pair.is_open:
            told.append(facts.Fact("because", Cell(pair.reason)))
        elif own.match is None:
            told += facts.statistics_facts(self.arrays[row], None, self.glances.get(row))
        return [*told, *stored_facts(own, self.pairing)]

    def summary(self) -> str:
        pairs = text.counted(len(self.pairing.matches), "pair")
        return f"{pairs} · {self.conclusion.brief}" if self.conclusion else pairs
