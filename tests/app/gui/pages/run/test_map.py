"""The map of tensor by step, and the curves."""

import csv

import numpy as np
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtGui import QImage

from tensorloupe.history.figures import FIGURES, History, Step
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.sheets import timeline
from tests.app.gui.driving import (
    chosen,
    column_of,
    facts_of,
    node,
)
from tests.app.gui.pages.run.runs import (
    CONTROL,
    NAMES,
    SPOILED,
    STEPS,
    change,
    curves_of,
    mapped,
    middle,
    norm,
    step_of,
    weights_at,
)


def test_a_trainers_infinite_best_score_is_not_marked_as_a_fault(user, write):
    for step in (100, 200):
        path = write(step, weights_at(step) | {"best_score": np.array(np.inf, np.float32)})
    page = user.open(path.parents[2])
    assert isinstance(page, RunPage)
    assert page.overview.map.shading.marks[0].tolist() == [0, timeline.UNCHANGED]


def test_an_explosion_does_not_bleach_the_steps_before_it(user, write):
    for step in (100, 200, 300):
        path = write(step)
    write(350, {name: values * 1e20 for name, values in weights_at(300).items()})
    shading = user.open(path.parents[1]).overview.map.shading
    assert shading.legend.ends[-1].startswith("≥")
    assert change(NAMES[1], 300) < shading.painting.panes[0].limit < 100


def test_the_filter_and_the_tree_narrow_the_map_and_keys_walk_it(user, run):
    page = user.open(run)
    user.type(page.layers.filter, "attn", enter=False)
    assert page.overview.map.rows.tolist() == [1, 3] and mapped(page).shape == (2, 5)
    user.type(page.layers.filter, "", enter=False)
    user.click_item(page.layers.tree, node(page, "h", "1"))
    assert set(curves_of(page)) == set(NAMES[3:])
    user.press("Ctrl+Shift+M", "Down", "Down", "Left", "Left", "Return")
    assert (chosen(page), step_of(page)) == (SPOILED, 300)


def test_curves_can_be_kept_and_a_click_on_them_chooses_the_step(user, run):
    page = user.open(run)
    assert next(iter(curves_of(page))) == SPOILED
    user.click(page.overview.map, middle(page, NAMES[1], 200), CONTROL)
    user.click(page.overview.map, middle(page, NAMES[2], 200))
    user.press("Ctrl+Alt+K", "Esc")
    expected = {name: [norm(name, step) for step in STEPS] for name in NAMES[1:3]}
    assert curves_of(page).keys() == expected.keys()
    np.testing.assert_allclose(list(curves_of(page).values()), list(expected.values()))

    curves = page.curves.curves
    user.click(curves.chart, QPoint(curves.chart.width() - 25, 60))
    assert step_of(page) == 500
    user.press("Left")
    assert float(column_of(curves.key, "step 400")[0]) == pytest.approx(norm(NAMES[1], 400))
    user.click_cell(curves.key, 0, 1)
    user.click(page.curves.keep)
    assert page.session.cursor.pins == [NAMES[2]]


def test_the_map_and_the_curves_save_as_csv_and_as_pictures(user, run, tmp_path):
    user.open(run)

    def saved(keys, name):
        with user.answering(tmp_path / name):
            user.press(*keys)
        return tmp_path / name

    table = list(csv.reader(saved(("Ctrl+Shift+M", "Ctrl+Shift+S"), "map.csv").open()))
    assert table[0][1:] == list(map(str, STEPS)) and [row[0] for row in table[1:]] == list(NAMES)
    assert float(table[2][2]) == pytest.approx(change(NAMES[1], 200))
    table = list(
        csv.reader(saved(("Ctrl+U", "Ctrl+Shift+S"), "curves.csv").open(encoding="utf-8-sig"))
    )
    assert table[0][:2] == ["step", SPOILED]
    assert float(table[1][1]) == pytest.approx(norm(SPOILED, 100))
    for keys in ("Ctrl+U", "Ctrl+Shift+M"):
        assert QImage(str(saved((keys, "Ctrl+S"), "plot.png"))).width() > 1000
    step = run / "checkpoint-100/model.safetensors"
    before = step.read_bytes()
    with user.answering(step):
        user.press("Ctrl+Shift+S")
    assert step.read_bytes() == before and "never" in user.workspace.page.exports.line.text()


def test_one_cell_among_a_million_stays_visible_in_a_run_without_files(user, monkeypatch):
    shape = 1000, 1200
    figures = dict.fromkeys(FIGURES, np.ones(shape)) | {"inf_count": np.zeros(shape)}
    figures |= {"nan_count": np.zeros(shape), "rel_change": np.full(shape, 0.01)}
    figures["rel_change"][777, 333], figures["nan_count"][123, 1001] = 9.0, 1
    names, steps = (f"w.{n}" for n in range(shape[0])), (Step(n, "") for n in range(shape[1]))
    history = History("kept", tuple(steps), tuple(names), figures)
    updates = "tensorloupe_app.gui.requests.runs.Histories.updates"
    monkeypatch.setattr(updates, lambda *_: iter([history]))
    page = user.workspace.opener.open_run(["kept"])
    user.settle()
    shown = page.overview.map
    rows, columns = shown.shading.painting.frame
    assert min(rows.step, columns.step) > 1
    assert np.argwhere(mapped(page) == 9).tolist() == [[777 // rows.step, 333 // columns.step]]
    assert np.argwhere(shown.shading.marks).tolist() == [[123 // rows.step, 1001 // columns.step]]
    user.wheel(shown, 12, middle(page, "w.777", 333))
    user.drag(shown, middle(page, "w.777", 333), middle(page, "w.778", 333))
    assert chosen(page) is None and "900 %" in shown.shading.painting.panes[0].numbers
    user.click(shown, middle(page, "w.777", 333))
    assert page.tensor.view.message == "The values of step 333 were not kept."
    assert facts_of(page)["change"].text == "900 %"


def test_a_curve_keeps_its_colour_as_others_come_and_go(user, run):
    page = user.open(run)
    key = page.curves.curves.key

    def tones():
        names = column_of(key, key.cells.headings[1].title)
        return {name: key.cells.cell(at, 0).tone for at, name in enumerate(names)}

    for name in NAMES[:2]:
        user.click(page.overview.map, middle(page, name, 200), CONTROL)
    before = tones()
    user.click(page.overview.map, middle(page, NAMES[0], 200), CONTROL)
    assert len(set(before.values())) == 2 and tones() == {NAMES[1]: before[NAMES[1]]}


def test_each_finding_that_the_tree_marks_has_a_ring(user, run):
    page = user.open(run)
    sheet, rings = page.session.sheet, page.overview.map.shading.painting.panes[0].rings
    marked = {row for row in range(len(sheet.names)) if sheet.badge(row, row + 1).text}
    assert len(marked) > 1 and {ring.row for ring in rings} == marked
