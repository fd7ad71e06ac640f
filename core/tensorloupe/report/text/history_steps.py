"""The table of a history's steps."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tensorloupe.anatomy.names.regimes import LEARNING
from tensorloupe.history.figures import History
from tensorloupe.report.text.page import Column, Page, Row, table
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array

_CHECKPOINT_COLUMNS = (
    Column("Checkpoint"),
    Column("Step"),
    Column("Tensors", spare=1),
    Column("L2 norm"),
    Column("Largest value", spare=2),
    Column("Median change", spare=3),
    Column("With NaN"),
    Column("With Inf"),
)
_STEP_COLUMNS = (
    Column("Step"),
    Column("Weight norm", spare=4),
    Column("Median update", spare=2),
    Column("Gradient norm"),
    Column("Largest activation", spare=1),
    Column("With NaN"),
    Column("With Inf", spare=3),
)
_EVEN_STEPS = 12


def step_lines(
    history: History, columns: Sequence[int], page: Page, *, continued: bool = False
) -> Iterator[str]:
    if history.stepwise:
        return table(_STEP_COLUMNS, list(_step_rows(history, columns)), page, continued=continued)
    return table(_CHECKPOINT_COLUMNS, list(_checkpoint_rows(history, columns)), page)


def chosen_steps(history: History) -> Sequence[int]:
    """Every checkpoint. Of single steps, a few from start to end, and those of the findings."""
    if not (history.stepwise and history.steps):
        return range(len(history.steps))
    numbers = [step.number for step in history.steps]
    told = [finding.step for finding in history.findings if finding.step is not None]
    wanted = [*np.linspace(numbers[0], numbers[-1], _EVEN_STEPS), *told]
    return sorted(set(np.searchsorted(numbers, wanted).clip(0, len(numbers) - 1).tolist()))


def marked(figure: str, is_estimate: object) -> str:
    return f"≈{figure}" if is_estimate and figure != text.number(None) else figure


def known(values: Array) -> Array:
    finite: Array = values[np.isfinite(values)]
    return finite


def _checkpoint_rows(history: History, columns: Sequence[int]) -> Iterator[Row]:
    """Sizes are those of the weights, without an optimizer's state or counters."""
    learns = np.isin(history.regimes, LEARNING)
    judged = np.isin(history.regimes, (*LEARNING, "state"))
    for column in columns:
        step = history.steps[column]
        figures = {key: values[:, column] for key, values in history.figures.items()}
        norms, sizes, changes = (
            known(figures[key][learns]) for key in ("l2_norm", "max_abs", "rel_change")
        )
        broken = [int((figures[key][judged] > 0).sum()) for key in ("nan_count", "inf_count")]
        is_partial = step.problem and step.source is not None
        is_whole = norms.size and not (any(broken) or is_partial)
        cells = (
            step.label,
            f"{step.number:,}",
            f"{known(figures['count']).size:,}",
            text.number(math.hypot(*norms.tolist()) if is_whole else None),
            text.number(float(sizes.max()) if is_whole and sizes.size else None),
            text.percent(_median_move(changes) if is_whole else None),
            *(f"{count:,}" if count else "" for count in broken),
        )
        yield Row(cells, "critical" if any(broken) else "warning" if step.problem else "plain")


def _step_rows(history: History, columns: Sequence[int]) -> Iterator[Row]:
    learns, gradients, activations = (
        np.isin(history.regimes, regimes) for regimes in (LEARNING, "gradient", "activation")
    )
    judged = ~np.isin(history.regimes, "other")
    estimated = np.array(history.estimated, bool)
    cells: tuple[tuple[Array, str, Callable[[Array], str]], ...] = (
        (learns, "l2_norm", lambda found: text.number(math.hypot(*found.tolist()))),
        (learns, "rel_change", lambda found: text.percent(_median_move(found))),
        (gradients, "l2_norm", lambda found: text.number(math.hypot(*found.tolist()))),
        (activations, "max_abs", lambda found: text.number(float(found.max()))),
    )
    for column in columns:
        figures = {key: values[:, column] for key, values in history.figures.items()}
        nans, infs = ((figures[key] > 0) & judged for key in ("nan_count", "inf_count"))
        # A total would mislead at a step that was cut short.
        counts = history.figures["count"]
        missing = np.isnan(counts[:, column]) & ~np.isnan(counts[:, max(column - 1, 0)])
        is_last = column == len(history.steps) - 1
        row = [f"{history.steps[column].number:<9,}"]  # Rows that come later must line up.
        for group, key, worded in cells:
            found = known(figures[key][group])
            # An activation's Inf may be a mask's.
            spoilt = nans | (infs & ~activations) | (missing & is_last)
            figure = worded(found) if found.size and not spoilt[group].any() else text.number(None)
            row.append(marked(figure, estimated[group].any()))
        row += (f"{found.sum():,}" for found in (nans, infs))
        yield Row(row, "critical" if (nans | (infs & learns)).any() else "plain")


def _median_move(changes: Array) -> float | None:
    moved = changes[changes > 0]
    return float(np.median(moved)) if moved.size else 0 if changes.size else None
