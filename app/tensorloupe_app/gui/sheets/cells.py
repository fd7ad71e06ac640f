"""What one cell of a table or of the tree shows."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import DType, Value
from tensorloupe.tensor.findings import Severity
from tensorloupe_app.gui.kit.theme import Tone

SEVERITY_MARKS: dict[Severity, tuple[str, Tone]] = {
    "critical": ("✖", "critical"),
    "warning": ("▲", "warning"),
    "info": ("•", "muted"),
}


class Cell(NamedTuple):
    text: str = ""
    exact: str | None = None
    """For the tooltip, the clipboard and CSV, where that is not the text itself."""
    tone: Tone = "text"
    aside: str = ""
    """Muted text after it."""
    bar: float | None = None
    """The share of the cell, from 0 to 1, that a bar fills."""
    spark: Sequence[float] = ()
    """The heights of a tiny histogram, from 0 to 1."""
    heading: bool = False

    @property
    def full(self) -> str:
        return self.text if self.exact is None else self.exact


class Heading(NamedTuple):
    title: str
    width: int
    """In digits. Columns with 0 share the room that is left."""
    right: bool = False


def figure(value: Value | None, *, sampled: bool = False, dtype: DType | None = None) -> Cell:
    """A number: four digits to read, and all of them to copy."""
    if value is None:
        return Cell(text.UNDEFINED, "", "muted")
    if sampled:
        return Cell(f"≈ {text.number(value)}", f"≈ {text.exact(value, dtype)}", "muted")
    return Cell(text.number(value), text.exact(value, dtype))
