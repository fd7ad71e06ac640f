"""The window's tabs: one for each page, with its title and a button that closes it."""

from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QTabBar, QTabWidget, QToolButton

from tensorloupe_app.gui.kit.widgets import menu_text, tooltip
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.survey import SurveyPage

AnyPage = Page | SurveyPage
_CLOSER_SIDE = QTabBar.ButtonPosition.RightSide


class Tabs(QTabWidget):
    def __init__(self) -> None:
        self._needs: object = None
        super().__init__(movable=True, tabBarAutoHide=True)
        self.setAccessibleName("Open sources")
        self.setElideMode(Qt.TextElideMode.ElideMiddle)

    @property
    def pages(self) -> list[AnyPage]:
        widgets = (self.widget(at) for at in range(self.count()))
        return [widget for widget in widgets if isinstance(widget, AnyPage)]

    @property
    def front(self) -> AnyPage:
        return self.pages[self.currentIndex()]

    def add_page(self, page: AnyPage) -> None:
        self.setCurrentIndex(self.addTab(page, ""))
        closer = QToolButton(self)
        closer.setText("×")
        closer.setObjectName("closer")
        closer.setAccessibleName("Close tab")
        closer.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        closer.clicked.connect(self._close_clicked)
        self.tabBar().setTabButton(self.indexOf(page), _CLOSER_SIDE, closer)

    def close_page(self, at: int) -> None:
        page = self.pages[at]
        page.shut()
        self.removeTab(at)
        page.deleteLater()

    def save_layouts(self) -> None:
        """Call it before a page is made, which starts from the layout that was saved."""
        for page in self.pages:
            if isinstance(page, Page):
                page.arrangement.save()

    def show_titles(self) -> None:
        for at, page in enumerate(self.pages):
            if self.tabText(at) != (title := menu_text(page.title)):
                self.setTabText(at, title)
                self.setTabToolTip(at, tooltip("\n".join(map(str, page.sources))))

    def _close_clicked(self) -> None:
        closers = [self.tabBar().tabButton(at, _CLOSER_SIDE) for at in range(self.count())]
        self.close_page(next(at for at, closer in enumerate(closers) if closer is self.sender()))

    def event(self, event: QEvent) -> bool:
        """Qt would paint the whole page again whenever any label in it has new text."""
        if event.type() == QEvent.Type.LayoutRequest:
            bar, before = self.tabBar(), self._needs
            self._needs = self.minimumSizeHint(), bar.sizeHint(), bar.isHidden()
            if self._needs == before:
                return True
        return super().event(event)
