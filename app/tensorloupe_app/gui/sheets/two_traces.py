"""The sheet of two traces: a row for each link in the order of execution, then the lone values."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.traces.pipeline import compare_traces
from tensorloupe.comparison.traces.result import Link, Standing, TraceComparison
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.subtraction import subtracted
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.calls import Phase
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.outline import Node
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.sheets.courses import Course, token_text
from tensorloupe_app.gui.sheets.facts import STATUS_TONES, Fact, share_cell, storage_facts
from tensorloupe_app.gui.sheets.remarks import Remark
from tensorloupe_app.gui.sheets.sheet import Column, Conclusion, Sheet, Side

_STANDINGS: dict[Standing, tuple[str, Tone]] = {
    "identical": ("identical", "muted"),
    "rounding": ("rounding", "accent"),
    "harmless": ("undone later", "removed"),
    "changed": ("downstream", "warning"),
    "apart": ("beyond rounding", "critical"),
}
"""The gravest last."""
assert set(_STANDINGS) == set(get_args(Standing))
_VERDICT_TONES: dict[str, Tone] = {"different": "critical", "undecided": "warning"}
_ERROR = Measure("error", "error", is_share=True)
_PARAGRAPH = 240
_ROOT = "the model's own code"


class TwoTracesSheet(Sheet):
    """It has no rows until it is given a comparison, since only the values tell what is paired."""

    FIGURES = ("standing", "error", "worst", "expected", "limit")
    MEASURES = (_ERROR,)
    MARKS = ()
    IS_MODEL = False
    ROWS_TITLE = "Pairs"
    TREE_HEADINGS = (Heading("error", 10, True),)

    def __init__(
        self, a: Snapshot, b: Snapshot, rules: Rules, comparison: TraceComparison | None = None
    ) -> None:
        self._rules, self.comparison = rules, comparison
        self.links = links = comparison.links if comparison else ()
        self._lone = [
            (side, name)
            for side, own in enumerate(comparison.only if comparison else ())
            for name in own
        ]
        names = [*_names(links), *(f"only in {'AB'[side]}/{name}" for side, name in self._lone)]
        lone = [(a, b)[side].entries[name].array for side, name in self._lone]
        super().__init__([a, b], names, [*(link.left for link in links), *lone])
        self.searched = [f"{name}\n{self.name_in(1, row)}" for row, name in enumerate(names)]
        self.exact[:] = True
        self._courses: dict[tuple[int, Phase], list[int]] = {}
        for row, link in enumerate(links):
            standing = list(_STANDINGS).index(link.standing)
            self.figures[row] = standing, link.error, link.worst, link.expected, link.limit
            self._courses.setdefault((link.number, link.phase), []).append(row)
        for side in (0, 1):  # So that a selection survives swapping the sides.
            for row in range(len(names)):
                self.row_of.setdefault(self.name_in(side, row) or names[row], row)
        found = comparison and comparison.divergence
        self._parted = links.index(found.link) if found and found.link in links else None

    @property
    def is_provisional(self) -> bool:
        return self.comparison is None

    @property
    def about(self) -> str:
        runtimes = [s.trace.runtime or s.format for s in self.snapshots if s.trace]
        return f"two traces · {' against '.join(dict.fromkeys(runtimes))}"

    @property
    def sentence(self) -> str:
        return self.comparison.summary if self.comparison else "The runs are not compared yet."

    @property
    def headline(self) -> tuple[str, Tone]:
        if self.comparison is None:
            return "", "text"
        verdict = self.comparison.verdict
        return verdict.capitalize(), _VERDICT_TONES.get(verdict, "added")

    @property
    def remarks(self) -> Sequence[Remark]:
        if self.comparison is None:
            return (Remark(self.sentence),)
        first, found = Remark(self.comparison.headline), self.comparison.divergence
        if found and self._parted is not None:
            first = first._replace(target=(self.names[self._parted],), anchor=found.a)
        paragraphs: list[str] = []
        for words in self.comparison.details:  # Only three lines show at first.
            if paragraphs and len(paragraphs[-1]) + len(words) < _PARAGRAPH:
                paragraphs[-1] += f" {words}"
            else:
                paragraphs.append(words)
        return first, *map(Remark, paragraphs)

    def unmeasured(self) -> list[int]:
        return []

    def measure(self, rows: Sequence[int], job: Job) -> Iterator[Any]:
        return iter(())

    def judge(self, results: Sequence[Any], job: Job) -> Conclusion:
        a, b = self.snapshots
        found = compare_traces(a, b, self._rules, job)
        sheet = TwoTracesSheet(a, b, self._rules, found)
        return Conclusion(found.findings, found.summary, found.verdict, sheet)

    def _figures_of(self, result: Any) -> Sequence[float | None]:
        return ()

    def _findings_of(self, result: Any) -> Sequence[Finding]:
        return ()

    def link(self, row: int) -> Link | None:
        return self.links[row] if row < len(self.links) else None

    def name_in(self, side: int, row: int) -> str | None:
        if link := self.link(row):
            return (link.a, link.b)[side]
        own, name = self._lone[row - len(self.links)]
        return name if own == side else None

    def token(self, token: int) -> str:
        return token_text(token, [snapshot.trace for snapshot in self.snapshots])

    def passes(self) -> Sequence[tuple[int, Phase]]:
        found = self.comparison and self.comparison.divergence
        return sorted(
            self._courses, key=lambda key: not found or key != (found.number, found.phase)
        )

    def course(self, number: int, phase: Phase) -> Course:
        rows = np.array(self._courses[number, phase])
        links = [self.links[row] for row in rows.tolist()]
        figures, mark = self.figure("error")[rows], None
        found = self.comparison and self.comparison.divergence
        if found and (found.number, found.phase) == (number, phase):
            # A weight's gradient shows in no link, so its module's last one stands in.
            own = [at for at, link in enumerate(links) if link.modules[0] == found.a]
            if found.link in links:
                own = [links.index(found.link)]
                figures[own] = found.error  # Of the worst token, if only a few are hit.
            mark = (own[-1], found.a or _ROOT) if own else None
        return Course(
            number,
            phase,
            _ERROR,
            rows,
            figures,
            [_STANDINGS[link.standing][1] for link in links],
            [link.modules[0] for link in links],
            band=(self.figure("expected")[rows], self.figure("limit")[rows]),
            mark=mark,
            keys=[(tone, words) for words, tone in _STANDINGS.values()],
        )

    def describe(self, row: int) -> str:
        link = self.links[row]
        figures = f"error {text.percent(link.error)}, expected {text.percent(link.expected)}"
        return " · ".join((self.names[row], self._standing(row).text, figures))

    def _standing(self, row: int) -> Cell:
        if link := self.link(row):
            words, tone = _STANDINGS[link.standing]
            return Cell(f"✖ {words}" if row == self._parted else words, words, tone)
        words = f"only in {'AB'[self._lone[row - len(self.links)][0]]}"
        return Cell(words, tone=STATUS_TONES[words])

    def _share(self, name: str, row: int) -> Cell:
        share = float(self.figure(name)[row])
        if math.isinf(share):
            return Cell("not finite", tone="critical")
        return Cell() if math.isnan(share) else share_cell(share)

    def columns(self) -> Sequence[Column]:
        def share(title: str, name: str) -> Column:
            return Column(
                Heading(title, 10, True), partial(self._share, name), partial(self.figure, name)
            )

        def of_link(title: str, told: Callable[[Link], str]) -> Column:
            return self._text_column(title, lambda row: told(k) if (k := self.link(row)) else "")

        renamed = any(link.a != link.b for link in self.links)
        return (
            self._name_column(lambda row: Cell(self.names[row])),
            Column(Heading("status", 15), self._standing, partial(self.figure, "standing")),
            share("error", "error"),
            share("expected", "expected"),
            share("worst token", "worst"),
            *[of_link("name in B", lambda link: link.b)] * renamed,
            self._shape_column(lambda row: Cell(text.shape(self.arrays[row].shape))),
        )

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        """A layer has the error of the last of its gravest values."""
        standings = self.figure("standing")[node.start : node.stop][::-1]
        if np.isnan(standings).all():
            return self._node_cell(node), Cell()
        row = node.stop - 1 - int(np.nanargmax(standings))
        standing = self.links[row].standing
        tone = "muted" if standing == "rounding" else _STANDINGS[standing][1]
        cell = Cell("identical") if standing == "identical" else self._share("error", row)
        return self._node_cell(node), cell._replace(tone=tone)

    def marks(self) -> Array:
        return np.zeros(len(self.names), int)

    def notable(self) -> Array:
        return np.asarray(self.figure("standing") != 0)

    def sides(self, row: int) -> tuple[Side, ...]:
        if (link := self.link(row)) is None:
            return (Side("AB"[self._lone[row - len(self.links)][0]], self.arrays[row]),)
        tokens = (0, tuple(map(self.token, link.tokens))) if link.tokens else None
        across = "vocabulary" if link.is_logits else "channels"
        side = partial(Side, tokens=tokens, axes=("tokens", across) if tokens else ())
        gap = subtracted(link.left, link.right)
        return side("A", link.left), side("B", link.right), side("B − A", gap, True)

    def caption(self, row: int) -> str:
        told = [self._standing(row).text, text.shape(self.arrays[row].shape)]
        if link := self.link(row):
            told += [f"in B {link.b}" * (link.a != link.b), link.layout]
        return " · ".join(filter(None, told))

    def facts(self, row: int) -> Sequence[Fact]:
        link = self.link(row)
        told = [
            Fact("Error by token" if link else "Not paired"),
            Fact("status", self._standing(row)),
        ]
        if link:
            titles = {"error": "median", "worst": "worst", "expected": "expected", "limit": "limit"}
            told += (Fact(title, self._share(name, row)) for name, title in titles.items())
            told.append(Fact("paired by", Cell(link.how)))
            told += [Fact("layout", Cell(link.layout))] * bool(link.layout)
        for side, snapshot in enumerate(self.snapshots):
            if name := self.name_in(side, row):
                heading, *stored = storage_facts(snapshot.entries[name], (), "AB"[side])
                made = [Fact("made by", Cell(link.modules[side] or _ROOT))] if link else []
                told += [heading, Fact("name", Cell(name)), *made, *stored]
        return told

    def summary(self) -> str:
        if self.comparison is None:
            return "two traces"
        pairs = text.counted(len(self.links), "pair of values", "pairs of values")
        return f"{pairs} · {self.comparison.verdict}"


def _names(links: Sequence[Link]) -> Iterator[str]:
    """A's. A fused value has several links, which are numbered."""
    counts, seen = Counter(link.a for link in links), Counter[str]()
    for link in links:
        seen[link.a] += 1
        yield f"{link.a} ({seen[link.a]} of {counts[link.a]})" if counts[link.a] > 1 else link.a
