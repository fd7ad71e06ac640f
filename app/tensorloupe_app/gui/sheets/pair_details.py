"""What the window shows of a comparison's verdict, and of its chosen row."""

import re
from collections.abc import Container, Iterator

from tensorloupe.comparison.pairs.pair import is_measurable
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentences
from tensorloupe.measure.difference.subtraction import subtracted
from tensorloupe.report.view.rows import PairRow
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.facts import Fact, storage_facts
from tensorloupe_app.gui.sheets.remarks import Remark, Target, remark
from tensorloupe_app.gui.sheets.sheet import Side

_QUOTED = 20


def sides_of(row: PairRow) -> tuple[Side, ...]:
    """With B − A, if there is such a thing."""
    if (match := row.match) is None:
        assert row.alone
        return (Side(row.side, row.alone.array, labels=row.alone.labels),)
    a = Side("A", match.left, labels=match.labels)
    b = Side("B", match.right, labels=match.labels, stands_apart=bool(match.obstacle))
    if is_measurable(match) and is_numeric(match.left.dtype):
        return a, b, Side("B − A", subtracted(match.left, match.right), True, match.labels)
    return a, b


def pairing_facts(row: PairRow) -> Iterator[Fact]:
    if row.excuse:
        yield Fact("it is", Cell(row.excuse))
    if (match := row.match) and (match.how != "name" or match.transforms):
        yield Fact("paired by", Cell(match.how))
        yield from (Fact("transform", Cell(step.kind, str(step))) for step in match.transforms)


def remarks_about(comparison: Comparison, names: Container[str]) -> Iterator[Remark]:
    """Its sentences, without the word that the headline has."""
    first, *others = sentences(comparison)
    opening = re.sub(f"^{comparison.verdict.capitalize()}[:,] ", "", first)
    changes, moved = comparison.behaviour.changes, comparison.moved_rows
    for words in (
        opening[:1].upper() + opening[1:] if opening.startswith("within") else opening,
        *others,
    ):
        if moved and words.startswith(f"In {moved.match.a}, "):
            yield Remark(words, "tokens", moved.match.a)
        elif any(words.endswith(c.message) or f"the {c.what}" in words for c in changes):
            yield Remark(words, "metadata")
        else:
            lists: Target = (
                "findings" if re.search(r"more (critical|warning|reason)", words) else "rows"
            )
            is_unchecked = words in comparison.unchecked
            yield remark(
                words, comparison.findings[:_QUOTED], names, "metadata" if is_unchecked else lists
            )


def stored_facts(row: PairRow, pairing: Pairing) -> Iterator[Fact]:
    for title, name, snapshot in (("A", row.a, pairing.a), ("B", row.b, pairing.b)):
        if name is not None:
            heading, *rest = storage_facts(snapshot.entries[name], (), title)
            yield from (heading, *[Fact("name", Cell(name))] * row.is_renamed, *rest)
