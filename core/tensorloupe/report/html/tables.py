"""The page's two tables: the pairs, and what is on one side only."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.report.text.listing import stored_type
from tensorloupe.report.view.figures import PAIR_FIGURES, Figure
from tensorloupe.report.view.rows import PairRow, lone_rows
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import blamed_by
from tensorloupe.tensor.outline import tree_order
from tensorloupe.tensor.regions import unravel

Cell: TypeAlias = str | tuple[str, str]
"""Text, or text with what hovering shows. A figure's hover starts with its exact value, as text,
since a JSON number would round an int64."""


class Column(NamedTuple):
    title: str
    kind: str = "text"


_PAIR_COLUMNS = (
    Column("Name in A", "name"),
    Column("Name in B", "name"),
    Column("Paired by"),
    Column("Transforms", "prose"),
    Column("Types"),
    Column("Status", "status"),
    *(Column(figure.title, "figure") for figure in PAIR_FIGURES),
)
_UNPAIRED_COLUMNS = (
    Column("Name", "name"),
    Column("Status", "status"),
    Column("Type"),
    Column("Shape"),
    Column("Note", "prose"),
)


class Row(NamedTuple):
    number: int
    """Counted through both tables; links lead to it."""
    name: str
    status: str
    is_pair: bool
    is_blamed: bool
    change: float | None
    changed: int
    """How many of its values differ."""
    cells: tuple[Cell, ...]


def rows_of(comparison: Comparison) -> list[Row]:
    blamed = blamed_by(comparison.findings)
    rows: list[Row] = []
    for pair in comparison.pairs:
        name, d = pair.match.a, pair.difference
        figures = (d.rel_l2, d.changed.total) if d else (None, 0)
        cells = *_described(pair), *(_figure(figure, pair) for figure in PAIR_FIGURES)
        rows.append(Row(len(rows), name, pair.status, True, name in blamed, *figures, cells))
    for lone in _in_order(list(lone_rows(comparison.pairing))):
        name, cells = lone.name, _lone_cells(lone)
        rows.append(Row(len(rows), name, lone.lone_status, False, name in blamed, None, 0, cells))
    return rows


def tables_of(rows: Sequence[Row]) -> dict[str, Any]:
    """What the page's script reads, by the id of each table's section."""
    return {
        section: {
            "columns": columns,
            "rows": [(r.number, int(r.is_blamed), r.cells) for r in rows if r.is_pair == is_pair],
        }
        for section, columns, is_pair in (
            ("pairs", _PAIR_COLUMNS, True),
            ("unpaired", _UNPAIRED_COLUMNS, False),
        )
    }


def _in_order(lone: Sequence[PairRow]) -> list[PairRow]:
    """A's before B's and bookkeeping last, each as in the tree."""
    ordered = (lone[at] for at in tree_order([row.name for row in lone]))
    return sorted(ordered, key=lambda row: (bool(row.excuse), row.side))


def _lone_cells(row: PairRow) -> tuple[Cell, ...]:
    assert row.alone
    note = f"bookkeeping: {row.excuse}" if row.excuse else row.alone.note
    cells = row.name, f"only in {row.side}", stored_type(row.alone), row.shapes, note
    return tuple(map(text.printable, cells))


def _described(pair: Pair) -> tuple[Cell, ...]:
    match, row = pair.match, PairRow.of(pair.match)
    steps = "\n".join(text.printable(str(step)) for step in match.transforms)
    return (
        text.printable(match.label),
        text.printable(match.b) if row.is_renamed else "",
        match.how,
        row.transforms and (row.transforms, steps),
        (row.types, text.shape(match.left.shape)),
        (pair.status, text.printable(pair.reason)) if pair.reason else pair.status,
    )


def _figure(figure: Figure, pair: Pair) -> Cell:
    """With its exact value as the tooltip."""
    if (d := pair.difference) is None:
        return ""
    if (value := figure.of(d)) is None:
        return text.UNDEFINED
    exact, shape = text.exact(value), pair.match.left.shape
    if value and shape and (at := figure.position(d)) is not None:
        exact += f" at {text.index(unravel(at, shape))}"
    match figure.style:
        case "share":
            return f"{text.number(100.0 * value)} %", exact
        case "count":
            return (f"{value:,}", f"{value} of {d.size}")
        case "cosine":
            return text.cosine(value), exact
        case "number":
            return text.number(value), exact
