"""The sheet of two snapshots: a row for each pair, and for each tensor that only one side has."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison import comparing, rules
from tensorloupe.comparison.pairing import Match, Pairing
from tensorloupe.comparison.pairs import Pair, measure_pairs
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference import Difference
from tensorloupe.measure.differencing import can_compare
from tensorloupe.measure.scaling import normalised
from tensorloupe.measure.subtraction import subtracted
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, is_integral, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.outline import Node, tree_order
from tensorloupe_app.gui.models import facts
from tensorloupe_app.gui.models.cells import Cell, Heading, figure
from tensorloupe_app.gui.models.grids import Mark
from tensorloupe_app.gui.models.sheet import (
    FITTED,
    NON_FINITE,
    Batch,
    Column,
    Conclusion,
    Measure,
    Sheet,
    Side,
)

_STATUSES = ("identical", "rounding", "close", "changed", "only in A", "only in B", "incomparable")
_IDENTICAL, _ONLY_A, _ONLY_B, _INCOMPARABLE = 0, 4, 5, 6


class _Row(NamedTuple):
    a: str | None
    b: str | None
    match: Match | None = None


class CompareSheet(Sheet):
    FIGURES = ("status", "rel_l2", "max_abs", "cosine", "changed", "share", "turn", "l2", "norm")
    MEASURES = (
        Measure("rel. L2", "rel_l2", is_share=True),
        Measure("max |Δ|", "max_abs"),
        Measure("‖B − A‖", "l2"),
        Measure("1 − cosine", "turn"),
        Measure("values changed", "share", is_share=True),
    )
    MARKS = (
        Mark("=", "border", "identical"),
        Mark("−", "removed", "only in A"),
        Mark("+", "added", "only in B"),
        Mark("≠", "warning", "not comparable"),
        NON_FINITE,
    )
    QUIET_MARK = 1
    ROWS_TITLE = "Pairs"
    TREE_HEADINGS = (Heading("change", 13, True),)
    SORTED_BY = "rel. L2"

    def __init__(self, pairing: Pairing) -> None:
        a, b = pairing.a, pairing.b
        found = [_Row(match.a, match.b, match) for match in pairing.matches]
        found += [_Row(name, None) for name in pairing.only_a]
        found += [_Row(None, name) for name in pairing.only_b]
        labels = [row.b or "" if row.a is None else row.a for row in found]
        order = tree_order(labels)
        self._rows = [found[at] for at in order]
        names = [labels[at] for at in order]
        arrays = [
            row.match.left if row.match else (b if row.a is None else a).entries[name].array
            for row, name in zip(self._rows, names, strict=True)
        ]
        super().__init__([a, b], names, arrays)
        self.pairing = pairing
        self._paired_rows = np.argsort(order)[: len(pairing.matches)].tolist()
        # Counters would swamp the weights beside them in a layer's change.
        self._rolls_up = np.array([not is_integral(array.dtype) for array in arrays], bool)
        self._longest_bar = 0.0
        for at, row in enumerate(self._rows):
            if row.match is None:
                self.figure("status")[at] = _ONLY_B if row.a is None else _ONLY_A

    def unmeasured(self) -> list[int]:
        return [row for row in self._paired_rows if self.results[row] is None]

    def measure(self, rows: Sequence[int], job: Job) -> Iterator[Pair]:
        return measure_pairs([m for row in rows if (m := self._rows[row].match)], None, job)

    def judge(self, results: Sequence[Pair], job: Job) -> Conclusion:
        pairs = (results[row] for row in self._paired_rows)
        comparison = comparing.conclude(self.pairing, pairs, job)
        brief = f"{comparison.verdict} · {comparison.tally}"
        return Conclusion(comparison.findings, comparison.sentence, brief)

    def absorb(self, batch: Batch) -> None:
        super().absorb(batch)
        changes = self.figure("rel_l2")[self._rolls_up]
        # One tensor that changed a hundredfold must not flatten every other bar.
        self._longest_bar = min(float(np.fmax.reduce(changes, initial=0.0)), 1.0)

    def _figures_of(self, result: Pair) -> Sequence[float | None]:
        status, d = _STATUSES.index(result.status), result.difference
        if d is None:
            return status, *[None] * (len(self.FIGURES) - 1)
        changed, turn = d.changed.total, None if d.cosine is None else 1 - d.cosine
        share = changed / d.size if d.size else None
        return status, d.rel_l2, d.max_abs, d.cosine, changed, share, turn, d.l2_distance, d.norm_a

    def _findings_of(self, result: Pair) -> Sequence[Finding]:
        return rules.findings_about(result)

    def columns(self) -> Sequence[Column]:
        def measured(heading: Heading, name: str, cell: Callable[[Difference], Cell]) -> Column:
            return Column(heading, partial(self._cell, cell), partial(self.figure, name))

        change = measured(
            Heading("rel. L2", 10, True), "rel_l2", lambda d: facts.share_cell(d.rel_l2)
        )
        return (
            Column(
                Heading("name", 0),
                lambda row: Cell(self.names[row]),
                lambda: np.arange(len(self.names), dtype=float),
            ),
            Column(Heading("status", 12), self._status_cell, partial(self.figure, "status")),
            change._replace(key=self._gravity),
            measured(Heading("max |Δ|", 10, True), "max_abs", lambda d: figure(d.max_abs)),
            measured(Heading("cosine", 9, True), "cosine", lambda d: facts.cosine_cell(d.cosine)),
            measured(Heading("changed", 11, True), "changed", lambda d: figure(d.changed.total)),
            Column(
                Heading("shape", FITTED, True),
                lambda row: Cell(self._shapes(row)),
                lambda: self.sizes,
            ),
            Column(
                Heading("dtype", FITTED),
                lambda row: Cell(self._types(row), tone="muted"),
                lambda: self.text_key(map(self._types, range(len(self.names)))),
            ),
        )

    def _cell(self, cell: Callable[[Difference], Cell], row: int) -> Cell:
        pair = self.results[row]
        return cell(pair.difference) if pair and pair.difference else Cell()

    def _status_cell(self, row: int) -> Cell:
        code = self.figure("status")[row]
        if math.isnan(code):
            return Cell()
        status, badge = _STATUSES[int(code)], self.badge(row, row + 1)
        if badge.text:
            return Cell(f"{badge.text[0]} {status}", status, badge.tone)
        return Cell(status, tone=facts.STATUS_TONES.get(status, "text"))

    def _gravity(self) -> Array:
        """Critical, incomparable and undefined pairs ahead of the largest relative change."""
        status, change = self.figure("status"), self.figure("rel_l2")
        undefined = np.isnan(change) & (self.figure("changed") > 0)
        cases = [
            self.finding_counts[:, 2] > 0,
            status == _INCOMPARABLE,
            undefined,
            status == _IDENTICAL,
        ]
        return np.select([*cases, status >= _ONLY_A], [np.inf, 1.7e308, 1.6e308, -2, -1], change)

    def _shapes(self, row: int) -> str:
        return " → ".join(dict.fromkeys(text.shape(s.array.shape) for s in self.sides(row)[:2]))

    def _types(self, row: int) -> str:
        return " → ".join(dict.fromkeys(s.array.backing.type_name for s in self.sides(row)[:2]))

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        rows = slice(node.start, node.stop)
        name = Cell(node.label, None if node.children else self.names[node.start])
        status = self.figure("status")[rows]
        low, high = status.min(), status.max()  # NaN while any of them is still unknown.
        if low == high and (word := _STATUSES[int(low)]) in facts.STATUS_TONES:
            tone = facts.STATUS_TONES[word]
            sign = {"only in A": "− ", "only in B": "+ "}.get(word)
            return name._replace(text=sign + name.text, tone=tone) if sign else name, Cell(
                word, tone=tone
            )
        counted = self._rolls_up[rows] if self._rolls_up[rows].any() else slice(None)
        with np.errstate(all="ignore"):
            moved, size = (
                normalised(np.nan_to_num(self.figure(f)[rows][counted]))[1] for f in ("l2", "norm")
            )
            change = float(
                np.divide(moved, size) if node.children else self.figure("rel_l2")[node.start]
            )
        if not math.isfinite(change) or not change:
            return name, Cell("…" if math.isnan(low) else "differs", tone="muted")
        bar = min(change / (self._longest_bar or change), 1.0)
        return name, facts.share_cell(change, sampled=math.isnan(low))._replace(bar=bar)

    def marks(self) -> Array:
        status = self.figure("status")
        undefined = np.isnan(self.figure("rel_l2")) & (self.figure("changed") > 0)
        cases = [self.finding_counts[:, 2] > 0, (status == _INCOMPARABLE) | undefined]
        cases += [status == _ONLY_B, status == _ONLY_A, status == _IDENTICAL]
        return np.select(cases, [5, 4, 3, 2, 1])

    def notable(self) -> Array:
        return np.asarray(self.figure("status") != _IDENTICAL)

    def sides(self, row: int) -> tuple[Side, ...]:
        name_a, _, match = self._rows[row]
        if match is None:
            return (Side("B" if name_a is None else "A", self.arrays[row]),)
        both = Side("A", match.left), Side("B", match.right)
        if can_compare(match.left, match.right) and is_numeric(match.left.dtype):
            return *both, Side("B − A", subtracted(match.left, match.right), is_difference=True)
        return both

    def caption(self, row: int) -> str:
        return " · ".join(
            filter(None, (self._status_cell(row).full, self._types(row), self._shapes(row)))
        )

    def facts(self, row: int) -> Sequence[facts.Fact]:
        (name_a, name_b, match), pair = self._rows[row], self.results[row]
        told = [
            facts.Fact("Exact difference" if match else "Not paired"),
            facts.Fact("status", self._status_cell(row)),
        ]
        if pair and pair.difference:
            told += facts.difference_facts(pair, pair.difference)
        elif pair and pair.unreadable:
            told.append(facts.Fact("because", Cell(pair.reason)))
        elif match is None:
            told += facts.statistics_facts(self.arrays[row], None, self.glances.get(row))
        for title, name, snapshot in zip("AB", (name_a, name_b), self.snapshots, strict=True):
            if name is not None:
                told += facts.storage_facts(snapshot.entries[name], (), title)
        return told

    def summary(self) -> str:
        pairs = text.counted(len(self.pairing.matches), "pair")
        return f"{pairs} · {self.conclusion.brief}" if self.conclusion else pairs
