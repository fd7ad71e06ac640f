"""The chosen tensor: its views, the slice that they show, and its facts beside them."""

from dataclasses import replace

from PySide6.QtWidgets import QSplitter, QTabWidget, QWidget

from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.planes import Framing
from tensorloupe.tensor.slicing import parse_key
from tensorloupe_app.gui.kit.widgets import Field, column, label, row
from tensorloupe_app.gui.panels.tensor.changes import ChangesView
from tensorloupe_app.gui.panels.tensor.distribution import DistributionView
from tensorloupe_app.gui.panels.tensor.facts import FactsPanel
from tensorloupe_app.gui.panels.tensor.heat_map import HeatMapView
from tensorloupe_app.gui.panels.tensor.scatter import ScatterView
from tensorloupe_app.gui.panels.tensor.slice_bar import FramingBar
from tensorloupe_app.gui.panels.tensor.spectrum import SpectrumView
from tensorloupe_app.gui.panels.tensor.values import ValuesView
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.requests.labels import ReadLabels
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.subject import Group, Legend, groups_of

VIEWS: tuple[type[View], ...] = (
    HeatMapView,
    ValuesView,
    DistributionView,
    SpectrumView,
    ScatterView,
    ChangesView,
)


class TensorPanel(QSplitter):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._framing = Framing()
        self._groups: tuple[Group, ...] = ()
        self._legends: dict[AxisLabels, Legend] = {}
        self._labeller = session.channel(self)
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
        left = QWidget()
        column(left, self.tabs, self._fault, self.framing_bar).setStretch(0, 1)
        self.addWidget(left)
        self.addWidget(self.facts)
        self.setStretchFactor(0, 1)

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
        self._framing, self._legends = Framing(), {}
        self._labeller.drop()
        self.slice.clear()
        self._set_fault("")
        self._show((), same_tensor=False)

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
        self._reframe(self._framing, same_tensor=False)
        self._go_to_target()

    def _reframe(self, framing: Framing, same_tensor: bool = True, renewed: bool = False) -> None:
        sheet, row = self._session.sheet, self._session.row
        if sheet is None or row is None:
            return
        try:
            groups = groups_of(sheet.sides(row), framing, self._session.tokens or (), self._legends)
        except Error as error:
            self._set_fault(str(error))
            return
        self._framing = framing
        if not renewed:
            self._set_fault("")
        self._show(groups, same_tensor=same_tensor, renewed=renewed)

    def _show(self, groups: tuple[Group, ...], *, same_tensor: bool, renewed: bool = False) -> None:
        self._groups = groups
        if not renewed:
            self._show_framing()
        for view in self.views:
            view.show_groups(groups, same_tensor=same_tensor, renewed=renewed)

    def _show_framing(self) -> None:
        if self._groups:
            self.framing_bar.show_plane(self._groups[0].plane if self.view.HAS_LAYOUT else None)

    def _take_slice(self) -> None:
        try:
            key = parse_key(self.slice.text())
        except Error as error:
            self._set_fault(str(error))
        else:
            self._reframe(Framing(key), same_tensor=False)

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
