"""The Spectrum view: singular values, the rank of B − A in words, and the rest of the analysis."""

import numpy as np
from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from tensorloupe.measure.analysis.figures import Spectrum
from tensorloupe.report.text.analysis import Figure, change_sentence, sections, why_no_spectrum
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import SIDE_COLOURS
from tensorloupe_app.gui.kit.widgets import Line, column, label, row
from tensorloupe_app.gui.panels.tensor.facts import FactTable
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.analysis import Analyses, Analyze
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.facts import Fact
from tensorloupe_app.gui.sheets.subject import Group

_COLOURS = {**SIDE_COLOURS, "B − A": "text"}
_DOTTED = 64
# Smaller values are drawn at this share of the largest: zero has no logarithm.
_FLOOR = 1e-9


class SpectrumView(View):
    TITLE = "Spectrum"
    HAS_LAYOUT = False

    def build(self) -> None:
        self.sentence = label(wrap=True)
        self.chart = new_chart("Singular values", keeps_zoom=True)
        self.chart.lower_legend()
        self.readout = Line("muted")
        self.log_index = QCheckBox("Log index")
        self.log_index.setChecked(True)
        self.side = QComboBox()
        self.side.setAccessibleName("Whose figures to list")
        self.table = FactTable("The analysis", self.session, long_labels=True)
        self._chooser = row(label("Figures of", "muted"), self.side, grow=1)
        self._plot, left, right = QWidget(), QWidget(), QWidget()
        column(self._plot, self.chart, row(self.readout, self.log_index)).setStretch(0, 1)
        heading = row(self.sentence, margins=(12, 8, 8, 2))
        column(left, heading, self._plot, None).setStretch(1, 1000)
        column(right, self._chooser, self.table)
        right.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * 36)
        column(self.content, row(left, right, margins=(0, 0, 0, 0), grow=0))
        self.setFocusProxy(self.table)

        self.analyses = Analyses({})
        self._subject: tuple[object, ...] = ()
        self._is_renewed = False
        self._analyst = self.channel()
        self._analyst.answered.connect(self._take)
        self.side.currentIndexChanged.connect(self._list)
        self.log_index.toggled.connect(self._fit)
        self.chart.pointed.connect(self._describe)

    def clear(self) -> None:
        self.sentence.clear()
        self.chart.forget_zoom()
        self.chart.clear()
        self.readout.set("")
        self.table.show_facts(())

    def fill(self, same_tensor: bool) -> None:
        sides = self.sliced
        # Another layout, or another position in it, changes nothing here.
        subject = (self.groups[0].plane.framing.key, *(g.plane.source for g in self.groups))
        self._is_renewed = self.renewing
        if self.renewing:
            self._subject = subject
            self._analyst.send(Analyze(sides))
            return
        if not (same_tensor and subject == self._subject and self.analyses.complete):
            self._subject, self.analyses = subject, Analyses({})
            self.side.clear()
            self.side.addItems([side.title for side in sides])
            self.side.setCurrentIndex(len(sides) - 1)
            self._chooser.setVisible(len(sides) > 1)
            self._analyst.send(Analyze(sides))
        self._take(self.analyses)

    def zoom(self, factor: float | None) -> None:
        if factor is None:
            self._fit()
        else:
            self.chart.zoom(factor)

    def _fit(self) -> None:
        self.chart.forget_zoom()
        self._draw()

    def _take(self, analyses: Analyses) -> None:
        if self._is_renewed and not analyses.complete:
            return
        listed = self.side.currentText() in self.analyses.by_title and self.table.facts
        self.analyses = analyses
        self.sentence.setText(_sentence(analyses))
        self._draw()
        if self._is_renewed or not listed:
            self._list()

    def _spectra(self) -> dict[str, Spectrum]:
        spectra = {title: each.spectrum for title, each in self.analyses.by_title.items()}
        return {
            t: spectrum for t, spectrum in spectra.items() if spectrum and spectrum.spectral_norm
        }

    def _draw(self) -> None:
        curves = {title: _heights(spectrum) for title, spectrum in self._spectra().items()}
        self._plot.setVisible(bool(curves))
        self.chart.clear()
        if not curves:
            return
        logarithmic = self.log_index.isChecked()
        places = np.arange(1.0, max(map(len, curves.values())) + 1)
        x = np.log10(places) if logarithmic else places
        every = np.concatenate(list(curves.values()))
        margin, room = 0.02 * (x[-1] - x[0]), 0.06 * np.ptp(every) + 0.05
        span = x[0] - margin, x[-1] + margin
        self.chart.set_axis(0, "singular values, by size", span, logarithmic=logarithmic)
        self.chart.set_axis(1, "", (every.min() - room, every.max() + room), logarithmic=True)
        for title in sorted(curves):
            heights, colour = curves[title], _COLOURS.get(title, "accent")
            dotted = min(heights.size, _DOTTED)
            # B often lies on A, which larger dots keep in sight.
            size = 7 if title == "A" else 4
            self.chart.add_line(x[: heights.size], heights, colour, title, width=2)
            self.chart.add_points(x[:dotted], heights[:dotted], colour, size=size, alpha=255)
        self._describe(None)

    def _describe(self, x: float | None) -> None:
        spectra, told = self._spectra(), []
        at = 0 if x is None else round(10 ** min(x, 9) if self.log_index.isChecked() else x)
        for title, spectrum in sorted(spectra.items()):
            if 1 <= at <= len(spectrum.singular_values):
                mark = "≈ " * bool(spectrum.estimated)
                told.append(
                    f"{title} {mark}{text.number(spectrum.singular_values[at - 1])}".strip()
                )
        if told:
            self.readout.set("   ".join([f"No. {at:,}", *told]))
        elif any(spectrum.estimated for spectrum in spectra.values()):
            self.readout.set("≈ Estimates of the largest")
        elif any(s.singular_values[-1] / s.spectral_norm < _FLOOR for s in spectra.values()):
            self.readout.set(f"Exact. Those below {_FLOOR:g} of the largest are drawn there.")
        else:
            self.readout.set("Exact")

    def _list(self) -> None:
        title = self.side.currentText()
        facts = []
        for group in self.groups if title in self.analyses.by_title else ():
            if any(side.title == title for side in group.sides):
                analysis = self.analyses.by_title[title]
                for heading, figures, _ in sections(analysis, view=group.plane.sliced):
                    facts += [Fact(heading), *(_fact(figure, group) for figure in figures)]
        self.table.show_facts(facts)


