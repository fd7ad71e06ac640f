"""Running the two models of a comparison on a prompt, and opening their traces."""

from PySide6.QtCore import QObject

from tensorloupe.system.errors import Error
from tensorloupe_app.gui.dialogs.prompt import PromptDialog
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.requests.traces import Ran, RunBoth
from tensorloupe_app.gui.requests.worker import Channel
from tensorloupe_app.gui.shell.workspace import Workspace


def run_both(workspace: Workspace) -> None:
    page, dialog = workspace.page, PromptDialog(workspace)
    if dialog.exec():
        (a, b), (first, second) = page.session.sources, page.names
        asked = dialog.prompt, dialog.shares_tokens.isChecked(), workspace.keeper.shelf
        workspace.warn("")
        runner = page.findChild(_Runner) or _Runner(workspace, page)
        runner.channel.send(RunBoth((a.path, b.path), (first, second), *asked))
    dialog.deleteLater()


class _Runner(QObject):
    """It belongs to its page, so closing that ends the run."""

    def __init__(self, workspace: Workspace, page: Page) -> None:
        super().__init__(page)
        self._workspace, self._notice = workspace, page.exports
        self.channel = Channel(workspace.worker, self)
        self.channel.answered.connect(self._open)
        self.channel.failed.connect(self._fail)
        self.channel.cancelled.connect(self._note_cancel)

    def _open(self, ran: Ran) -> None:
        self._workspace.opener.open_plain(ran.traces).exports.say(" ".join(ran.notes))

    def _fail(self, error: Error) -> None:
        self._notice.say(str(error))

    def _note_cancel(self) -> None:
        self._workspace.status.tell("The run was cancelled.")
