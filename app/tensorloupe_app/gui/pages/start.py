"""What the window shows while nothing is open."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QLabel, QListWidget, QListWidgetItem, QWidget

from tensorloupe.storage.source import Source
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.kit.widgets import column, label, row, tooltip
from tensorloupe_app.gui.titles import short_names
from tensorloupe_resources import resource

_SHOWN_RECENT = 6


class Welcome(QFrame):
    chosen = Signal(str)

    def __init__(self, *buttons: QWidget) -> None:
        super().__init__()
        self.setObjectName("surface")
        icon = QLabel()
        icon.setPixmap(QIcon(str(resource("icon.svg"))).pixmap(88, 88))
        title = label("Drop a checkpoint here to look inside it, or two to compare them", "title")
        kinds = label(
            "A file, a model's folder, a run's folder or a recording. Nothing in it is ever run.",
            "muted",
        )
        self.recent = QListWidget()
        self.recent.setAccessibleName("Recent sources")
        self.recent.setObjectName("plain")
        self.recent.setFixedWidth(420)
        self.recent.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent.setCursor(Qt.CursorShape.PointingHandCursor)
        self.recent.itemClicked.connect(self._choose)
        self.recent.itemActivated.connect(self._choose)
        self._recent_title = label("Recent", "muted")
        lines = (icon,), (title,), (kinds,), buttons, (self._recent_title,), (self.recent,)
        column(self, None, *(row(None, *line, None, margins=(0, 6, 0, 6)) for line in lines), None)

    def show_recent(self, sources: list[str]) -> None:
        self.recent.clear()
        sources = sources[:_SHOWN_RECENT]
        for source, name in zip(sources, short_names(list(map(Source.of, sources))), strict=True):
            item = QListWidgetItem(printable(name), self.recent)
            item.setData(Qt.ItemDataRole.UserRole, source)
            item.setToolTip(tooltip(source))
            item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            item.setForeground(self.window().palette().link())
        self.recent.setFixedHeight(max(self.recent.sizeHintForRow(0), 0) * len(sources) + 4)
        self.recent.setVisible(bool(sources))
        self._recent_title.setVisible(bool(sources))

    def _choose(self, item: QListWidgetItem) -> None:
        if self.isVisible():  # Some desktops also activate on a single click.
            self.chosen.emit(item.data(Qt.ItemDataRole.UserRole))