def _heights(spectrum: Spectrum) -> Array:
    shares = np.array(spectrum.singular_values) / spectrum.spectral_norm
    heights: Array = np.log10(shares.clip(_FLOOR)) + np.log10(spectrum.spectral_norm)
    return heights


def _sentence(analyses: Analyses) -> str:
    if analyses.change:
        return change_sentence(analyses.change)
    if not analyses.complete:
        return "Analysing…"
    told = {}
    for title, analysis in sorted(analyses.by_title.items()):
        spectrum = analysis.spectrum
        if spectrum is None:
            told[title] = why_no_spectrum(analysis)
        elif not spectrum.spectral_norm:
            told[title] = "Every value is 0."
        elif spectrum.rank is not None and len(analyses.by_title) == 1:
            rank = "≈ " * bool(spectrum.estimated) + text.number(spectrum.rank)
            told[title] = f"Rank {rank} of {min(spectrum.matrix_shape):,}."
    if len(told) == len(analyses.by_title) and len(set(told.values())) == 1:
        return told.popitem()[1]
    return "\n".join(f"{title}: {sentence}" for title, sentence in told.items())


def _fact(figure: Figure, group: Group) -> Fact:
    place = figure.place
    token = "" if place is None or group.token_axis in figure.along else group.token_at(place)
    exact = None if figure.value is None else "≈ " * figure.estimated + text.exact(figure.value)
    value = Cell(figure.marked, exact, "muted" if figure.estimated else "text")
    return Fact(figure.label, value, place, token)
