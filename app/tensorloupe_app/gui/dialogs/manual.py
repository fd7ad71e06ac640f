"""The manual, from the files that are installed with the program."""

import re
from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices, QImage, QTextDocument
from PySide6.QtWidgets import QDialog, QListWidget, QTextBrowser, QWidget

from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import column, row
from tensorloupe_resources import resource

_FIRST = "reference/window.md"
_PAGES = ("tutorial.md", "guides/*.md", "reference/*.md", "glossary.md", "performance.md")
_PICTURE_WIDTH = 720


class _Browser(QTextBrowser):
    def loadResource(self, kind: int, name: QUrl | str) -> object:
        found = super().loadResource(kind, name)
        if kind != QTextDocument.ResourceType.ImageResource.value or not found:
            return found
        ratio = self.devicePixelRatioF()
        image = QImage.fromData(found).scaledToWidth(
            int(_PICTURE_WIDTH * ratio), Qt.TransformationMode.SmoothTransformation
        )
        image.setDevicePixelRatio(ratio)
        return image


class Manual(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("The manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(1040, 700)
        home = resource("manual")
        self._paths = [path for pattern in _PAGES for path in sorted(home.glob(pattern))]
        self.pages, self.text = QListWidget(), _Browser()
        self.pages.setAccessibleName("Pages of the manual")
        self.pages.setFixedWidth(250)
        self.pages.addItems([_title(path) for path in self._paths])
        self.text.setOpenLinks(False)
        self.text.setStyleSheet(f"background: {theme_of(parent).base}; border: none")
        self.text.document().setDocumentMargin(16)
        column(self, row(self.pages, self.text, margins=(0, 0, 0, 0), spacing=0))
        self.pages.currentRowChanged.connect(self._show)
        self.text.anchorClicked.connect(self.follow)
        self.pages.setCurrentRow(self._paths.index(home / _FIRST))

    def _show(self, at: int) -> None:
        self.text.setSource(QUrl.fromLocalFile(self._paths[at]))

    def follow(self, link: QUrl) -> None:
        if link.scheme() == "https":
            QDesktopServices.openUrl(link)
            return
        here = self._paths[self.pages.currentRow()]
        wanted = (here.parent / link.path() if link.path() else here).resolve()
        if (at := next((at for at, p in enumerate(self._paths) if p.resolve() == wanted), -1)) >= 0:
            self.pages.setCurrentRow(at)
            self._go_to_heading(link.fragment())

    def _go_to_heading(self, anchor: str) -> None:
        block = self.text.document().begin()
        while block.isValid():
            slug = re.sub(r"[^\w -]", "", block.text().lower()).replace(" ", "-")
            if block.blockFormat().headingLevel() and slug == anchor:
                top = self.text.document().documentLayout().blockBoundingRect(block).top()
                self.text.verticalScrollBar().setValue(int(top))
            block = block.next()


def _title(path: Path) -> str:
    return path.read_text("utf-8").partition("\n")[0].strip("# ").replace("`", "")
