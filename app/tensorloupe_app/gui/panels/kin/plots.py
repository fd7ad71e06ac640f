"""The pictures of a survey, in tabs. Each appears only where it applies."""

from functools import partial

import numpy as np
from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.widgets import Line, column, row
from tensorloupe_app.gui.panels.model.view import choice, offer
from tensorloupe_app.gui.plots.depth_plot import Curve, DepthPlot
from tensorloupe_app.gui.plots.pair_map import PairMap
from tensorloupe_app.gui.plots.size_plot import Point, SizePlot
from tensorloupe_app.gui.sheets.kin import DISTANCE, WEIGHTED, Course, KinSheet

_HINT = "Click a cell or a point to open that comparison."


class KinPlots(QWidget):
    pair_chosen = Signal(object)
    """With the numbers of two models."""
    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.wanted_view = ""
        self._sheet: KinSheet | None = None
        self._slot: int | None = None
        self._courses: list[Course] = []
        self.distances = PairMap(Measure("distance, as a share of the row's norm", "", False, True))
        self.cosines = PairMap(Measure("cosine between the updates from the base", "", True))
        self.courses, self.sizes = DepthPlot(), SizePlot()
        self.distances.setAccessibleName("Distances")
        self.cosines.setAccessibleName("Cosines")
        self.curve, self.error = choice("The curves to show"), choice("The error to show")
        self.curve.setMaximumWidth(2 * self.curve.maximumWidth())
        self.tabs, self.readout = QTabWidget(), Line("muted")
        self.tabs.setAccessibleName("Views of the models")
        for plot in (self.distances, self.cosines, self.courses, self.sizes):
            self.tabs.addTab(plot, plot.accessibleName())
        self.tabs.setCornerWidget(row(self.curve, self.error, margins=(0, 0, 8, 2)))
        footer = row(self.readout, margins=(8, 3, 8, 3))
        footer.setObjectName("footer")
        column(self, self.tabs, footer).setStretch(0, 1)

        for pairs in (self.distances, self.cosines):
            pairs.chosen.connect(partial(self._choose_cell, pairs))
            pairs.pointed.connect(partial(self._describe_cell, pairs))
        self.courses.chosen.connect(self._choose_course)
        self.courses.pointed.connect(self._describe_course)
        self.sizes.chosen.connect(self._choose_point)
        self.sizes.pointed.connect(self._describe_point)
        self.tabs.currentChanged.connect(self._note_view)
        for box in (self.curve, self.error):
            box.currentIndexChanged.connect(self._fill)

    def show_sheet(self, sheet: KinSheet, slot: int | None) -> None:
        """The matrices are of that tensor, or of the whole."""
        if sheet is not self._sheet:  # The weighted error comes first, once there is one.
            with QSignalBlocker(self.error):
                self.error.clear()
        self._sheet, self._slot = sheet, slot
        applies = True, len(sheet.moved) > 1, bool(sheet.charts), bool(sheet.quantized)
        with QSignalBlocker(self.tabs):
            for at, is_shown in enumerate(applies):
                self.tabs.setTabVisible(at, is_shown)
            shown = [self.tabs.tabText(at) * is_shown for at, is_shown in enumerate(applies)]
            wanted = self.wanted_view or shown[0]
            self.tabs.setCurrentIndex(shown.index(wanted) if wanted in shown else 0)
        self._fill()

    def show_view(self, title: str) -> None:
        self.wanted_view = title
        if self._sheet:
            self.show_sheet(self._sheet, self._slot)

    def _note_view(self, at: int) -> None:
        self.wanted_view = self.tabs.tabText(at)
        self._fill()
        self.view_changed.emit()

    def _fill(self) -> None:
        if (sheet := self._sheet) is None:
            return
        plot = self.tabs.currentWidget()
        offer(self.curve, sheet.charts)
        offer(self.error, [WEIGHTED.title] * sheet.survey.is_weighted + [DISTANCE.title])
        self.curve.setVisible(plot is self.courses and self.curve.count() > 1)
        self.error.setVisible(plot is self.sizes and self.error.count() > 1)
        self.readout.set(_HINT)
        if isinstance(plot, PairMap):
            sums, order = sheet.sums(self._slot), self._order(plot)
            figures = sums.cosines() if plot is self.cosines else sums.distances()
            plot.show_pairs([sheet.labels[n] for n in order], figures[np.ix_(order, order)])
            of = "" if self._slot is None else f" of {sheet.names[self._slot]}"
            plot.setProperty("title", plot.accessibleName() + of)
        elif plot is self.courses:
            self._fill_depth(sheet)
        else:
            self._fill_sizes(sheet)

    def _fill_depth(self, sheet: KinSheet) -> None:
        title, (measure, self._courses) = list(sheet.charts.items())[self.curve.currentIndex()]
        curves = [
            Curve(each.name, each.figures, np.full(each.figures.size, at), each.style)
            for at, each in enumerate(self._courses)
        ]
        self.courses.spot = None
        self.courses.show_curves(curves, sheet.layers, measure, None)
        self.courses.setProperty("title", f"{title[0].upper()}{title[1:]}, by layer")

    def _fill_sizes(self, sheet: KinSheet) -> None:
        is_weighted, points = self.error.currentText() == WEIGHTED.title, []
        for number in sheet.quantized:
            whole, nbytes = sheet.wholes[number], sheet.survey.members[number].nbytes
            if whole and nbytes:
                error = whole.weighted_rel_l2 if is_weighted else whole.rel_l2
                points += [Point(sheet.labels[number], nbytes, error, number - 1)] * (
                    error == error
                )
        self.sizes.show_points(sorted(points, key=lambda it: it.nbytes), self.error.currentText())
        if not sheet.survey.is_weighted:
            self.readout.set("An importance matrix tells close quantizations apart. " + _HINT)

    def _order(self, plot: PairMap) -> list[int]:
        assert self._sheet
        return self._sheet.moved if plot is self.cosines else self._sheet.order

    def _choose_cell(self, plot: PairMap, spot: tuple[int, int]) -> None:
        self.pair_chosen.emit(tuple(self._order(plot)[at] for at in spot))

    def _choose_course(self, at: int) -> None:
        self.pair_chosen.emit(self._courses[at].pair)

    def _choose_point(self, spot: tuple[int]) -> None:
        self.pair_chosen.emit((0, self.sizes.points[spot[0]].style + 1))

    def _describe_cell(self, plot: PairMap, spot: tuple[int, int] | None) -> None:
        if spot is None:
            self.readout.set(_HINT)
        elif spot[0] == spot[1]:
            self.readout.set(f"{plot.labels[spot[0]]} · click to open it")
        else:
            figure = text.exact(float(plot.figures[spot])) if plot.number(spot) else "not known"
            self.readout.set(f"{plot.labels[spot[0]]} ⇄ {plot.labels[spot[1]]} · {figure}")

    def _describe_course(self, spot: tuple[int, int] | None) -> None:
        if spot is None:
            self.readout.set(_HINT)
        else:
            name, layer = self._courses[spot[0]].name, self.courses.layers[spot[1]]
            self.readout.set(f"{name} · layer {layer} · {self.courses.described(spot)[1]}")

    def _describe_point(self, spot: tuple[int] | None) -> None:
        if spot is None:
            self.readout.set(_HINT)
        else:
            name, nbytes, error, _ = self.sizes.points[spot[0]]
            self.readout.set(f"{name} · {text.byte_size(nbytes)} · {text.percent(error)}")
