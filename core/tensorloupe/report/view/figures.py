"""The figures that a table of pairs has a column for, in the window and in the report."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensorloupe.measure.difference.figures import Difference


class Figure(NamedTuple):
    name: str
    title: str
    short_title: str
    """For the window's narrow columns."""
    style: Literal["share", "number", "cosine", "count"]
    of: Callable[[Difference], float | None]
    position: Callable[[Difference], int | None] = lambda _: None
    """Of the value that the figure is about."""


PAIR_FIGURES = (
    Figure("rel_l2", "Change", "rel. L2", "share", lambda d: d.rel_l2),
    Figure("max_abs", "Max abs", "max |Δ|", "number", lambda d: d.max_abs, lambda d: d.max_at),
    Figure("cosine", "Cosine", "cosine", "cosine", lambda d: d.cosine),
    Figure("changed", "Values changed", "changed", "count", lambda d: d.changed.total),
)
