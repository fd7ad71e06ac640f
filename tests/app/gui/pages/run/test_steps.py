"""Moving among a run's steps."""

import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe_app.gui.sheets import timeline
from tests.app.gui.driving import (
    canvas_of,
    chosen,
    column_of,
    facts_of,
)
from tests.app.gui.pages.run.runs import (
    FROZEN,
    NAMES,
    SHIFT,
    SPOILED,
    change,
    drawn,
    middle,
    norm,
    step_of,
    weights_at,
)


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


def test_a_finding_goes_to_its_tensor_step_and_value(user, run):
    page = user.open(run)
    user.press("Ctrl+I")
    user.click_cell(page.findings.table, column_of(page.findings.table, "kind").index("nan"))
    assert (chosen(page), step_of(page), canvas_of(page).marked) == (SPOILED, 400, (41, 7))
    user.press("Alt+Left")
    assert canvas_of(page).marked == (41, 7) and np.isfinite(drawn(page)).all()
    user.press("F8")
    assert (chosen(page), step_of(page)) == (FROZEN, 100)


def test_steps_open_as_a_snapshot_and_as_a_comparison(user, run):
    page = user.open(run, select=NAMES[1])

    def opened():
        names, name = user.workspace.page.names, chosen(user.workspace.page)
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
    assert "no earlier step" in user.workspace.status.message.text()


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
