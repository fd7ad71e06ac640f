"""The page of a run."""

import csv
import shutil
import threading

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication

from tensorloupe.history import feed
from tensorloupe.history import run as running
from tensorloupe.history.model import FIGURES, History, Step
from tensorloupe_app.gui.history import timeline
from tensorloupe_app.gui.history.page import RunPage
from tensorloupe_app.gui.menus import MENUS, Item
from tensorloupe_app.gui.theme import DARK, LIGHT
from tests.app.gui.driving import (
    PATIENCE,
    canvas_of,
    chosen,
    column_of,
    facts_of,
    has_colour,
    node,
    normal,
    pixels_of,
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


@pytest.fixture
def write(save, tmp_path):
    (tmp_path / "run").mkdir()
    return lambda step, weights=None: save(
        weights or weights_at(step), f"run/checkpoint-{step}/model.safetensors"
    )


@pytest.fixture
def run(write, tmp_path):
    for step in STEPS:
        write(step)
    return tmp_path / "run"


def step_of(page):
    return page.run.timeline.steps[page.run.column].number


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


def test_a_runs_folder_opens_on_its_story_and_the_map_of_change(user, run):
    user.drop(run)
    (page,) = user.window.pages
    assert SPOILED in page.overview.sentence.text() and "400" in page.overview.sentence.text()
    expected = [[change(name, step) for step in STEPS[1:]] for name in NAMES[1:4]]
    np.testing.assert_allclose(mapped(page)[1:4, 1:], expected, rtol=1e-6)
    marks = page.overview.map.shading.marks
    assert marks[0].tolist() == [0, *[timeline.UNCHANGED] * 4]
    assert marks[4].tolist() == [0, 0, 0, timeline.NAN, timeline.NAN]
    assert has_colour(pixels_of(page.overview.map), LIGHT.nan).any()

    user.pick(page.overview.measure, "L2 norm")
    np.testing.assert_allclose(mapped(page)[1], [norm(NAMES[1], step) for step in STEPS])
    user.hover(page.overview.map, middle(page, SPOILED, 400))
    assert page.overview.readout.text().startswith(f"{SPOILED} · step 400 · 1 NaN")
    user.submenu("Theme")["Dark"].trigger()
    user.settle()
    assert has_colour(pixels_of(page.overview.map), DARK.nan).any()
    assert user.window.minimumSizeHint().expandedTo(QSize(1280, 680)) == QSize(1280, 680)

    user.press("Ctrl+W")
    user.submenu("Open recent")["run"].trigger()
    user.settle()
    assert isinstance(user.window.page, RunPage)


def test_dropped_steps_open_as_one_run_and_its_folder_as_one_model(user, run):
    user.drop(*(run / f"checkpoint-{step}" for step in (300, 100, 200)))
    assert user.window.page.run.timeline.numbers.tolist() == [100, 200, 300]
    with user.answering(run):
        user.window.menus.actions["Open a run's folder…"].trigger()
    user.window.menus.actions["Open the run as one model"].trigger()
    user.settle()
    page = user.window.page
    assert "the latest step" in page.versions.line.text() and len(page.versions.menu.actions()) == 4


def test_a_folder_without_steps_says_so(user, tmp_path):
    page = user.window.open_run([str(tmp_path)])
    user.settle()
    assert "no checkpoints" in page.cover.message


def test_the_step_moves_under_the_selection_the_slice_and_the_zoom(user, run):
    page, name = user.open(run), NAMES[2]
    user.click(page.overview.map, middle(page, name, 200))
    assert (chosen(page), step_of(page)) == (name, 200)
    user.type(page.tensor.slice, "10:")
    user.wheel(canvas_of(page), 4)
    frame = canvas_of(page).painting.frame
    assert frame.cells < 50 * 50
    for keys, step in ((("Ctrl+Shift+L", "Right"), 300), (("Alt+Home",), 100), (("Alt+End",), 500)):
        user.press(*keys)
        values = weights_at(step)[name]
        assert (chosen(page), canvas_of(page).painting.frame) == (name, frame)
        np.testing.assert_array_equal(drawn(page), values[10:][np.ix_(*frame)])
        assert float(facts_of(page)["max"].full) == pytest.approx(values.max())
        assert f"checkpoint-{step}" in page.step_bar.title.text()
    user.press("Alt+Left")
    assert float(column_of(page.rows.table, "L2 norm")[1]) == pytest.approx(norm(NAMES[1], 400))
    assert float(column_of(page.rows.table, "change")[1]) == pytest.approx(change(NAMES[1], 400))


def test_a_zoomed_histogram_is_counted_anew_over_the_same_range(user, run):
    user.open(run, select=NAMES[1])
    histograms = user.view("Distribution").charts[0]
    user.wheel(histograms.chart, 5)
    span = histograms.chart.span()
    user.press("Alt+Home")
    (counted,) = histograms.distribution.histograms
    edges = counted.bins[0]
    assert histograms.chart.span() == span
    assert edges[0] <= span[0] < edges[1] and edges[-2] <= span[1] < edges[-1]
    assert counted.counts.tolist() == np.histogram(weights_at(100)[NAMES[1]], edges)[0].tolist()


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


def test_a_finding_goes_to_its_tensor_step_and_value(user, run):
    page = user.open(run)
    user.press("Ctrl+I")
    user.click_cell(page.findings.table, column_of(page.findings.table, "kind").index("nan"))
    assert (chosen(page), step_of(page), canvas_of(page).marked) == (SPOILED, 400, (41, 7))
    user.press("Alt+Left")
    assert canvas_of(page).marked == (41, 7) and np.isfinite(drawn(page)).all()
    user.press("F8")
    assert (chosen(page), step_of(page)) == (FROZEN, 100)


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
    user.press("Ctrl+K", "Esc")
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
    assert page.run.pins == [NAMES[2]]


def test_steps_open_as_a_snapshot_and_as_a_comparison(user, run):
    page = user.open(run, select=NAMES[1])

    def opened():
        names, name = user.window.page.names, chosen(user.window.page)
        user.press("Ctrl+W")
        return [int(name.removeprefix("checkpoint-")) for name in names], name

    user.press("Ctrl+Shift+T")
    assert opened() == ([500], NAMES[1])
    user.press("Ctrl+B")
    assert opened() == ([400, 500], NAMES[1])
    user.press("Esc")
    user.click(page.overview.map, middle(page, FROZEN, 200), SHIFT)
    assert opened() == ([200, 500], None)

    def answer():
        dialog = QApplication.activeModalWidget()
        for box, at in zip(dialog.sides, (2, 0), strict=True):
            box.setCurrentIndex(at)
        dialog.accept()

    QTimer.singleShot(0, answer)
    page.ask_for_steps()
    user.settle()
    assert opened() == ([300, 100], None)
    user.press("Alt+Home", "Ctrl+B")
    assert "no earlier step" in user.window.status.message.text()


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
    assert step.read_bytes() == before and "never" in user.window.status.message.text()


def test_a_damaged_step_and_a_missing_tensor_are_marked_and_the_rest_goes_on(user, run, write):
    (run / "checkpoint-200/model.safetensors").write_bytes(b"half")
    write(300, {name: w for name, w in weights_at(300).items() if name != NAMES[1]})
    page = user.open(run)
    marks = page.overview.map.shading.marks
    assert marks[1].tolist() == [0, timeline.UNREADABLE, timeline.MISSING, 0, 0]
    user.click(page.overview.map, middle(page, NAMES[1], 400))
    user.wheel(canvas_of(page), 4)
    frame = canvas_of(page).painting.frame
    user.press("Alt+Left")
    assert page.tensor.view.message == "Step 300 does not have this tensor."
    user.press("Alt+Left")
    assert "checkpoint-200" in page.tensor.view.message and "×" in page.step_bar.title.text()
    user.press("Alt+Left")
    np.testing.assert_array_equal(drawn(page), weights_at(100)[NAMES[1]][np.ix_(*frame)])


def test_it_follows_a_job_that_writes_rewrites_and_deletes(user, run, write):
    page, name = user.open(run, select=NAMES[1]), NAMES[1]
    write(600, {**weights_at(600), "a.new": normal(3)})
    look_again(user, page, lambda: step_of(page) == 600 and page.session.state == "complete")
    assert "a.new" in page.session.sheet.names and chosen(page) == name
    np.testing.assert_array_equal(drawn(page), weights_at(600)[name])

    user.press("Alt+Home")
    write(700)
    look_again(user, page, lambda: len(page.run.timeline.steps) == 7)
    assert step_of(page) == 100
    other = {**weights_at(100), name: normal(4, 5)}
    write(100, other)
    look_again(user, page, lambda: page.session.sheet.arrays[page.session.row].shape == (4, 5))
    np.testing.assert_array_equal(drawn(page), other[name])

    look_again(user, page, lambda: page.session.sheet.figure("count")[page.session.row] == 20)
    shutil.rmtree(run / "checkpoint-100")
    look_again(user, page, lambda: page.run.timeline.steps[0].source is None)
    assert page.tensor.view.message and not page.trouble
    assert curves_of(page)[name][0] == pytest.approx(np.linalg.norm(other[name]))


def test_it_fills_step_by_step_and_resumes_after_a_cancel(user, run, monkeypatch):
    measure, calls, gate = running.measure_step, [], threading.Event()

    def held(*arguments):
        calls.append(None)
        assert len(calls) != 3 or gate.wait(PATIENCE)
        return measure(*arguments)

    monkeypatch.setattr(running, "measure_step", held)
    monkeypatch.setattr(feed, "_LEAST_PAUSE", 0)
    monkeypatch.setattr(feed, "_WORK_PER_ASSEMBLY", 0)
    page = user.window.open_run([str(run)])
    shown, expected = page.overview.map, [0, 0, *[timeline.PENDING] * 3]
    try:
        user.until(lambda: shown.shading and shown.shading.marks[1].tolist() == expected)
        assert page.summary.startswith("2 of 5 steps")
        user.press("Ctrl+.", wait=False)
    finally:
        gate.set()
    user.settle()
    assert "cancelled" in page.trouble and page.run.timeline.steps[-1].pending
    user.click(page.remedy)
    assert not page.trouble and not shown.shading.marks[1].any()


def test_one_cell_among_a_million_stays_visible_in_a_run_without_files(user, monkeypatch):
    shape = 1000, 1200
    figures = dict.fromkeys(FIGURES, np.ones(shape)) | {"inf_count": np.zeros(shape)}
    figures |= {"nan_count": np.zeros(shape), "rel_change": np.full(shape, 0.01)}
    figures["rel_change"][777, 333], figures["nan_count"][123, 1001] = 9.0, 1
    names, steps = (f"w.{n}" for n in range(shape[0])), (Step(n, "") for n in range(shape[1]))
    history = History("kept", tuple(steps), tuple(names), figures)
    updates = "tensorloupe_app.gui.history.requests.Feed.updates"
    monkeypatch.setattr(updates, lambda *_: iter([history]))
    page = user.window.open_run(["kept"])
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


def test_every_enabled_action_runs_on_a_run(user, run):
    page = user.open(run)
    items = [item for items in MENUS.values() for item in items if type(item) is Item]
    for item in (item for item in items if item.text not in ("Clos&e", "&Quit")):
        user.window.tabs.setCurrentWidget(page)
        page.session.choose(page.session.sheet.row_of[SPOILED])
        action = user.window.menus.actions[item.text.replace("&", "")]
        assert action.isEnabled() or item.needs in ("comparison", "series", "process", "following")
        with user.answering():
            action.trigger()
    assert page.session.state == "complete"
