"""What a session reads without being asked, and what the user has allowed beyond that."""

from collections.abc import Iterable

from tensorloupe.tensor.snapshot import travelling
from tensorloupe_app.gui.sheets import costs
from tensorloupe_app.gui.sheets.sheet import Sheet, Side


class FetchPolicy:
    """Of a remote sheet nothing large is read unasked, whatever the policy."""

    def __init__(self, *, scans: bool = True, samples: bool = True) -> None:
        self.scans = scans
        """Whether figures come from reading every row. A run's come with its steps."""
        self._samples = samples
        """Whether the rows in view are sampled, which a process would pay for."""
        self.is_remote = False
        self._is_far = False
        """Then it is scanned where it lies, sooner than samples could travel."""
        self._awaits_scan = False
        """Whether its figures can only be the cache's: the user has not asked for a scan."""
        self._allowed: set[str] = set()
        """The large remote tensors that the user has asked for."""

    def begin(self, sheet: Sheet) -> None:
        """Nothing that was allowed for an earlier sheet holds for this one."""
        self.is_remote = bool(travelling(*sheet.snapshots))
        self._is_far = any(snapshot.host for snapshot in sheet.snapshots)
        self._awaits_scan, self._allowed = self.recalls, set()

    @property
    def samples(self) -> bool:
        return self._samples and not (self.is_remote or self._is_far)

    @property
    def recalls(self) -> bool:
        """What an earlier scan measured costs nothing, and needs no asking."""
        return self.scans and self.is_remote

    def allow(self, name: str) -> None:
        self._allowed.add(name)

    def allow_scan(self) -> None:
        self._awaits_scan = False

    def withheld(self, sheet: Sheet, row: int, sides: Iterable[Side], *, is_scanned: bool) -> int:
        """The bytes of these sides of a row, if they are too many to fetch unasked; or 0."""
        is_free = not self.is_remote or (is_scanned and not self._awaits_scan)
        if is_free or sheet.names[row] in self._allowed:
            return 0
        cost = costs.cost_of_sides(sheet, sides)
        return cost if cost > costs.UNASKED_BYTES else 0

    def reads_tokenizer_for(self, sheet: Sheet, row: int) -> bool:
        return not self.is_remote or costs.may_be_vocabulary(sheet, row)
