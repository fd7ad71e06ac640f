"""The rows of the page's two tables: the pairs, and what is on one side only."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from tensorloupe.comparison.pairs.measured import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.report.text.listing import in_tree_order, stored_type
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import blamed_by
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
    Column("Change", "figure"),
    Column("Max abs", "figure"),
    Column("Cosine", "figure"),
    Column("Values changed", "figure"),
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
    cells: tuple[Cell, ...]


def rows_of(comparison: Comparison) -> list[Row]:
    blamed = blamed_by(comparison.findings)
    rows = [
        Row(
            number,
            pair.match.a,
            pair.status,
            True,
            pair.match.a in blamed,
            pair.difference and pair.difference.rel_l2,
            (*_described(pair), *_figures(pair)),
        )
        for number, pair in enumerate(comparison.pairs)
    ]
    unpaired = sorted(_unpaired(comparison.pairing), key=lambda each: each[1] == "bookkeeping")
    return rows + [
        Row(number, name, status, False, name in blamed, None, cells)
        for number, (name, status, cells) in zip(count(len(rows)), unpaired)
    ]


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


def _described(pair: Pair) -> tuple[Cell, ...]:
    match = pair.match
    types = dict.fromkeys(side.backing.type_name for side in (match.left, match.right))
    kinds = ", ".join(dict.fromkeys(step.kind for step in match.transforms))
    return (
        text.printable(match.label),
        "" if match.b == match.a else text.printable(match.b),
        match.how,
        kinds and (kinds, "\n".join(text.printable(str(step)) for step in match.transforms)),
        (" → ".join(types), text.shape(match.left.shape)),
        (pair.status, text.printable(pair.reason)) if pair.reason else pair.status,
    )


def _figures(pair: Pair) -> tuple[Cell, ...]:
    d, shape = pair.difference, pair.match.left.shape
    if d is None:
        return ("",) * 4
    where = ""
    if d.max_abs and d.max_at is not None and shape:
        where = f" at {text.index(unravel(d.max_at, shape))}"
    return (
        text.UNDEFINED
        if d.rel_l2 is None
        else (f"{text.number(100.0 * d.rel_l2)} %", text.exact(d.rel_l2)),
        (text.number(d.max_abs), text.exact(d.max_abs) + where),
        text.UNDEFINED if d.cosine is None else (text.cosine(d.cosine), text.exact(d.cosine)),
        (f"{d.changed.total:,}", f"{d.changed.total} of {d.size}"),
    )


def _unpaired(pairing: Pairing) -> Iterator[tuple[str, str, tuple[Cell, ...]]]:
    sides = ("A", pairing.a, pairing.only_a), ("B", pairing.b, pairing.only_b)
    for (side, snapshot, names), excused in zip(sides, pairing.excused, strict=True):
        for name in in_tree_order(names):
            entry, status = snapshot.entries[name], f"only in {side}"
            note = f"bookkeeping: {excused[name]}" if name in excused else entry.note
            cells = name, status, stored_type(entry), text.shape(entry.array.shape), note
            yield (
                name,
                "bookkeeping" if name in excused else status,
                tuple(map(text.printable, cells)),
            )
