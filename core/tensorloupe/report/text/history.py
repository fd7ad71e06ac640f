"""A history as text: its steps, its tensors, the findings and the story."""

from collections.abc import Iterator, Sequence

from tensorloupe.history.figures import History
from tensorloupe.report.text.history_steps import chosen_steps, known, marked, step_lines
from tensorloupe.report.text.listing import finding_lines, styles_by_name
from tensorloupe.report.text.page import Column, Page, Row, table
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.outline import tree_order

_TENSOR_COLUMNS = (
    Column("Name"),
    Column("First norm", spare=3),
    Column("Last good norm"),
    Column("Largest change", spare=2),
    Column("Findings", right=False),
    Column("Note", right=False, spare=1),
)


def history_lines(history: History, page: Page) -> Iterator[str]:
    counts = text.counted(len(history.steps), "step"), text.counted(len(history.names), "tensor")
    if history.stepwise and history.steps:
        span = history.steps[-1].number - history.steps[0].number + 1
        if span > len(history.steps):
            counts = f"{len(history.steps):,} of {span:,} steps", counts[1]
    yield from page.paragraph(f"{history.name}: {', '.join(counts)}", "strong")
    if any(history.estimated):
        yield from page.paragraph("Figures with ≈ are estimates from a sample.", "faint")
    yield ""
    if history.names:
        yield from table(_TENSOR_COLUMNS, _tensor_rows(history), page)
        yield ""
    yield from news_lines(history, chosen_steps(history), history.findings, page)


def news_lines(
    history: History, columns: Sequence[int], findings: Sequence[Finding], page: Page
) -> Iterator[str]:
    """Some of the steps and findings, and the story."""
    if columns:
        yield from step_lines(history, columns, page)
        yield ""
    if findings:
        yield from finding_lines(findings, page)
        yield ""
    gravest = gravest_first(history.findings)[:1]
    is_well = not gravest or gravest[0].severity == "info"
    yield from page.paragraph(history.story, "good" if is_well else gravest[0].severity)


def _tensor_rows(history: History) -> list[Row]:
    labels: dict[str, list[str]] = {}
    for finding in history.findings:
        is_dated = finding.step is not None and finding.kind != "frozen"
        label = f"{finding.kind} at {finding.step:,}" if is_dated else finding.kind
        for name in finding.tensors:
            labels.setdefault(name, []).append(label)
    styles = styles_by_name(history.findings)
    rows = []
    for row in tree_order(history.names):
        name = history.names[row]
        own = {key: figures[row] for key, figures in history.figures.items()}
        is_sound = ~((own["nan_count"] > 0) | (own["inf_count"] > 0))
        # The norm of what a NaN left finite would say nothing. A mask is never sound.
        norms = known(own["l2_norm"][is_sound])
        norms = norms if norms.size else known(own["l2_norm"])
        changes = known(own["rel_change"])
        ends = [float(norms[at]) if norms.size else None for at in (0, -1)]
        largest = text.percent(float(changes.max()) if changes.size else None)
        is_estimate = history.estimated and history.estimated[row]
        sizes = (marked(figure, is_estimate) for figure in (*map(text.number, ends), largest))
        found = ", ".join(dict.fromkeys(labels.get(name, ())))
        cells = name, *sizes, found, history.notes.get(name, "")
        rows.append(Row(cells, styles.get(name, "plain")))
    return rows
