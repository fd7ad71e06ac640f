"""A comparison as text: the pairs that differ, what is on one side only, and the verdict."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.comparison.metadata import compare_metadata
from tensorloupe.comparison.pairs.moved_rows import MovedRows
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.comparison.rule_files.patterns import patterns_of
from tensorloupe.comparison.verdict.reasons import Verdict
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.report.text.listing import finding_lines, in_tree_order, totals
from tensorloupe.report.text.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import blamed_by
from tensorloupe.tensor.regions import unravel
from tensorloupe.tensor.snapshot import Snapshot

_COLUMNS = (
    Column("Name"),
    Column("Status", right=False),
    Column("Types", right=False, spare=4),
    Column("Change"),
    Column("Weighted"),
    Column("Max abs"),
    Column("Max at", right=False, spare=1),
    Column("Cosine", spare=2),
    Column("Values changed", spare=3),
)
VERDICT_STYLES: dict[Verdict, Style] = {
    "identical": "good",
    "equivalent": "good",
    "different": "strong",
    "undecided": "warning",
}
# Up to this share of a tensor, changed values are exceptions, and worth locating.
_FEW = 0.01
_SAME = {"rounding": "more rounded pair", "identical": "identical pair"}
_MOST_ROUNDED = 5
_MOST_PATTERNS = 16
_MOST_KEYS = 16
_LONGEST_VALUE = 30
_MOST_TOKENS = 10
_MOST_DIFF_LINES = 40
_DIFF_STYLES: dict[str, Style] = {"-": "critical", "+": "good"}


def comparison_lines(comparison: Comparison, page: Page) -> Iterator[str]:
    pairing = comparison.pairing
    blamed = blamed_by(comparison.findings)
    quiet = [p for p in comparison.pairs if p.status in _SAME and p.match.a not in blamed]
    # Of the pairs that their types explain, only the farthest are worth a row.
    folded = {id(p) for p in quiet if p.status == "identical"}
    folded.update([id(p) for p in quiet if p.status == "rounding"][_MOST_ROUNDED:])
    listed = [pair for pair in comparison.pairs if id(pair) not in folded]
    rows = (_row(p, p.match.a in blamed, comparison.weighted.get(p.match)) for p in listed)
    for side, snapshot in (("A", pairing.a), ("B", pairing.b)):
        yield page.line(f"{side}  {snapshot.name}", "strong")
        yield from page.labelled("   ", totals(snapshot), "plain")
    if listed:
        yield ""
        yield from table(_COLUMNS, rows, page)
        statuses = Counter[str](pair.status for pair in quiet if id(pair) in folded)
        rest = [text.counted(statuses[s], noun) for s, noun in _SAME.items() if statuses[s]]
        if rest:
            yield page.line(f"and {', '.join(rest)}", "faint")
    yield from _moved_rows(comparison.moved_rows, page)
    yield from _conversion(comparison, page)
    yield from _one_side("Only in A", pairing.unexcused(0), pairing.a, page)
    yield from _one_side("Only in B", pairing.unexcused(1), pairing.b, page)
    yield from _bookkeeping(pairing, page)
    yield from _metadata(pairing, page)
    yield from _behaviour(comparison, page)
    if comparison.findings:
        yield ""
        yield from finding_lines(comparison.findings, page)
    yield ""
    yield from page.paragraph(sentence(comparison), VERDICT_STYLES[comparison.verdict])
    if (weighted := comparison.weighted_in_all) is not None:
        told = f"By importance, the matrices are off by {text.percent(weighted)}."
        yield from page.paragraph(f"{told} That is error in the weights, not quality.")


def _moved_rows(moved: MovedRows | None, page: Page) -> Iterator[str]:
    """Bare numbers of rows say too little for a table."""
    leaders = moved.leaders[:_MOST_TOKENS] if moved else ()
    if moved and any(leader.token for leader in leaders):
        yield ""
        yield page.line(f"Moved most in {moved.match.a}", "strong")
        rows = [Row((token or "", str(row), text.number(far))) for row, token, far in leaders]
        yield from table((Column("Token"), Column("Row"), Column("L2 distance")), rows, page)


def _row(pair: Pair, blamed: bool, weighted: float | None) -> Row:
    match, difference = pair.match, pair.difference
    a_type, b_type = match.left.type_name, match.right.type_name
    described = match.label, pair.status, "" if a_type == b_type else f"{a_type} → {b_type}"
    origin = _origin(match) if blamed or difference is None else ""
    if difference is None:
        return Row((*described, *[""] * 6), "critical" if blamed else "warning", origin)
    largest_at = difference.max_at if difference.max_abs and match.left.shape else None
    figures = (
        text.percent(difference.rel_l2),
        "" if weighted is None else text.percent(weighted),
        text.number(difference.max_abs),
        "" if largest_at is None else text.index(unravel(largest_at, match.left.shape)),
        text.cosine(difference.cosine),
        f"{difference.changed.total:,} of {difference.size:,}",
    )
    detail = "; ".join(filter(None, [origin, _located(pair, difference)]))
    return Row((*described, *figures), "critical" if blamed else "plain", detail)


def _origin(match: Match) -> str:
    if match.a == match.b and not match.transforms:
        return ""
    return ", ".join([f"{match.b} in B", *map(str, match.transforms)])


def _conversion(comparison: Comparison, page: Page) -> Iterator[str]:
    patterns = patterns_of(pair.match for pair in comparison.pairs)
    if patterns:
        yield ""
        yield page.line("From A to B", "faint")
    for pattern in patterns[:_MOST_PATTERNS]:
        yield from page.paragraph(str(pattern), indent=2)
    if more := len(patterns[_MOST_PATTERNS:]):
        yield page.line(
            f"and {text.counted(more, 'more pattern')}; --json lists every pair", "faint"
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


def _metadata(pairing: Pairing, page: Page) -> Iterator[str]:
    """Only keys that both sides have: two formats share next to none."""

    def brief(value: object) -> str:
        return _brief(json.dumps(value, ensure_ascii=False, default=str))

    changes = [each for each in compare_metadata(pairing.a, pairing.b) if each.change == "changed"]
    if not changes:
        return
    columns = Column("Changed metadata"), Column("A", right=False), Column("B", right=False)
    yield ""
    rows = [Row((key, brief(a), brief(b))) for key, _, a, b in changes[:_MOST_KEYS]]
    yield from table(columns, rows, page)
    if more := len(changes[_MOST_KEYS:]):
        yield page.line(f"and {text.counted(more, 'more key')}", "faint")


def _behaviour(comparison: Comparison, page: Page) -> Iterator[str]:
    changes = comparison.behaviour.changes
    if changes:
        columns = Column("Changed behaviour"), Column("A", right=False), Column("B", right=False)
        rows = [
            Row((each.what, _brief(each.a or "none"), _brief(each.b or "none"))) for each in changes
        ]
        yield ""
        yield from table(columns, rows, page)
    for change in filter(lambda change: change.diff, changes):
        lines = change.diff.split("\n")[2:]
        yield ""
        yield page.line(f"The {change.what}, from A to B", "strong")
        for line in lines[:_MOST_DIFF_LINES]:
            yield page.line(line, _DIFF_STYLES.get(line[:1], "faint"))
        if more := len(lines[_MOST_DIFF_LINES:]):
            yield page.line(f"and {text.counted(more, 'more line')}; --json has all", "faint")


def _brief(written: str) -> str:
    return written if len(written) <= _LONGEST_VALUE else f"{written[: _LONGEST_VALUE - 3]}..."


def _one_side(title: str, names: Sequence[str], snapshot: Snapshot, page: Page) -> Iterator[str]:
    if not names:
        return
    columns = Column(title), Column("Type", right=False), Column("Shape", right=False)
    arrays = ((name, snapshot.entries[name].array) for name in in_tree_order(names))
    rows = [Row((name, a.type_name, text.shape(a.shape))) for name, a in arrays]
    yield ""
    yield from table(columns, rows, page)
