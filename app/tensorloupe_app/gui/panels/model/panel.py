"""The whole model: its verdict, its architecture, and the views that apply to it."""

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QTabWidget, QWidget

from tensorloupe_app.gui.kit.widgets import button, column, row
from tensorloupe_app.gui.panels.model.course import CourseView
from tensorloupe_app.gui.panels.model.depth import DepthView
from tensorloupe_app.gui.panels.model.divisions import DivisionView
from tensorloupe_app.gui.panels.model.roles import RolesView
from tensorloupe_app.gui.panels.model.view import ModelView
from tensorloupe_app.gui.panels.overview import Overview
from tensorloupe_app.gui.session.session import Session

TITLES = ("Roles", "Heads", "Experts", "Channels", "Depth", "Along the run")


class _Corner(QWidget):
    """Its boxes shrink before any tab is hidden."""

    def __init__(self, tabs: QTabWidget) -> None:
        super().__init__()
        self._tabs = tabs

    def sizeHint(self) -> QSize:
        room = self._tabs.width() - self._tabs.tabBar().sizeHint().width()
        return super().sizeHint().boundedTo(QSize(max(room, 0), self._tabs.height()))


class ModelPanel(Overview):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.roles, self.by_depth = RolesView(session), DepthView(session)
        self.heads = DivisionView(session, "head")
        self.experts = DivisionView(session, "expert")
        self.channels = DivisionView(session, "channel")
        self.course = CourseView(session)
        self.views: list[ModelView] = [
            self.roles,
            self.heads,
            self.experts,
            self.channels,
            self.by_depth,
            self.course,
        ]
        self.tabs = QTabWidget()
        self.tabs.setAccessibleName("Views of the whole model")
        self.tabs.tabBar().setStyleSheet("::tab { padding-top: 8px; padding-bottom: 7px; }")
        self.tabs.setCornerWidget(corner := _Corner(self.tabs))
        controls = QHBoxLayout(corner)
        controls.setContentsMargins(0, 3, 8, 2)
        for view in self.views:
            self.tabs.addTab(view, view.title)
            controls.addWidget(view.controls)
            view.told.connect(self.readout.set)
        self.tokens = QPushButton("Tokens…")
        self.tokens.setToolTip("List the tokens by how far they moved")
        self.tokens.clicked.connect(lambda: self.verdict.followed.emit("tokens"))
        self.run = button("Run both on a prompt…", self.run_asked.emit)
        self.run.setToolTip("Run the two models, and find the first layer at which they part")
        self.save = button("Save figure…", self.figure_asked.emit)
        footer = row(self.readout, self.tokens, self.run, self.save, margins=(8, 2, 8, 3))
        column(self, self.verdict, self.tabs, footer).setStretch(1, 1)
        self.tabs.currentChanged.connect(self._show_controls)
        self.tabs.currentChanged.connect(self._note_view)
        for signal in (session.sheet_changed, session.surveyor.changed):
            signal.connect(self._offer_views)
        for signal in (session.sheet_changed, session.figures_changed, session.state_changed):
            signal.connect(self._show_verdict)
        self._offer_views()

    @property
    def view(self) -> ModelView:
        return self.views[self.tabs.currentIndex()]

    def show_view(self, title: str) -> bool:
        """False if it does not apply."""
        view = self.views[TITLES.index(title)]
        if view.applies:
            self.tabs.setCurrentWidget(view)
            view.setFocus()
        return view.applies

    def refresh(self) -> None:
        self._show_verdict()
        self.view.refresh()

    def _show_verdict(self) -> None:
        if (sheet := self._session.sheet) and self.isVisible():
            self.verdict.show_sheet(sheet)
            self.tokens.setVisible(sheet.embedding is not None)
            self.run.setVisible(self._session.can_run_both)

    def _offer_views(self) -> None:
        """The one in front stays while its sheet is being opened again."""
        is_known = self._session.surveyor.survey is not None or self.course.applies
        for at, view in enumerate(self.views):
            self.tabs.setTabVisible(at, view.applies or (view is self.view and not is_known))
        for view in self.views:
            if view.title == self.wanted_view and view.applies:
                self.tabs.setCurrentWidget(view)
        self._show_controls()

    def _note_view(self) -> None:
        self.wanted_view = self.view.title
        self.view_changed.emit()

    def _show_controls(self) -> None:
        for view in self.views:
            view.controls.setVisible(view is self.view)
        self.tabs.cornerWidget().adjustSize()
