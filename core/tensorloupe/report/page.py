"""Laying out text for a terminal or a pipe. The time it takes is linear in the number of rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.tensor import text

Style: TypeAlias = Literal["plain", "strong", "faint", "good", "info", "warning", "critical"]

_CODES = {"strong": 1, "faint": 2, "good": 32, "info": 36, "warning": 33, "critical": 31}
_GAP = "  "
# One enormous cell must not be the width of every row.
_WIDEST_PADDING = 120
# Anything but ASCII and the reports' own symbols, which are known to take one cell each.
_FOREIGN = re.compile(r"[^ -~×–−≈→│├└─]")


@dataclass(frozen=True, slots=True)
class Page:
    """Where text goes. Its methods take text from files as it is, and make it printable."""

    width: int | None = None
    """None for a pipe or a file, where nothing is wrapped or left out."""
    colour: bool = False

    def line(self, content: str, style: Style = "plain") -> str:
        content = text.printable(content)
        if not self.colour or style == "plain":
            return content
        return f"\x1b[{_CODES[style]}m{content}\x1b[0m"

    def paragraph(self, content: str, style: Style = "plain", indent: int = 0) -> list[str]:
        """Lines that fit beside an indent; the first comes without it. No word is broken."""
        content = text.printable(content)
        if self.width is None or indent + len(content) <= self.width:
            return [self.line(content, style)]
        from textwrap import wrap

        room = max(self.width - indent, 20)
        lines = wrap(content, room, break_long_words=False, break_on_hyphens=False) or [""]
        return [" " * (indent if n else 0) + self.line(part, style) for n, part in enumerate(lines)]


class Column(NamedTuple):
    title: str
    right: bool = True
    spare: int = 0
    """If not 0, the column may be left out of a narrow page: the lowest number first."""


class Row(NamedTuple):
    cells: Sequence[str]
    """The first is a name, which is never cut."""
    style: Style = "plain"
    detail: str = ""
    """A sentence beneath the row."""


def table(columns: Sequence[Column], rows: Sequence[Row], page: Page) -> Iterator[str]:
    """Aligned lines. A column with no content is not shown."""
    if not rows:
        return
    heading = Row([column.title for column in columns], "faint")
    rows = [heading, *rows]
    cells = [list(map(text.printable, row.cells)) for row in rows]
    by_column = list(zip(*cells, strict=True))
    widths = [min(max(map(_width, column)), _WIDEST_PADDING) for column in by_column]
    filled = [n for n in range(1, len(columns)) if any(by_column[n][1:])]
    shown = filled
    if page.width is not None:
        widths[0], shown = _fit(columns, widths, filled, by_column[0], page.width)

    for row, contents in zip(rows, cells, strict=True):
        name = contents[0]
        if page.width is not None and _width(name) > widths[0]:
            if row is not heading:
                yield page.line(name, row.style)
            name = ""
        parts = [_pad(contents[n], widths[n], columns[n].right) for n in shown]
        yield page.line(_GAP.join([_pad(name, widths[0], False), *parts]).rstrip(), row.style)
        if row.detail:
            first, *rest = page.paragraph(row.detail, "info", indent=4)
            yield from (" " * 4 + first, *rest)
    if left_out := [columns[n].title for n in filled if n not in shown]:
        yield from page.paragraph(f"Too narrow for: {', '.join(left_out)}.", "faint")


def _fit(
    columns: Sequence[Column], widths: list[int], filled: list[int], names: Sequence[str], room: int
) -> tuple[int, list[int]]:
    """The width for names, and the other columns to show. A longer name gets a line of its own."""

    def room_for_names(shown: list[int]) -> int:
        return room - sum(widths[n] + len(_GAP) for n in shown)

    choices = [filled]
    for spare in sorted((n for n in filled if columns[n].spare), key=lambda n: columns[n].spare):
        choices.append([n for n in choices[-1] if n != spare])
    usual = sorted(map(_width, names))[len(names) * 9 // 10]
    for needed in (widths[0], usual):
        for shown in choices:
            if room_for_names(shown) >= needed:
                return min(widths[0], room_for_names(shown)), shown
    return 0, next((shown for shown in choices if room_for_names(shown) >= 0), choices[-1])


def _pad(cell: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if right else cell + padding


def _width(cell: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    if cell.isascii() or not _FOREIGN.search(cell):
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)
