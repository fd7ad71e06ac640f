"""A comparison as text: the pairs that differ, what is on one side only, and the verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.comparison.comparing import Comparison, Verdict
from tensorloupe.comparison.pairing import Pairing
from tensorloupe.comparison.pairs import Pair
from tensorloupe.measure.difference import Difference
from tensorloupe.report.listing_text import finding_lines, in_tree_order, totals
from tensorloupe.report.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.regions import unravel
from tensorloupe.tensor.snapshot import Snapshot

_COLUMNS = (
    Column("Name"),
    Column("Status", right=False),
    Column("Types", right=False, spare=4),
    Column("Change"),
    Column("Max abs"),
    Column("Max at", right=False, spare=1),
    Column("Cosine", spare=2),
    Column("Values changed", spare=3),
)
_VERDICT_STYLES: dict[Verdict, Style] = {
    "identical": "good",
    "equivalent": "good",
    "different": "strong",
}
# Up to this share of a tensor, changed values are exceptions, and worth locating.
_FEW = 0.01


def comparison_lines(comparison: Comparison, page: Page) -> Iterator[str]:
    pairing = comparison.pairing
    blamed = {name for f in comparison.findings if f.severity == "critical" for name in f.tensors}
    rows = [
        _row(pair, pair.match.a in blamed)
        for pair in comparison.pairs
        if pair.status != "identical" or pair.match.a in blamed
    ]
    for side, snapshot in (("A", pairing.a), ("B", pairing.b)):
        yield page.line(f"{side}  {snapshot.name}", "strong")
        yield page.line(f"   {totals(snapshot)}")
    if rows:
        yield ""
        yield from table(_COLUMNS, rows, page)
        if folded := len(comparison.pairs) - len(rows):
            yield page.line(f"and {text.counted(folded, 'identical pair')}", "faint")
    yield from _one_side("Only in A", pairing.unexcused(0), pairing.a, page)
    yield from _one_side("Only in B", pairing.unexcused(1), pairing.b, page)
    yield from _bookkeeping(pairing, page)
    if comparison.findings:
        yield ""
        yield from finding_lines(comparison.findings, page)
    yield ""
    yield from page.paragraph(comparison.sentence, _VERDICT_STYLES[comparison.verdict])


def _row(pair: Pair, blamed: bool) -> Row:
    match, difference = pair.match, pair.difference
    a_type, b_type = match.left.backing.type_name, match.right.backing.type_name
    described = match.label, pair.status, "" if a_type == b_type else f"{a_type} → {b_type}"
    if difference is None:
        return Row((*described, *[""] * 5), "critical" if blamed else "warning")
    largest_at = difference.max_at if difference.max_abs and match.left.shape else None
    figures = (
        text.percent(difference.rel_l2),
        text.number(difference.max_abs),
        "" if largest_at is None else text.index(unravel(largest_at, match.left.shape)),
        # Four digits would show 1.000 for nearly every trained pair.
        text.UNDEFINED if difference.cosine is None else f"{difference.cosine:.6f}",
        f"{difference.changed.total:,} of {difference.size:,}",
    )
    return Row(
        (*described, *figures), "critical" if blamed else "plain", _located(pair, difference)
    )


def _located(pair: Pair, difference: Difference) -> str:
    """The first value beyond the tolerance, or the first of a few changed ones, on both sides."""
    if pair.status == "rounding":
        return ""
    (count, position), what = difference.outside, "beyond the tolerance"
    if not count:
        (count, position), what = difference.changed, "changed"
        if pair.status == "close" or count > max(1, _FEW * difference.size):
            return ""
    if position is None:
        return ""
    sides = pair.match.left, pair.match.right
    index = unravel(position, sides[0].shape)
    a, b = (text.exact(side.value_at(index), side.dtype) for side in sides)
    where = f"{', the first' if count > 1 else ''} at {text.index(index)}" if index else ""
    return f"{text.counted(count, 'value')} {what}{where}: {a} → {b}"


def _bookkeeping(pairing: Pairing, page: Page) -> Iterator[str]:
    for side, excused in zip("AB", pairing.excused, strict=True):
        groups = defaultdict(list)
        for name, reason in excused.items():
            groups[reason].append(name)
        if groups:
            yield ""
            yield page.line(f"Bookkeeping, only in {side}", "faint")
        for reason, (first, *others) in groups.items():
            more = f" and {len(others):,} more" if others else ""
            yield from page.paragraph(f"{first}{more}: {reason}", "faint")


def _one_side(title: str, names: Sequence[str], snapshot: Snapshot, page: Page) -> Iterator[str]:
    if not names:
        return
    columns = Column(title), Column("Type", right=False), Column("Shape", right=False)
    arrays = ((name, snapshot.entries[name].array) for name in in_tree_order(names))
    rows = [Row((name, a.backing.type_name, text.shape(a.shape))) for name, a in arrays]
    yield ""
    yield from table(columns, rows, page)
