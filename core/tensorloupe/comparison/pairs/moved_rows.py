"""Which rows of an embedding moved most, and their tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.tokenizer.tokens import fits, vocabulary_of
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.comparison.pairs.rounding import UNRELATED_BELOW
from tensorloupe.measure.difference.row_changes import row_distances

_LEADERS = 100


class MovedRow(NamedTuple):
    row: int
    token: str | None
    distance: float
    """‖b − a‖ over the row."""


class MovedRows(NamedTuple):
    match: Match
    changed: int
    """How many rows."""
    leaders: tuple[MovedRow, ...]
    """The farthest first."""
    trouble: str = ""
    """Why they have no tokens, if a tokenizer is there."""


def is_unrelated(pair: Pair) -> bool:
    cosine = pair.difference and pair.difference.cosine
    return cosine is not None and abs(cosine) < UNRELATED_BELOW


def moved_rows(pairing: Pairing, pairs: Iterable[Pair]) -> MovedRows | None:
    """Of the longest embedding that changed, and of equals the farthest. It reads the tokenizer."""
    changed = [
        (p.match, p.difference)
        for p in pairs
        if p.status == "changed" and p.difference and p.difference.row_parts
        if p.movement and not is_unrelated(p)  # Else the rows would be ranked by their rounding.
    ]
    if not changed:
        return None
    match, difference = max(changed, key=lambda each: (each[0].left.shape[0], each[1].rel_l2 or 0))
    distances = row_distances(difference, match.left.shape[0])
    ranks = -distances
    last = np.partition(ranks, _LEADERS)[_LEADERS] if ranks.size > _LEADERS else np.inf
    ahead = np.flatnonzero(~(ranks > last))
    rows = ahead[np.argsort(ranks[ahead], kind="stable")[:_LEADERS]].tolist()
    troubles: list[str] = []
    tokens = vocabulary_of((pairing.a, pairing.b), troubles, enough=distances.size)
    named = len(tokens.stored) if fits(tokens.stored, distances.size) else 0
    leaders = tuple(
        MovedRow(row, tokens.spelled(row) if row < named else None, float(distances[row]))
        for row in rows
        if distances[row]
    )
    trouble = troubles[-1] if troubles and not named else ""
    return MovedRows(match, int(np.count_nonzero(distances)), leaders, trouble) if leaders else None
