"""Small widgets. Qt renders HTML in labels and tooltips; through these, names stay text."""

import html
from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QStackedLayout,
    QVBoxLayout,
    QWidget,
)

from tensorloupe.tensor.text import printable

_LONGEST_TIP = 2000


def tooltip(text: str) -> str:
    """`text` as a tooltip that shows it literally."""
    lines = (html.escape(printable(line)) for line in text[:_LONGEST_TIP].split("\n"))
    wrap = "pre" if len(text) < 160 or "\n" in text else "pre-wrap"
    return f"<p style='white-space:{wrap}'>{'<br>'.join(lines)}</p>" if text else ""


def menu_text(text: str) -> str:
    """`text` for a menu, tab or button, in which an ampersand would mark a mnemonic."""
    return printable(text).replace("&", "&&")


def label(text: str = "", style: str = "", *, wrap: bool = False) -> QLabel:
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setObjectName(style)
    widget.setWordWrap(wrap)
    if wrap:
        widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return widget


def button(text: str, slot: Callable[[], object]) -> QPushButton:
    widget = QPushButton(text)
    widget.clicked.connect(slot)
    return widget


def row(
    *items: QWidget | None,
    margins: tuple[int, int, int, int] = (8, 4, 8, 4),
    grow: int | None = None,
    spacing: int = 8,
) -> QFrame:
    """Widgets side by side. None is a gap that stretches, and so does the item numbered `grow`."""
    frame = QFrame()
    layout = QHBoxLayout(frame)
    _fill(layout, items, margins, spacing)
    if grow is not None:
        layout.setStretch(grow, 1)
    return frame


def column(parent: QWidget, *items: QWidget | None) -> QVBoxLayout:
    """Lay widgets out in `parent` from top to bottom, edge to edge."""
    layout = QVBoxLayout(parent)
    _fill(layout, items, (0, 0, 0, 0), 0)
    return layout


def _fill(
    layout: QBoxLayout, items: tuple[QWidget | None, ...], margins: tuple[int, ...], spacing: int
) -> None:
    layout.setContentsMargins(*margins)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        else:
            layout.addWidget(item, int(isinstance(item, Line) and item.stretches))


class Line(QLabel):
    """One line of plain text that is cut short rather than widen its panel."""

    def __init__(self, style: str = "", *, stretch: bool = True) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setObjectName(style)
        self.stretches = stretch
        policy = QSizePolicy.Policy
        self.setSizePolicy(policy.Ignored if stretch else policy.Maximum, policy.Fixed)
        self._cut = Qt.TextElideMode.ElideRight if stretch else Qt.TextElideMode.ElideMiddle

    def set(self, text: str, style: str | None = None) -> None:
        if style is not None and style != self.objectName():
            self.setObjectName(style)
            self.style().polish(self)
        self.setText(printable(text))
        self.setToolTip(tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def sizeHint(self) -> QSize:
        return super().sizeHint() + QSize(2, 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        with QPainter(self) as painter:
            shown = self.fontMetrics().elidedText(self.text(), self._cut, area.width())
            painter.drawText(area, self.alignment(), shown)


class Field(QLineEdit):
    """A text box that can mark its text as faulty."""

    def __init__(self, name: str, placeholder: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setPlaceholderText(placeholder)

    def set_fault(self, message: str) -> None:
        if message or self.property("faulty"):
            self.setProperty("faulty", bool(message))
            self.setToolTip(tooltip(message))
            self.style().polish(self)


class Covered(QFrame):
    """A widget, or in its place a sentence: why it is empty, or what went wrong."""

    def __init__(self, content: QWidget, *, surface: bool = True) -> None:
        super().__init__()
        self.setObjectName("surface" if surface else "")
        self.content = content
        self._note = label(wrap=True)
        self._note.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._note.setContentsMargins(24, 0, 24, 0)
        self._note.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._stack = QStackedLayout(self)
        self._stack.addWidget(content)
        self._stack.addWidget(self._note)

    @property
    def message(self) -> str:
        return self._note.text()

    def say(self, message: str, *, error: bool = False) -> None:
        """Show the sentence; with an empty one, the content."""
        self._note.setText(printable(message))
        if message:
            self._note.setObjectName("error" if error else "muted")
            self.style().polish(self._note)
        flags = Qt.TextInteractionFlag
        self._note.setTextInteractionFlags(
            flags.TextSelectableByMouse if error else flags.NoTextInteraction
        )
        self._stack.setCurrentIndex(bool(message))
