"""Tables as CSV and as tab-separated text, safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'["\t\r\n]')
_REAL = r"(\d+(\.\d*)?(e[-+]?\d+)?|inf|nan)"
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
    return "\n".join("\t".join(_quoted(inert(text)) for text in row) for row in rows)


def _quoted(text: str) -> str:
    # `csv` leaves a carriage return bare unless its lines end with one, and that starts a new row.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
