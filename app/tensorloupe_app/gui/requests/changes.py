"""The requests behind the view of change by row and by column."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.pictures import Frame, draw_change
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.sheets.subject import Group

_LONGEST_PROFILE = 1 << 19


class Profile(NamedTuple):
    """The change of each row, or each column."""

    places: range
    """Its step is 1, unless there are so many that neighbours are taken together."""
    rms: Array
    """Of B − A."""
    relative: Array
    """‖B − A‖ / ‖A‖."""
    tokens: list[str]
    """One for each place, or none."""


@dataclass(frozen=True, eq=False)
class ProfileChange(Request):
    """Answers with the `Profile` of the rows and that of the columns."""

    activity = "measuring"
    group: Group
    """Of A, B and B − A."""

    def run(self, job: Job) -> Iterator[tuple[Profile, Profile]]:
        a, b, _ = (plane.matrix for plane in self.group.planes)
        rows, columns = (range(0, n, -(-n // _LONGEST_PROFILE)) for n in a.shape)
        all_rows, all_columns = (range(0, n, n) for n in a.shape)
        frames = Frame(rows, all_columns), Frame(all_rows, columns)
        down, across = draw_change(a, b, frames, job)
        yield self._profile(0, rows, *down), self._profile(1, columns, *across)

    def _profile(self, axis: int, places: range, rms: Array, base: Array) -> Profile:
        rms, base = rms.ravel(), base.ravel()
        with np.errstate(all="ignore"):
            relative = np.where(rms == 0, 0.0, rms / base)
        return Profile(places, rms, relative, self.group.tokens_along(axis)[:: places.step])


class Ranking(NamedTuple):
    order: Array
    """Positions in the profile."""
    ranks: Array
    """From 1, for every position in the profile. Equal changes share one."""


@dataclass(frozen=True, eq=False)
class RankChanges(Request):
    """Answers with the `Ranking` of all that changed, or of the tokens that hold some text."""

    profile: Profile
    is_relative: bool
    sought: str

    def run(self, job: Job) -> Iterator[Ranking]:
        changes = self.profile.relative if self.is_relative else self.profile.rms
        keys = -np.nan_to_num(changes, nan=np.inf, posinf=np.inf)  # What is not finite leads.
        order = np.argsort(keys, kind="stable")
        ranks = keys[order].searchsorted(keys) + 1
        yield Ranking(self._found(order) if self.sought else order[keys[order] != 0], ranks)

    def _found(self, order: Array) -> Array:
        """The word itself comes ahead of the hundreds that it is a part of."""
        sought = self.sought.casefold().replace(" ", "▁")
        tokens = [printable(token).casefold() for token in self.profile.tokens]
        found = [at for at in order.tolist() if sought in tokens[at]]
        return np.array(sorted(found, key=lambda at: tokens[at] not in (sought, f"▁{sought}")), int)
