"""A finished survey of several models, in rows and curves. The worker builds it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.kinship.recipes import Block, Recipe
from tensorloupe.kinship.result import Survey
from tensorloupe.kinship.sums import Sums
from tensorloupe.report.view import survey as view
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.names import natural_key
from tensorloupe_app.gui.sheets.cells import SEVERITY_MARKS, Cell, Heading
from tensorloupe_app.gui.sheets.facts import share_cell, size_cell
from tensorloupe_app.gui.sheets.remarks import Remark

DISTANCE = Measure("distance from the base", "rel_l2", is_share=True)
WEIGHTED = Measure("weighted error", "weighted_rel_l2", is_share=True)
_COSINE = Measure("cosine of the updates", "cosine", signed=True)
_COEFFICIENT = Measure("coefficient", "coefficient", signed=True)
_COLOURS = 7
"""So many styles further on, a curve has the same colour, and dashes."""


class Course(NamedTuple):
    """One curve over the layers."""

    name: str
    figures: Array
    pair: tuple[int, int]
    """The models that it sets against each other."""
    style: int


class Chart(NamedTuple):
    measure: Measure
    courses: list[Course]


class KinSheet:
    def __init__(self, survey: Survey) -> None:
        self.survey, members = survey, survey.members
        self.snapshots = tuple(each.snapshot for each in members if each.snapshot)
        self.labels = view.labels_of(survey)
        self.order = [n for n in view.clustered(survey.distances) if members[n].snapshot]
        self.moved = [n for n in self.order if members[n].relation in ("tuned", "merged")]
        self.quantized = [n for n, each in enumerate(members) if each.relation == "quantized"]
        self.tree = list(view.descent(survey))
        self.wholes = [survey.whole(n) for n in range(len(members))]
        self.headline, self.advice = view.headline(survey), view.advice(survey)
        told = [sentence for _, sentence in view.sentences(survey)]
        told += self.advice[:1] if self.advice else ()
        self.remarks = [Remark(each) for each in told + [view.NOT_QUALITY] * bool(self.quantized)]

        self.names = [slot.name for slot in survey.sums.slots]
        self.by_name = sorted(range(len(self.names)), key=lambda at: natural_key(self.names[at]))
        self._related = [n for n, _ in self.tree if survey.parents(n)]
        self.farthest = np.fmax.reduce(survey.sums.errors()[:, self._related], 1, initial=np.nan)
        self.layers = list(map(str, survey.by_layer))
        self.charts = dict(self._charts()) if self.layers[1:] and self._related else {}

    @property
    def sentence(self) -> str:
        return " ".join([self.headline, *(each.words for each in self.remarks)])

    def sums(self, slot: int | None) -> Sums:
        """Of one tensor, or of all."""
        own, at = self.survey.sums, slice(slot, None if slot is None else slot + 1)
        return Sums(own.slots[at], own.has[at], own.squares[at], own.gaps[at], own.weighted[at])

    def _charts(self) -> Iterator[tuple[str, Chart]]:
        layers, labels = list(self.survey.by_layer.values()), self.labels
        tables = {DISTANCE: np.array([each.distances()[0] for each in layers])}
        if self.survey.is_weighted:
            tables[WEIGHTED] = np.array([each.weighted_errors() for each in layers])
        for measure, table in tables.items():
            courses = [Course(labels[n], table[:, n], (0, n), n - 1) for n in self._related]
            yield measure.title, Chart(measure, courses)
        for recipe in self.survey.recipes:
            courses = list(self._coefficients(recipe))
            yield f"recipe of {labels[recipe.model]}", Chart(_COEFFICIENT, courses)
        cosines = np.array([each.cosines() for each in layers])
        for own in sorted(self.moved) if self.moved[1:] else ():
            others = (n for n in self.moved if n != own)
            courses = [Course(labels[n], cosines[:, own, n], (own, n), n - 1) for n in others]
            yield f"cosine with {labels[own]}", Chart(_COSINE, courses)

    def _coefficients(self, recipe: Recipe) -> Iterator[Course]:
        layers, unknown = self.survey.by_layer, np.full(len(self.labels), np.nan)
        kinds = sorted({block.kind for block in recipe.by_block if block.layer is not None})
        kinds = [kind for kind in kinds if kind != "other"] or kinds
        for parent in recipe.parents:
            name, pair = self.labels[parent], (parent, recipe.model)
            for turn, kind in enumerate(kinds):
                figures = [recipe.by_block.get(Block(n, kind), unknown)[parent] for n in layers]
                yield Course(
                    f"{name}, {kind}", np.array(figures), pair, parent - 1 + turn * _COLOURS
                )
            if not kinds:
                yield Course(
                    name, np.full(len(layers), recipe.coefficients[parent]), pair, parent - 1
                )

    def models(self, slot: int | None) -> tuple[list[Heading], list[list[Cell]]]:
        """The tree of descent, with the figures of one tensor or of the whole."""
        headings = [Heading("model", 0), Heading("relation", 11), Heading("from", 0)]
        headings += [Heading("size" if slot is None else "stored as", 10, True)]
        headings += [Heading("bits", 6, True), Heading("distance", 18, True)]
        headings += [Heading("weighted error", 18, True)] * self.survey.is_weighted
        sums = self.sums(slot)
        errors = [sums.distances()[0], *[sums.weighted_errors()] * self.survey.is_weighted]
        tops = [np.nan_to_num(each[self._related]).max(initial=0) for each in errors]
        rows = []
        for number, depth in self.tree:
            member = self.survey.members[number]
            branch = "     " * (depth - 1) + "└ " * bool(depth)
            is_odd = member.relation in (None, "unrelated")
            row = [
                Cell(branch + self.labels[number], member.source, "accent"),
                Cell(member.relation or "cannot tell", None, "warning" if is_odd else "text"),
                Cell(
                    " + ".join(self.labels[n] for n in self.survey.parents(number)), None, "muted"
                ),
                *self._storage(number, slot),
            ]
            for error, top in zip((float(each[number]) for each in errors), tops, strict=True):
                cell = share_cell(error if number and np.isfinite(error) else None)
                has_bar = top and error > 0 and number in self._related
                row.append(cell._replace(bar=error / top) if has_bar else cell)
            rows.append(row)
        return headings, rows

    def _storage(self, number: int, slot: int | None) -> tuple[Cell, Cell]:
        if slot is None:
            nbytes, whole = self.survey.members[number].nbytes, self.wholes[number]
            return Cell() if nbytes is None else size_cell(nbytes), _bits(whole and whole.bits)
        if held := self.survey.sums.slots[slot].held.get(number):
            return Cell(held.type_name), _bits(held.bits)
        return Cell("lacking", None, "muted"), Cell()

    def findings(self) -> list[Sequence[Cell]]:
        marks = ((SEVERITY_MARKS[each.severity], each) for each in self.survey.findings)
        return [(Cell(sign, f.severity, tone), Cell(f.message)) for (sign, tone), f in marks]

    def name_in(self, number: int, slot: int | None) -> str | None:
        """What that model calls the tensor."""
        held = None if slot is None else self.survey.sums.slots[slot].held.get(number)
        return held.name if held else None

    def summary(self) -> str:
        counts = text.counted(len(self.labels), "model"), text.counted(len(self.names), "weight")
        return " · ".join(counts)


def _bits(bits: float | None) -> Cell:
    return Cell(f"{bits:.2f}", repr(bits)) if bits else Cell()
