"""The sheet of a process: figures from its series, beside the values that it has now."""

from collections.abc import Container, Sequence

from tensorloupe.tensor import text
from tensorloupe.tensor.outline import Node
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.process.copies import Copied, steps_text
from tensorloupe_app.gui.sheets import facts
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.cells import Cell, Heading
from tensorloupe_app.gui.sheets.run import RunSheet
from tensorloupe_app.gui.sheets.sheet import Column

_SHAPE_DIGITS = 17


class LiveSheet(RunSheet):
    NO_FINDINGS = "No alerts. The first NaN, an explosion or a frozen layer would be listed here."
    STEP = "measured step"

    def __init__(self, snapshot: Snapshot, part: str) -> None:
        super().__init__(snapshot)
        self.part = part

    def twins(self, measured: Container[str]) -> dict[str, str]:
        """A tied weight is measured under one of its names only."""
        found: dict[str, str] = {}
        for group in self._sharing.values():
            arrays = {name: self.arrays[self.row_of[name]] for name in group}
            whole = [name for name, a in arrays.items() if a.nbytes == a.backing.nbytes]
            if twin := next((name for name in whole if name in measured), None):
                found |= {name: twin for name in whole if name not in measured}
        return found

    def steps_read(self, row: int) -> tuple[int, int] | None:
        array = self.arrays[row]
        return array.steps if isinstance(array, Copied) else None

    def columns(self) -> Sequence[Column]:
        """Figures need room for a ≈, and a part's shapes may not be known yet."""
        columns = {column.heading.title: column for column in super().columns()}
        for title, column in columns.items():
            _, width, right = column.heading
            wider = _SHAPE_DIGITS if title == "shape" and self.part else width + 2 * (width > 0)
            heading = Heading("update" if title == "change" else title, wider, right)
            columns[title] = column._replace(heading=heading)
        if self.part:
            del columns["change"]
        return list(columns.values())

    def tree_cells(self, node: Node) -> Sequence[Cell]:
        """A module that holds others is both a layer of the tree and an output."""
        name, *rest = super().tree_cells(node)
        after = self.names[node.stop] if node.stop < len(self.names) else ""
        if not node.children and after.startswith(f"{self.names[node.start]}."):
            name = name._replace(text=f"{name.text} (output)")
        return name, *rest

    def _when_read(self, row: int) -> str:
        return steps_text(span) if (span := self.steps_read(row)) else ""

    def caption(self, row: int) -> str:
        if self.absence(row):
            return ""
        when = self._when_read(row)
        return BrowseSheet.caption(self, row) + (f" · values of {when}" if when else "")

    def facts(self, row: int) -> Sequence[facts.Fact]:
        """Those of the values come first, unless the user has gone back to an earlier step."""
        now: list[facts.Fact] = []
        if not self.absence(row):
            first, *now = BrowseSheet.facts(self, row)
            when = self._when_read(row) if row in self.glances else ""
            now.insert(0, first._replace(label=f"{first.label}, {when}") if when else first)
        if self._kept("count", row) is None:
            return now
        then = [facts.Fact(f"Measured at step {self.timeline.steps[self.column].number:,}")]
        if self._kept("bad", row):
            then.append(facts.Fact("NaN, Inf", self._cell("bad", row)))
        if self._kept("rel_change", row) is not None:
            then.append(facts.Fact("update", self._change_cell(row)))
        then += self._kept_facts(row)
        return [*now, *then] if self.column == len(self.timeline.steps) - 1 else [*then, *now]

    def summary(self) -> str:
        measured = sum(not step.pending for step in self.timeline.steps)
        counts = text.counted(len(self.names), "tensor"), text.counted(measured, self.STEP)
        return " · ".join(counts)


class RecordedSheet(LiveSheet):
    """A recording knows no types, shapes or sizes."""

    TREE_HEADINGS = LiveSheet.TREE_HEADINGS[:1]

    def columns(self) -> Sequence[Column]:
        return [c for c in super().columns() if c.heading.title not in ("dtype", "shape")]
