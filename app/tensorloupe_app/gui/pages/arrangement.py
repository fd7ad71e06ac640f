"""How a page's room is shared: the tree over the facts, beside the stage over the lists."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QWidget

from tensorloupe_app.gui.settings import Settings

_TREE_DIGITS = 35


class Arrangement(QSplitter):
    def __init__(
        self,
        settings: Settings,
        name: str,
        share: int,
        side: tuple[QWidget, QWidget],
        main: tuple[QWidget, QWidget],
    ) -> None:
        """`name` sets it apart in the settings. `share` is the stage's height, in percent."""
        super().__init__()
        self._settings, self._name, self._share = settings, name, share
        self._side, self._down = (QSplitter(Qt.Orientation.Vertical) for _ in range(2))
        self._lists = main[1]
        for splitter, parts in (
            (self._side, side),
            (self._down, main),
            (self, (self._side, self._down)),
        ):
            for part in parts:
                splitter.addWidget(part)
        self._splitters = {"across": self, "down": self._down, "side": self._side}
        self._by_default()
        for key, splitter in self._splitters.items():
            splitter.restoreState(settings.layout(name + key))
            splitter.setHandleWidth(1)
            splitter.setChildrenCollapsible(False)
            splitter.splitterMoved.connect(self._note_move)
        self._moved = False

    @property
    def is_stage_alone(self) -> bool:
        return self._side.isHidden()

    def toggle_stage_alone(self) -> None:
        is_alone = self.is_stage_alone
        self._side.setVisible(is_alone)
        self._lists.setVisible(is_alone)

    def forget(self) -> None:
        self._by_default()
        self._note_move()

    def save(self) -> None:
        for key, splitter in self._splitters.items() if self._moved else ():
            self._settings.set_layout(self._name + key, splitter.saveState())
        self._moved = False

    def _by_default(self) -> None:
        digit = self.fontMetrics().horizontalAdvance("0")
        self.setSizes([digit * _TREE_DIGITS, digit * 100])
        self.setStretchFactor(1, 1)
        self._down.setSizes([100 * self._share, 100 * (100 - self._share)])
        self._side.setSizes([5000, 5000])

    def _note_move(self) -> None:
        self._moved = True
