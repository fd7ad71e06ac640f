"""The layer tree and its filter."""

import re
from collections.abc import Iterator

from PySide6.QtCore import QEvent, QModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QFocusEvent, QFontMetrics, QPainter, QResizeEvent, QShowEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeView,
    QWidget,
)

from tensorloupe_app.gui.kit.paint import LEFT, draw_text
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.kit.widgets import Covered, Field, column, row
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.tables.cell_model import ROOT, AnyIndex
from tensorloupe_app.gui.tables.table import draw_cell, take_focus
from tensorloupe_app.gui.tables.tree_model import TreeModel

_EXPAND_ALL_UP_TO = 60
_OPENED_ROWS = 44
_NARROWEST_NAME = 150
_KEY_NAME = re.compile(r"\b\w+=(?=-?\d)")


def _spellings(label: str) -> Iterator[str]:
    """Ever shorter. Blocks differ in their keys' values, so the keys' names give way first."""
    yield label
    for kept in (8, 6, 4):
        yield re.sub(rf"\b(\w{{{kept}}})\w{{2,}}(?==-?\d)", r"\1…", label)
    yield _KEY_NAME.sub("", label.replace(",", ", ")) if _KEY_NAME.search(label) else label


def fitted(label: str, metrics: QFontMetrics, width: float) -> str:
    for spelling in _spellings(label):
        if metrics.horizontalAdvance(spelling) <= width:
            break
    return spelling


class _Delegate(QStyledItemDelegate):
    def __init__(self, model: TreeModel, parent: QWidget) -> None:
        super().__init__(parent)
        self._model = model

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        return QSize(0, option.fontMetrics.height() + 6)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        if self._model.sheet is None:
            return
        theme, box, metrics = theme_of(option.widget), QRectF(option.rect), option.fontMetrics
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(box, theme.colour("selection"))
        name, badge, *figures = self._model.cells(index)
        widths = [
            h.width * metrics.horizontalAdvance("0") + 10 for h in self._model.sheet.TREE_HEADINGS
        ]
        while len(widths) > 1 and box.right() - sum(widths) < _NARROWEST_NAME:
            widths.pop()
        placed = list(zip(figures, widths, strict=False))
        if badge.text:
            placed.insert(0, (badge, metrics.horizontalAdvance(badge.text) + 12))
        for cell, width in reversed(placed):
            draw_cell(
                painter,
                QRectF(box.right() - width, box.top(), width, box.height()),
                cell,
                True,
                theme,
            )
            box.setRight(box.right() - width)
        painter.setPen(theme.colour(name.tone))
        label = fitted(name.text, metrics, box.width() - 1) if "=" in name.text else name.text
        is_weight = label.endswith(".weight")  # Which is the part of it that says least.
        cut = Qt.TextElideMode.ElideRight if is_weight else Qt.TextElideMode.ElideMiddle
        draw_text(painter, box.adjusted(2, 0, 2, 0), LEFT, label, cut)


class _Tree(QTreeView):
    def focusInEvent(self, event: QFocusEvent) -> None:
        take_focus(self, event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """It shrinks when a tensor is chosen, which is to stay in view."""
        super().resizeEvent(event)
        if (
            event.size().height() < event.oldSize().height()
            and self.selectionModel().hasSelection()
        ):
            self.scrollTo(self.currentIndex())

    def viewportEvent(self, event: QEvent) -> bool:
        return super().viewportEvent(event)  # Keeps the interpreter's lock, as in `Table`.


class LayersPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._following = False
        self._fresh = True
        self._choice_waits = False
        self._shown: object = None
        self.filter = Field("Filter by name", "Filter layers…")
        self.filter.setClearButtonEnabled(True)
        self.hide_identical = QCheckBox("Hide identical")
        self.model = TreeModel()
        self.tree = _Tree()
        self.model.setParent(self.tree)
        self.tree.setAccessibleName("Layers")
        self.tree.setModel(self.model)
        self.tree.setItemDelegate(_Delegate(self.model, self.tree))
        self.tree.setHeaderHidden(True)
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(13)
        self._cover = Covered(self.tree)
        self.header = row(self.filter, self.hide_identical, margins=(6, 5, 6, 5))
        self.header.setObjectName("header")
        column(self, self.header, self._cover).setStretch(1, 1)
        self.hide_identical.setVisible(len(session.sources) == 2)

        self.filter.textChanged.connect(self._ask_filter)
        self.filter.returnPressed.connect(self._choose_first)
        self.hide_identical.toggled.connect(self._ask_filter)
        self.tree.selectionModel().currentChanged.connect(self._choose)
        self.tree.clicked.connect(self._choose)
        session.sheet_changed.connect(self._fill)
        session.shown_changed.connect(self._refilter)
        session.figures_changed.connect(self.tree.viewport().update)
        session.selection_changed.connect(self._follow)

    def _ask_filter(self) -> None:
        self._session.set_filter(self.filter.text(), self.hide_identical.isChecked())

    def _choose_first(self) -> None:
        self._choice_waits = self._session.filtering
        if not self._choice_waits and (shown := self._session.in_view()).any():
            self._session.choose(int(shown.argmax()))
            self.tree.setFocus()

    def _refilter(self) -> None:
        if self._session.shown is not self._shown:
            self._fill()
            if self._choice_waits:
                self._choose_first()
        elif self._session.scope is None:
            self._follow()

    def _fill(self) -> None:
        sheet, shown = self._session.sheet, self._session.shown
        self._shown = shown
        self.model.show(sheet, shown)
        count = 0 if sheet is None else len(sheet.names) if shown is None else int(shown.sum())
        self._cover.say("No name matches." if sheet and sheet.names and not count else "")
        if count <= _EXPAND_ALL_UP_TO and (shown is not None or count <= _OPENED_ROWS // 2):
            self.tree.expandAll()
        else:
            self._open_levels()
        self._follow()

    def showEvent(self, event: QShowEvent) -> None:
        """Once there is a tree, the arrow keys work in it."""
        if self._fresh and self._session.sheet:
            self._fresh = False
            self.tree.setFocus()

    def _open_levels(self) -> None:
        """Open the tree level by level, for as long as it still fits on a screen."""
        level, rows = [ROOT], self.model.rowCount()
        while level and rows <= _OPENED_ROWS:
            below = [
                self.model.index(at, 0, p) for p in level for at in range(self.model.rowCount(p))
            ]
            level = [index for index in below if self.model.hasChildren(index)]
            rows += sum(len(self.model.node(index).children) for index in level)
            for index in level if rows <= _OPENED_ROWS else ():
                self.tree.expand(index)

    def _choose(self, index: QModelIndex) -> None:
        if self._following or not index.isValid():
            return
        node = self.model.node(index)
        self._following = True
        if node.children:
            self._session.choose_layer(node)
        else:
            self._session.choose(node.start)
        self._following = False

    def _follow(self) -> None:
        if self._following:
            return
        row = self._session.row
        self._following = True
        if row is not None and (index := self.model.index_of_row(row)).isValid():
            self.tree.setCurrentIndex(index)
            self.tree.scrollTo(index)
        else:
            self.tree.clearSelection()
        self._following = False
