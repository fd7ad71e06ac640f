"""The main window: the menus and the title around a workspace, and the desktop's events."""

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import (
    QCloseEvent,
    QContextMenuEvent,
    QDragEnterEvent,
    QDropEvent,
    QIcon,
    QMouseEvent,
)
from PySide6.QtWidgets import (
    QMainWindow,
    QMenu,
    QToolButton,
)

from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.theme import apply_theme, theme_for
from tensorloupe_app.gui.kit.widgets import row
from tensorloupe_app.gui.requests.kept_steps import Kept
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell import commands, live_commands
from tensorloupe_app.gui.shell.exporter import is_table
from tensorloupe_app.gui.shell.menus import Menus
from tensorloupe_app.gui.shell.pictures import is_plot
from tensorloupe_app.gui.shell.workspace import Workspace
from tensorloupe_resources import resource

_OPENING = ("Open file…", "Open folder…", "Open URL…", "Open over ssh…", "Open recent")
_COMPARING = (
    "With file…",
    "With folder…",
    "With URL…",
    "With one over ssh…",
    "With open or recent",
    "With a running process…",
)
_OF_TENSORS = (
    *("Copy the tensor's name", "Next layer", "Previous layer", "Stored codes"),
    *("Hold this tensor", "With the held tensor", "Export tensors…"),
    *("Pair by hand…", "Change the transforms…", "Ignore…", "Keep or drop this curve"),
)
_SIZE = (1440, 900)
_SMALLEST = (860, 480)
_FRAME = (8, 40)


class Window(QMainWindow):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.setWindowIcon(QIcon(str(resource("icon.svg"))))
        self.setAcceptDrops(True)
        self.setMinimumSize(*_SMALLEST)
        apply_theme(self, theme_for(settings.scheme))

        self.workspace: Workspace = Workspace(settings, self)
        self.setCentralWidget(self.workspace)
        self.setStatusBar(self.workspace.status)

        self.menus = Menus(self.menuBar(), self.workspace)
        self._compare = _menu_button("Compare with…", self.menus.menu_of(*_COMPARING))
        opener = _menu_button("Open…", self.menus.menu_of(*_OPENING))
        self.attach = QToolButton()
        self.attach.setObjectName("framed")
        self.attach.setDefaultAction(self.menus.actions["Attach…"])
        self.attach.setText("Attach…")
        self._corner = row(opener, self._compare, self.attach, margins=(0, 2, 6, 2))
        self.menuBar().setCornerWidget(self._corner)

        self.workspace.changed.connect(self._show_workspace)
        self.workspace.action_asked.connect(self._trigger)
        self.workspace.welcome.host_chosen.connect(self._browse)
        self.workspace.keeper.save_asked.connect(self._save_kept)
        if not self.restoreGeometry(settings.layout("window")):
            self.resize(*_SIZE)
        self._show_workspace()

    def _trigger(self, action: str) -> None:
        self.menus.actions[action].trigger()

    def _browse(self, host: str) -> None:
        commands.open_far(self.workspace, host)

    def _save_kept(self, kept: Kept) -> None:
        live_commands.save_kept(self.workspace, kept)

    def _show_workspace(self) -> None:
        workspace = self.workspace
        self.menus.enable(met := workspace.needs_met)
        self._compare.setEnabled("values" in met)
        title = f"{printable(workspace.front.title)} – " if workspace.pages else ""
        self.setWindowTitle(f"{title}tensorloupe")

    def fit_screen(self) -> None:
        """Leave no part of the window, or of its frame, beyond a small screen."""
        room = self.screen().availableSize()
        if self.size().boundedTo(room) != self.size():
            self.resize(self.size().boundedTo(room - QSize(*_FRAME)))

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.UpdateRequest:  # Everything in the window is about to paint.
            self.workspace.worker.activity.wake()
        return super().event(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        """A plot or a table has the keyboard once it is clicked, and the actions look there."""
        focused, names = self.focusWidget(), []
        if focused and focused.rect().contains(focused.mapFromGlobal(event.globalPos())):
            if is_plot(focused):
                names += ["Save plot as picture…", "Zoom to fit", "Only the picture"]
            if is_table(focused):
                names += ["Copy", "Save table as CSV…"]
            if "page" in self.workspace.needs_met:
                page = self.workspace.page
                if focused is page.layers.tree:
                    names += ["Order of execution"]
                if focused in (page.layers.tree, page.rows.table) or page.tensor.isAncestorOf(
                    focused
                ):
                    names += [name for name in _OF_TENSORS if self.menus.actions[name].isEnabled()]
        if names and not self.workspace.is_at_start:
            menu = self.menus.menu_of(*names)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.popup(event.globalPos())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        names = {Qt.MouseButton.BackButton: "Back", Qt.MouseButton.ForwardButton: "Forward"}
        if name := names.get(event.button()):
            self._trigger(name)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped(event):
            event.setDropAction(Qt.DropAction.CopyAction)  # A move would have the source deleted.
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        if sources := _dropped(event):
            self.workspace.open(sources)
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.workspace.settings.set_layout("window", self.saveGeometry())
        self.hide()  # At once, although a thread may need a moment to finish what it began.
        self.workspace.shut()


def _dropped(event: QDropEvent) -> list[str]:
    """Files, and links from a browser."""
    urls = (url for url in event.mimeData().urls() if url.isLocalFile() or url.host())
    return [url.toLocalFile() or bytes(url.toEncoded().data()).decode() for url in urls]


def _menu_button(text: str, menu: QMenu) -> QToolButton:
    widget = QToolButton()
    widget.setObjectName("framed")
    widget.setText(text)
    widget.setMenu(menu)
    widget.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return widget
