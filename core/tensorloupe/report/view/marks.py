"""The marks that a map shows in place of a colour, and which a comparison's row gets."""

from typing import NamedTuple

import numpy as np

from tensorloupe.tensor.dtypes import Array

STATUSES = (
    *("identical", "rounding", "close", "changed"),
    *("bookkeeping", "only in A", "only in B", "incomparable"),
)
"""Of a comparison's rows. In arrays, each stands as its place here."""


class Mark(NamedTuple):
    sign: str
    colour: str
    """Its name in the window's theme."""
    meaning: str


IDENTICAL = Mark("=", "border", "identical")
SET_ASIDE = Mark("·", "window", "set aside")
ONLY_A = Mark("−", "removed", "only in A")
ONLY_B = Mark("+", "added", "only in B")
UNDEFINED = Mark("?", "warning", "changed by no finite share")
INCOMPARABLE = Mark("≠", "warning", "not comparable")
CRITICAL = Mark("!", "nan", "critical finding")

PAIR_MARKS = (IDENTICAL, SET_ASIDE, ONLY_A, ONLY_B, UNDEFINED, INCOMPARABLE, CRITICAL)
"""The gravest last."""
QUIET_MARKS = 2
"""How many of the first matter less than any change."""


def pair_marks(status: Array, change: Array, changed: Array, is_blamed: Array) -> Array:
    """For each row, 0 or the number from 1 up of one of `PAIR_MARKS`.

    `change` is the relative one and `changed` counts values. Any figure is NaN while unknown.
    """
    cases = {
        CRITICAL: is_blamed,
        INCOMPARABLE: status == STATUSES.index("incomparable"),
        UNDEFINED: ~np.isfinite(change) & (changed > 0),
        ONLY_B: status == STATUSES.index("only in B"),
        ONLY_A: status == STATUSES.index("only in A"),
        SET_ASIDE: status == STATUSES.index("bookkeeping"),
        IDENTICAL: status == STATUSES.index("identical"),
    }
    return np.select(list(cases.values()), [PAIR_MARKS.index(mark) + 1 for mark in cases])
