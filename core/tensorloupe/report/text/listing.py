"""The text that headers alone give: a snapshot's headline, its tree, and any findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from tensorloupe.report.text.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.findings import SEVERITIES, Finding, gravest_first
from tensorloupe.tensor.outline import Node, outline, tree_order
from tensorloupe.tensor.snapshot import Entry, Snapshot

_COLUMNS = (
    Column("Name"),
    Column("Type", right=False),
    Column("Shape", right=False),
    Column("Values", spare=2),
    Column("Size"),
    Column("Note", right=False, spare=1),
)
_SEVERITY_WIDTH = max(map(len, SEVERITIES)) + 2


def listing_lines(snapshot: Snapshot, page: Page) -> Iterator[str]:
    yield from headline(snapshot, page)
    if snapshot.entries:
        yield ""
        yield from table(_COLUMNS, _tree_rows(snapshot), page)
    if snapshot.findings:
        yield ""
        yield from finding_lines(snapshot.findings, page)


def headline(snapshot: Snapshot, page: Page) -> Iterator[str]:
    yield page.line(snapshot.name, "strong")
    yield from page.paragraph(totals(snapshot))


def totals(snapshot: Snapshot) -> str:
    """safetensors, 160 tensors, 137,022,720 values, 523 MiB."""
    arrays = [entry.array for entry in snapshot.entries.values()]
    values = text.counted(sum(array.size for array in arrays), "value")
    size = text.byte_size(sum(array.nbytes for array in arrays))
    return f"{snapshot.format}, {text.counted(len(arrays), 'tensor')}, {values}, {size}"


def stored_type(entry: Entry) -> str:
    name = entry.array.type_name
    return f"{name} packed" if entry.packed else name


def finding_lines(findings: Sequence[Finding], page: Page) -> Iterator[str]:
    for finding in findings:
        label = finding.severity.ljust(_SEVERITY_WIDTH)
        yield from page.labelled(label, finding.message, finding.severity)


def styles_by_name(findings: Sequence[Finding]) -> dict[str, Style]:
    """For each tensor that a finding warns of, the gravest severity."""
    return {
        name: finding.severity
        for finding in reversed(gravest_first(findings))
        if finding.severity != "info"
        for name in finding.tensors
    }


def finding_tally(findings: Sequence[Finding]) -> str:
    """3 findings (1 critical, 2 info)."""
    if not findings:
        return "no findings"
    counts = Counter(finding.severity for finding in findings)
    parts = [
        f"{counts[severity]:,} {severity}" for severity in SEVERITIES[::-1] if counts[severity]
    ]
    return f"{text.counted(len(findings), 'finding')} ({', '.join(parts)})"


def in_tree_order(names: Sequence[str]) -> list[str]:
    return [names[position] for position in tree_order(names)]


def _tree_rows(snapshot: Snapshot) -> list[Row]:
    names = in_tree_order(list(snapshot.entries))
    entries = [snapshot.entries[name] for name in names]
    values = [0, *accumulate(entry.array.size for entry in entries)]
    sizes = [0, *accumulate(entry.array.nbytes for entry in entries)]
    rows = []

    def add(node: Node, branch: str, stem: str) -> None:
        label = branch + node.label
        count = f"{values[node.stop] - values[node.start]:,}"
        size = text.byte_size(sizes[node.stop] - sizes[node.start])
        if not node.children:
            entry = entries[node.start]
            dtype, shape = entry.array.type_name, text.shape(entry.array.shape)
            lost = isinstance(entry.array, Unreadable)
            note = "cannot be read" if lost else entry.note
            rows.append(
                Row((label, dtype, shape, count, size, note), "critical" if lost else "plain")
            )
            return
        tensors = text.counted(node.stop - node.start, "tensor")
        rows.append(Row((label, "", tensors, count, size, ""), "strong"))
        for child in node.children[:-1]:
            add(child, stem + "├─ ", stem + "│  ")
        add(node.children[-1], stem + "└─ ", stem + "   ")

    for top in outline(names).children:
        add(top, "", "")
    return rows
