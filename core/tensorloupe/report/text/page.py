"""Laying out text for a terminal or a pipe. The time it takes is linear in the number of rows."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.tensor import text

Style: TypeAlias = Literal["plain", "strong", "faint", "good", "info", "warning", "critical"]

_CODES = {"strong": 1, "faint": 2, "good": 32, "info": 36, "warning": 33, "critical": 31}
_GAP = "  "
_ROWS_AT_ONCE = 256
_ALWAYS_PADDED, _NEVER_PADDED = 80, 120
# Anything but ASCII and the reports' own symbols, which are known to take one cell each.
_FOREIGN = re.compile(r"[^ -~×–−≈→│├└─]")


@dataclass(frozen=True, slots=True)
class Page:
    """Where text goes. Its methods take text from files as it is, and make it printable."""

    width: int | None = None
    """None for a pipe or a file, where nothing is wrapped or left out."""
    colour: bool = False
    encoding: str = "utf-8"

    def line(self, content: str, style: Style = "plain") -> str:
        content = text.printable(content)
        if not self.colour or style == "plain":
            return content
        return f"\x1b[{_CODES[style]}m{content}\x1b[0m"

    def cell(self, content: str) -> str:
        """As it will be printed, so that it can be measured."""
        content = text.printable(content)
        return content if content.isascii() else _FOREIGN.sub(self._spelled, content)

    def _spelled(self, found: re.Match[str]) -> str:
        return found[0].encode(self.encoding, "backslashreplace").decode(self.encoding)

    def labelled(self, label: str, content: str, style: Style = "faint") -> list[str]:
        """A paragraph that hangs beside a label."""
        first, *rest = self.paragraph(content, indent=len(label))
        return [self.line(label, style) + first, *rest]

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


def table(
    columns: Sequence[Column], rows: Iterable[Row], page: Page, *, continued: bool = False
) -> Iterator[str]:
    """Aligned lines. A column with no content is not shown. If `continued`, the rows alone."""
    heading = Row([column.title for column in columns], "faint")
    # Rows wait as long strings, in a tenth of the memory. No cell holds a control character.
    blocks, styles, details = list[str](), list[Style](), list[str]()
    lengths = [Counter[int]() for _ in columns]
    rows = chain([heading], rows)
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        cells = [list(map(page.cell, row.cells)) for row in some]
        blocks.append("\n".join(map("\t".join, cells)))
        styles += (row.style for row in some)
        details += (row.detail for row in some)
        for known, column in zip(lengths, zip(*cells, strict=True), strict=True):
            known.update(map(len if "".join(column).isascii() else _width, column))
    if len(styles) == 1:
        return
    widths = list(map(_column_width, lengths))
    shown = filled = [n for n in range(1, len(columns)) if lengths[n][0] < len(styles) - 1]
    if page.width is not None:
        widths[0], shown = _fit(columns, widths, filled, lengths[0], page.width)

    lines = chain.from_iterable(block.split("\n") for block in blocks)
    for line, style, detail in islice(zip(lines, styles, details, strict=True), continued, None):
        name, *_ = contents = line.split("\t")
        if page.width is not None and _width(name) > widths[0]:
            yield page.line(name, style)
            name = ""
        parts = [_pad(contents[n], widths[n], columns[n].right) for n in shown]
        yield page.line(_GAP.join([_pad(name, widths[0], False), *parts]).rstrip(), style)
        if detail:
            first, *rest = page.paragraph(detail, "info", indent=4)
            yield from (" " * 4 + first, *rest)
    left_out = [columns[n].title for n in filled if n not in shown]
    if left_out and not continued:
        yield from page.paragraph(f"Too narrow for: {', '.join(left_out)}.", "faint")


def _column_width(cells: Counter[int]) -> int:
    """A few enormous cells stick out, so that they are not the width of every row."""
    lengths = sorted(cells.elements())
    limit = min(max(2 * lengths[len(lengths) // 2], _ALWAYS_PADDED), _NEVER_PADDED)
    return lengths[bisect_right(lengths, limit) - 1]


def _fit(
    columns: Sequence[Column], widths: list[int], filled: list[int], names: Counter[int], room: int
) -> tuple[int, list[int]]:
    """The width for names, and the other columns to show. A longer name gets a line of its own."""

    def room_for_names(shown: list[int]) -> int:
        return room - sum(widths[n] + len(_GAP) for n in shown)

    choices = [filled]
    for spare in sorted((n for n in filled if columns[n].spare), key=lambda n: columns[n].spare):
        choices.append([n for n in choices[-1] if n != spare])
    lengths = sorted(names.elements())
    for needed in (widths[0], lengths[len(lengths) * 9 // 10], lengths[len(lengths) * 2 // 3]):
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
