"""Sources that have one step: files, URLs and tensors in memory."""

from tensorloupe_app.gui.requests.sheets import Open
from tensorloupe_app.gui.session.steps.base import StepSource


class Still(StepSource):
    IS_STILL = True

    def open(self) -> None:
        self._host.open_with(Open(self.given, self._host.rules, listing=self._host.listing))

    def note_change(self, *, is_of_file: bool) -> bool:
        return True
