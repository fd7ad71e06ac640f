"""The chosen tensor: its views, the slice that they show, and its facts."""

from contextlib import suppress
from dataclasses import replace

from PySide6.QtWidgets import QTabWidget, QWidget

from tensorloupe.anatomy.names.reading import reading_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.planes import Framing
from tensorloupe.tensor.slicing import parse_key
from tensorloupe_app.gui.kit.widgets import Field, column, label, row
from tensorloupe_app.gui.panels.tensor.changes import ChangesView
from tensorloupe_app.gui.panels.tensor.distribution import DistributionView
from tensorloupe_app.gui.panels.tensor.facts import FactsPanel
from tensorloupe_app.gui.panels.tensor.heat_map import HeatMapView
from tensorloupe_app.gui.panels.tensor.logits import LogitsView
from tensorloupe_app.gui.panels.tensor.scatter import ScatterView
from tensorloupe_app.gui.panels.tensor.slice_bar import FramingBar
from tensorloupe_app.gui.panels.tensor.spectrum import SpectrumView
from tensorloupe_app.gui.panels.tensor.values import ValuesView
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.requests.labels import ReadLabels
from tensorloupe_app.gui.requests.slices import MeasureSlice
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.subject import Group, Legend, groups_of
from tensorloupe_app.gui.sheets.two_traces import TwoTracesSheet

VIEWS: tuple[type[View], ...] = (
    HeatMapView,
    ValuesView,
    DistributionView,
    SpectrumView,
    ScatterView,
    ChangesView,
)


class TensorPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._framing = Framing()
        self._groups: tuple[Group, ...] = ()
        self._legends: dict[AxisLabels, Legend] = {}
        self._labeller, self._measurer = session.channel(self), session.channel(self)
        self._kind: object = None
        """What the tensor that is shown has in common with its like in other layers."""
        self._is_like = False
        self._typed = ""
        """The slice that is shown, as it was typed."""
        pairs = len(session.sources) == 2
        self.views = [view(session) for view in VIEWS if pairs or not view.FOR_PAIRS_ONLY]
        self.tabs = QTabWidget()
        self.tabs.setAccessibleName("Views of the tensor")
        if pairs:  # Six tabs and the slice are to fit in a window of 1,280 pixels.
            self.tabs.tabBar().setStyleSheet("::tab { padding-left: 6px; padding-right: 6px; }")
        for view in self.views:
            self.tabs.addTab(view, view.TITLE)
        self.slice = Field("Slice, in numpy's syntax", ":, :")
        self.slice.setFixedWidth(100)
        self.tabs.setCornerWidget(row(label("slice", "muted"), self.slice, margins=(0, 0, 8, 2)))
        self._fault = label(style="error", wrap=True)
        self._fault.setContentsMargins(8, 4, 8, 4)
        self._fault.hide()
        self.framing_bar = FramingBar()
        self.facts = FactsPanel(session)
        """For the page to place."""
        column(self, self.tabs, self._fault, self.framing_bar).setStretch(0, 1)

        self.slice.returnPressed.connect(self._take_slice)
        self.tabs.currentChanged.connect(self._show_framing)
        self.framing_bar.framed.connect(self._reframe)
        self._labeller.answered.connect(self._take_legends)
        self._labeller.failed.connect(self._note_failure)
        session.selection_changed.connect(self._start_over)
        session.selection_settled.connect(self._show_selection)
        session.values_changed.connect(self._renew)
        session.target_changed.connect(self._go_to_target)
        session.tokens_changed.connect(self._name_tokens)
        session.surveyor.changed.connect(self._take_survey)
        self._measurer.answered.connect(self.facts.show_slice)

    @property
    def view(self) -> View:
        return self.views[self.tabs.currentIndex()]

    def show_view(self, number: int) -> None:
        self.tabs.setCurrentIndex(number)
        self.view.setFocus()

    def refresh(self) -> None:
        if self._groups:
            self._reframe(self._framing)

    def _renew(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        if sheet is None or row is None or not self._groups:
            return
        if sheet.arrays[row].shape == self._groups[0].plane.source.shape:
            self._ask_labels()
            self._reframe(self._framing, renewed=True)
        else:
            self._start_over()
            self._show_selection()

    def _ask_labels(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        sides = sheet.sides(row) if sheet and row is not None else ()
        axes = dict.fromkeys(axis for side in sides for axis in side.labels)
        if axes and not self._session.obstacle:
            self._labeller.send(ReadLabels(tuple(axes)))

    def _start_over(self) -> None:
        """The same role in another layer keeps the slice and the zoom."""
        sheet, row, key = self._session.sheet, self._session.row, self._session.key
        kind = None
        if sheet and row is not None:
            kind = reading_of(sheet.names[row]).template, [s.array.shape for s in sheet.sides(row)]
        self._is_like = kind is not None and kind == self._kind and not self._session.is_key_given
        self._kind, self._legends = kind, {}
        self._labeller.drop()
        if not self._is_like:
            self._framing, self._typed = Framing(), ""
            with suppress(Error):  # One that was stored may no longer fit.
                if sheet and row is not None:
                    select(sheet.arrays[row], parse_key(key))
                    self._framing, self._typed = Framing(parse_key(key)), key
        self.slice.setText(self._typed)
        if kind is not None:
            self._session.note_slice(self._typed)
        self._set_fault("")
        self._show((), same_tensor=self._is_like)
        if row is not None:
            link = sheet.link(row) if isinstance(sheet, TwoTracesSheet) else None
            self._offer_logits(link is not None and link.is_logits)

    def _offer_logits(self, are_logits: bool) -> None:
        """Their view has a tab only while they are chosen, and comes to the front with them."""
        has_tab = isinstance(self.views[-1], LogitsView)
        if are_logits and not has_tab:
            self.views.append(LogitsView(self._session))
            self.tabs.setCurrentIndex(self.tabs.addTab(self.views[-1], LogitsView.TITLE))
        elif has_tab and not are_logits:
            if self.view is self.views[-1]:
                self.tabs.setCurrentIndex(0)
            self.tabs.removeTab(len(self.views) - 1)
            self.views.pop().deleteLater()

    def _take_survey(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        survey = self._session.surveyor.survey
        if self._groups and sheet and survey and row is not None:
            ruling = survey.ruling(sheet.names[row], sheet.arrays[row].shape)
            if any(ruling) or survey.update_of(sheet.names[row]):
                self.refresh()

    def _show_selection(self) -> None:
        sheet, row = self._session.sheet, self._session.row
        if sheet is None or row is None:
            return
        array = sheet.arrays[row]
        self.slice.setPlaceholderText(", ".join(":" * len(array.shape)))
        if not is_numeric(array.dtype):
            self.tabs.setCurrentIndex(VIEWS.index(ValuesView))
        if len(array.shape) <= 2:
            self._session.want_tokens()
        self._ask_labels()
        self._reframe(self._framing, same_tensor=self._is_like)
        self._go_to_target()

    def _reframe(
        self,
        framing: Framing,
        same_tensor: bool = True,
        renewed: bool = False,
        typed: str | None = None,
    ) -> None:
        sheet, row = self._session.sheet, self._session.row
        if sheet is None or row is None:
            return
        sides, name, survey = sheet.sides(row), sheet.names[row], self._session.surveyor.survey
        ruling = survey.ruling(name, sides[0].array.shape) if survey else None
        sides += survey.update_of(name) if survey and not framing.key else ()
        try:
            groups = groups_of(sides, framing, self._session.tokens or (), self._legends, ruling)
        except Error as error:
            self._set_fault(str(error))
            return
        self._framing = framing
        if typed is not None or not framing.key:
            self._typed = typed or ""
            self._session.note_slice(self._typed)
        if not renewed:
            self._set_fault("")
        self._show(groups, same_tensor=same_tensor, renewed=renewed)

    def _show(self, groups: tuple[Group, ...], *, same_tensor: bool, renewed: bool = False) -> None:
        self._groups = groups
        if not renewed:
            self._show_framing()
        for view in self.views:
            view.show_groups(groups, same_tensor=same_tensor, renewed=renewed)
        self._measure_slice(renewed)

    def _measure_slice(self, renewed: bool) -> None:
        self._measurer.drop()
        if not renewed:
            self.facts.show_slice(())
        if len(self._groups) != 1 or not self._framing.key or self._session.obstacle:
            return
        (group,) = self._groups
        has_numbers = group.plane.sliced.size and is_numeric(group.plane.source.dtype)
        if has_numbers and len(group.sides) != 2 and not self._session.withheld(group.sliced):
            self._measurer.send(MeasureSlice(group, self._typed))

    def _show_framing(self) -> None:
        if self._groups:
            self.framing_bar.show_plane(self._groups[0].plane if self.view.HAS_LAYOUT else None)

    def _take_slice(self) -> None:
        try:
            key = parse_key(self.slice.text())
        except Error as error:
            self._set_fault(str(error))
        else:
            self._reframe(Framing(key), same_tensor=False, typed=self.slice.text().strip())

    def _set_fault(self, message: str) -> None:
        self.slice.set_fault(message)
        self._fault.setText(message)
        self._fault.setVisible(bool(message))

    def _name_tokens(self) -> None:
        tokens = self._session.tokens or ()
        if any(replace(group, tokens=tokens).token_axis is not None for group in self._groups):
            self.refresh()
            self._go_to_target()

    def _take_legends(self, legends: dict[AxisLabels, Legend]) -> None:
        self._legends = legends
        self.refresh()
        self._go_to_target()

    def _note_failure(self, error: Error) -> None:
        self._fault.setText(str(error))
        self._fault.show()

    def _go_to_target(self) -> None:
        index = self._session.target
        if index is None or not self._groups:
            return
        # A finding about a pair of unequal shapes is about B.
        planes = [g.plane for g in self._groups if len(g.plane.source.shape) == len(index)]
        if planes and planes[-1].cell_of(index) is None:
            framing = planes[-1].framing_that_shows(index)
            if not framing.key:
                self.slice.clear()
            self._reframe(framing)
        if not isinstance(self.view, HeatMapView | ValuesView):
            self.tabs.setCurrentIndex(0)
        for view in self.views:
            view.show_target(index)
