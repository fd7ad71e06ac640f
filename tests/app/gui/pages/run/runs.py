"""A small run with a frozen and a spoiled tensor, and what its page shows."""

import numpy as np
from PySide6.QtCore import Qt

from tests.app.gui.driving import (
    canvas_of,
    normal,
)

STEPS = (100, 200, 300, 400, 500)
NAMES = ("embed.weight", "h.0.attn.weight", "h.0.mlp.weight", "h.1.attn.weight", "h.1.mlp.weight")
FROZEN, SPOILED = NAMES[0], NAMES[4]
CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def weights_at(step):
    weights = {
        name: normal(60, 50, seed=at) + (name != FROZEN) * step / 1e4 * normal(60, 50, seed=step)
        for at, name in enumerate(NAMES)
    }
    if step >= 400:
        weights[SPOILED][41, 7] = np.nan
    return weights


def norm(name, step):
    return np.linalg.norm(weights_at(step)[name].astype(np.float64))


def change(name, step):
    before, now = (weights_at(at)[name].astype(np.float64) for at in (step - 100, step))
    return np.linalg.norm(now - before) / np.linalg.norm(before)


def step_of(page):
    return page.session.cursor.timeline.steps[page.session.cursor.column].number


def drawn(page):
    return canvas_of(page).painting.panes[0].picture.pixels


def mapped(page):
    return page.overview.map.shading.painting.panes[0].picture.high


def middle(page, name, step):
    shown = page.overview.map
    row = shown.rows.tolist().index(page.session.sheet.row_of[name])
    return shown.cell_area((row, shown.timeline.column_of(step))).center()


def curves_of(page):
    traces = page.curves.curves.traces
    return dict(zip((traces.timeline.names[r] for r in traces.rows), traces.values, strict=True))


def look_again(user, page, condition):
    user.until(lambda: page.session.check_files() or condition())
    user.settle()
