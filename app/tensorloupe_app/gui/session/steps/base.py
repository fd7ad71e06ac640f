"""What a session asks of its source of steps, and what that may do in return."""

from typing import ClassVar, Literal, Protocol

from PySide6.QtCore import QObject

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Index
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.sheets import Listing, Opened
from tensorloupe_app.gui.session.cursor import Cursor
from tensorloupe_app.gui.sheets.sheet import Sheet

State = Literal["opening", "failed", "waiting", "scanning", "stopped", "complete", "stale"]
"""A page with a remote source is waiting until the user asks for its scan, or the cache answers."""

# Looking at a file's size and time costs microseconds, so a rewrite may be told within a second.
_POLL_MS = 1000


class Host(Protocol):
    """The session, as its source of steps sees it. `Session` says what each member does."""

    sheet: Sheet | None
    row: int | None
    target: Index | None
    state: State
    rules: Rules
    listing: Listing

    @property
    def is_on_screen(self) -> bool: ...
    @property
    def is_free_to_renew(self) -> bool: ...
    def set_state(self, state: State) -> None: ...
    def stop(self, error: Error) -> None: ...
    def open_with(self, request: Request) -> None: ...
    def take_sheet(self, opened: Opened) -> None: ...
    def replace_sheet(self, sheet: Sheet) -> None: ...
    def note_renewal(self) -> None: ...
    def note_figures(self) -> None: ...
    def refilter(self) -> None: ...
    def choose(self, row: int | None) -> None: ...
    def choose_finding(self, finding: Finding) -> None: ...
    def aim(self, target: Index | None) -> None: ...


class StepSource(QObject):
    """Brings a session its first sheet, and the values of any later step."""

    HAS_FILES: ClassVar[bool] = True
    """Whether the sheet's files are checked for changes."""
    IS_STILL: ClassVar[bool] = False
    """Whether the sheet's values stay the same."""

    _host: Host

    def __init__(self, given: tuple[Source, ...]) -> None:
        super().__init__()
        self.given = given
        """What the user opened."""
        self.shown = given
        """What the sheet's values come from, and so what a comparison takes."""
        self.cursor = Cursor(self)
        self.poll_ms = _POLL_MS

    def serve(self, host: Host) -> None:
        """Called once, before anything else."""
        self._host = host

    @property
    def count(self) -> int:
        """Of the steps that a scan reads."""
        return 1

    @property
    def obstacle(self) -> str:
        """Why this step has no values of the chosen tensor, if it has none."""
        sheet, row = self._host.sheet, self._host.row
        return sheet.absence(row) if sheet and row is not None else ""

    @property
    def loss(self) -> str:
        """Why what the page has could not be had again."""
        return ""

    def reset(self, select: str | None) -> str | None:
        """Forget the last sheet. Gives the name that the wanted tensor will have in the next."""
        return select

    def open(self) -> None:
        """Set about getting the first sheet."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of whatever `open` took."""

    def poll(self) -> None:
        """Look for later steps. Called every `poll_ms` once there is a sheet."""

    def read_figures(self) -> None:
        """Called in place of a scan, under a policy that has none."""

    def show_finding(self, finding: Finding) -> None:
        self._host.choose_finding(finding)

    def note_choice(self) -> None:
        """The user has come to rest on a tensor."""

    def note_state(self) -> None:
        """The session's state has changed."""

    def note_change(self, *, is_of_file: bool) -> bool:
        """A read has found other values than were opened. Gives whether that spoils the sheet.

        `is_of_file` if it was the check of files that found so, and no read of values.
        """
        return False
