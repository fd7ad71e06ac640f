"""A tensor as the rules see it: its header, and plain facts about its values."""

from typing import NamedTuple

from tensorloupe.anatomy.names.parts import Part, part_of
from tensorloupe.measure.statistics.rows import OddRows
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.measure.statistics.table import Row, summary_in
from tensorloupe.measure.statistics.zero_lines import ZeroLines
from tensorloupe.tensor.snapshot import Entry


class Measured(NamedTuple):
    name: str
    entry: Entry
    part: Part
    figures: Row | Summary | None
    """None if the values could not be read."""
    problem: str = ""
    """Why not."""
    zero_lines: tuple[ZeroLines, ...] = ()
    """Looked for in weight matrices only."""
    digest: str = ""
    """Taken only of a weight that has the same summary as another."""
    odd_rows: OddRows | None = None
    """Looked for in embeddings, heads and stacks of experts."""

    @property
    def summary(self) -> Summary | None:
        """It may be made anew each time."""
        figures = self.figures
        return summary_in(figures) if isinstance(figures, bytes) else figures

    @staticmethod
    def of(name: str, entry: Entry, summary: Summary | None) -> "Measured":
        return Measured(name, entry, part_of(name, entry), summary)
