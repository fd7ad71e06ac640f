"""A history as text: its steps, its tensors, the findings and the story."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorloupe.history.model import History
from tensorloupe.history.roles import LEARNING
from tensorloupe.report.listing_text import finding_lines
from tensorloupe.report.page import Column, Page, Row, Style, table
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.outline import tree_order

_STEP_COLUMNS = (
    Column("Checkpoint"),
    Column("Step"),
    Column("Tensors", spare=1),
    Column("L2 norm"),
    Column("Largest value", spare=2),
    Column("Median change"),
    Column("With NaN"),
    Column("With Inf"),
)
_TENSOR_COLUMNS = (
    Column("Name"),
    Column("First norm", spare=2),
    Column("Last norm"),
    Column("Largest change", spare=1),
    Column("Findings", right=False),
)


def history_lines(history: History, page: Page) -> Iterator[str]:
    counts = text.counted(len(history.steps), "step"), text.counted(len(history.names), "tensor")
    yield from page.paragraph(f"{history.name}: {', '.join(counts)}", "strong")
    yield ""
    if history.names:
        yield from table(_TENSOR_COLUMNS, _tensor_rows(history), page)
        yield ""
    yield from news_lines(history, range(len(history.steps)), history.findings, page)


def news_lines(
    history: History, columns: Sequence[int], findings: Sequence[Finding], page: Page
) -> Iterator[str]:
    """Some of the steps and findings, and the story."""
    if columns:
        yield from table(_STEP_COLUMNS, list(_step_rows(history, columns)), page)
        yield ""
    if findings:
        yield from finding_lines(findings, page)
        yield ""
    gravest = gravest_first(history.findings)[:1]
    is_well = not gravest or gravest[0].severity == "info"
    yield from page.paragraph(history.story, "good" if is_well else gravest[0].severity)


def _step_rows(history: History, columns: Sequence[int]) -> Iterator[Row]:
    """Sizes are those of the weights, without an optimizer's state or counters."""
    learns = np.isin(history.roles, LEARNING)
    judged = np.isin(history.roles, (*LEARNING, "state"))
    for column in columns:
        step = history.steps[column]
        figures = {key: values[:, column] for key, values in history.figures.items()}
        norms, sizes, changes = (
            _known(figures[key][learns]) for key in ("l2_norm", "max_abs", "rel_change")
        )
        broken = [int((figures[key][judged] > 0).sum()) for key in ("nan_count", "inf_count")]
        is_partial = step.problem and step.source is not None
        moved, is_whole = changes[changes > 0], norms.size and not (any(broken) or is_partial)
        change = float(np.median(moved)) if moved.size else 0 if changes.size else None
        cells = (
            step.label,
            f"{step.number:,}",
            f"{_known(figures['count']).size:,}",
            text.number(math.hypot(*norms.tolist()) if is_whole else None),
            text.number(float(sizes.max()) if is_whole and sizes.size else None),
            text.percent(change if is_whole else None),
            *(f"{count:,}" if count else "" for count in broken),
        )
        yield Row(cells, "critical" if any(broken) else "warning" if step.problem else "plain")


def _tensor_rows(history: History) -> list[Row]:
    labels: dict[str, list[str]] = {}
    for finding in history.findings:
        is_dated = finding.step is not None and finding.kind != "frozen"
        label = f"{finding.kind} at {finding.step:,}" if is_dated else finding.kind
        for name in finding.tensors:
            labels.setdefault(name, []).append(label)
    styles: dict[str, Style] = {
        name: finding.severity
        for finding in reversed(gravest_first(history.findings))
        if finding.severity != "info"
        for name in finding.tensors
    }
    rows = []
    for row in tree_order(history.names):
        name = history.names[row]
        norms = history.figures["l2_norm"][row][np.isfinite(history.figures["count"][row])]
        changes = _known(history.figures["rel_change"][row])
        ends = [float(norms[at]) if np.isfinite(norms[at:][:1]).any() else None for at in (0, -1)]
        largest = text.percent(float(changes.max()) if changes.size else None)
        cells = (name, *map(text.number, ends), largest, ", ".join(labels.get(name, ())))
        rows.append(Row(cells, styles.get(name, "plain")))
    return rows


def _known(values: Array) -> Array:
    known: Array = values[np.isfinite(values)]
    return known
