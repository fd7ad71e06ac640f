"""A tensor as the rules see it."""

from typing import NamedTuple

from tensorloupe.measure.summary import Summary
from tensorloupe.tensor.snapshot import Entry


class Measured(NamedTuple):
    name: str
    entry: Entry
    summary: Summary | None
    """None if the values could not be read."""
    problem: str = ""
    """Why not."""
