"""Tables as CSV and as tab-separated text, safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_REAL = r"(\d+\.?\d*(e[-+]?\d+)?|inf|nan)"
_NUMBER = re.compile(rf"[-+]{_REAL}(j|[-+]{_REAL}j)?", re.IGNORECASE)


def inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    is_formula = text.lstrip(" ").startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """In UTF-8, with the byte order mark by which Excel knows it."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([inert(text) for text in row] for row in rows)


def tab_separated(rows: Iterable[Sequence[str]]) -> str:
    """For the clipboard."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, "excel-tab", lineterminator="\n")
    writer.writerows([inert(text) for text in row] for row in rows)
    return buffer.getvalue().removesuffix("\n")
