"""What the views of one tensor have in common. A new view is one subclass, named in `panel.py`."""

from typing import ClassVar

from PySide6.QtGui import QMouseEvent, QShowEvent
from PySide6.QtWidgets import QWidget

from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.regions import Index
from tensorloupe.tensor.text import byte_size
from tensorloupe_app.gui.kit.widgets import Covered
from tensorloupe_app.gui.requests.worker import Channel
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.sheet import Side
from tensorloupe_app.gui.sheets.subject import Group


class View(Covered):
    """It works only while it is shown, and catches up when it is shown again."""

    TITLE: ClassVar[str]
    FOR_PAIRS_ONLY: ClassVar[bool] = False
    READS_ALL: ClassVar[bool] = True
    """Whether it needs every value of the slice."""
    HAS_LAYOUT: ClassVar[bool] = True
    """Whether it matters to it how a tensor of rank 3 or more is laid out as a matrix."""

    def __init__(self, session: Session) -> None:
        super().__init__(QWidget())
        self.session = session
        self.groups: tuple[Group, ...] = ()
        self.renewing = False
        """Whether `fill` brings other values of what is shown, which stays until they come."""
        self._built = False
        self._behind = False
        self._same_tensor = False
        self._target: Index | None = None

    @property
    def sliced(self) -> tuple[Side, ...]:
        return tuple(side for group in self.groups for side in group.sliced)

    def show_groups(
        self, groups: tuple[Group, ...], *, same_tensor: bool, renewed: bool = False
    ) -> None:
        """With no groups, go blank. `same_tensor` keeps the zoom, and `renewed` the picture too."""
        self.renewing = renewed and self.isVisible() and not (self._behind or self.message)
        self._same_tensor = same_tensor and (self._same_tensor or not self._behind)
        self.groups, self._behind = groups, True
        if not same_tensor:
            self._target = None
        for channel in self.findChildren(Channel):
            channel.drop()
        self._catch_up()

    def show_target(self, index: Index) -> None:
        self._target = index
        self._catch_up()

    def showEvent(self, event: QShowEvent) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        if not self.isVisible():
            return
        if not self._built:
            self._built = True
            self.build()
            self.content.show()
            self.content.resize(self.size())
        if self._behind:
            self._behind = False
            obstacle = self.session.obstacle or (self.obstacle() if self.groups else "")
            self.say(obstacle)
            if obstacle or not self.renewing:
                self.clear()
            if self.groups and not obstacle:
                self.fill(self._same_tensor)
            self.renewing = False
        if self._target is not None and self.groups and not self.message:
            target, self._target = self._target, None
            self.go_to(target)

    def channel(self, owner: QWidget | None = None) -> Channel:
        """One whose errors appear in this view."""
        channel = self.session.channel(owner or self)
        channel.failed.connect(self._fail)
        channel.cancelled.connect(self._note_cancel)
        return channel

    def _fail(self, error: Error) -> None:
        self.say(str(error), error=True)

    def _note_cancel(self) -> None:
        self._behind = self._same_tensor = True
        self.say("This was cancelled. Click here to go on.")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._catch_up()

    def obstacle(self) -> str:
        """Why this view cannot show the groups, if it cannot."""
        if not all(is_numeric(side.array.dtype) for group in self.groups for side in group.sides):
            return "These values are not numbers. The Values tab shows them."
        if not any(group.plane.matrix.size for group in self.groups):
            return "There are no values here: an axis has length 0."
        if self.FOR_PAIRS_ONLY and len(self.groups[0].sides) < 3:
            return "This needs a tensor that A and B both have, in one shape."
        if self.READS_ALL and (cost := self.session.withheld(self.sliced)):
            return (
                f"This view needs every value, which takes {byte_size(cost)}. "
                "Fetch them with the button above, or give a smaller slice."
            )
        return ""

    def build(self) -> None:
        """Make the widgets in `content`. Called when the view is first shown."""

    def clear(self) -> None:
        """Show nothing of the last tensor."""

    def fill(self, same_tensor: bool) -> None:
        """Ask for what shows `groups`."""

    def go_to(self, index: Index) -> None:
        """Bring one value into view."""

    def zoom(self, factor: float | None) -> None:
        """By a factor; with None, back to the start."""
