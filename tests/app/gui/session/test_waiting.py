"""What the window shows, and lets one do, while work is under way."""

import threading

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication

from tensorloupe.measure.kernels.first_run import COMPILING
from tensorloupe_app.gui.requests.pictures import Paint
from tensorloupe_app.gui.requests.sheets import MeasureRow, Scan
from tensorloupe_app.gui.session import selection
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tests.app.gui.driving import PATIENCE, canvas_of, chosen, column_of, facts_of, normal
from tests.arrays import tensor_of


def start_on(user, *arrays, select=None):
    """A model's only tensor is chosen unasked, and its picture could then precede the scan."""
    other = {"z": normal(3)} if select is None and len(arrays) == 1 else {}
    page = user.workspace.open([{"w": tensor_of(array)} | other for array in arrays], select)
    user.until(lambda: any(array.reached.is_set() for array in arrays))
    return page


def test_sampled_figures_are_marked_until_exact_ones_replace_them(user, gated):
    array = gated()
    page = start_on(user, array, select="w")
    user.until(lambda: "max" in facts_of(page))
    assert column_of(page.rows.table, "max", "text")[0].startswith("≈")
    assert facts_of(page)["max"].text.startswith("≈")
    array.gate.set()
    user.settle()
    assert float(column_of(page.rows.table, "max")[0]) == array.source.max()
    assert float(facts_of(page)["max"].full) == array.source.max()


def test_the_table_is_in_order_before_the_scan_ends(user, monkeypatch):
    gate, judge = threading.Event(), CompareSheet.judge
    monkeypatch.setattr(CompareSheet, "judge", lambda *given: gate.wait(PATIENCE) and judge(*given))
    a, scales = dict.fromkeys("xyz", normal(9)), {"x": 1.1, "y": 1.3, "z": 1.2}
    user.hover(user.window.menuBar(), None)
    page = user.workspace.open([a, {name: a[name] * scale for name, scale in scales.items()}])
    try:
        user.until(lambda: page.rows.rows.tolist() == [1, 2, 0])
        assert page.session.state == "scanning"
    finally:
        gate.set()


def test_a_sketch_comes_before_the_exact_picture(user, gated):
    array = gated(np.broadcast_to(normal(4000), (4000, 4000)))
    page = start_on(user, array, select="w")
    user.until(lambda: canvas_of(page).painting)
    assert not canvas_of(page).painting.exact
    array.gate.set()
    user.settle()
    assert canvas_of(page).painting.exact


@pytest.mark.parametrize("sides", [1, 2])
def test_a_scan_can_be_cancelled_and_resumed(user, gated, sides):
    arrays = [gated() for _ in range(sides)]
    page, status = start_on(user, *arrays), user.workspace.status
    user.until(status.cancel.isVisible)
    user.click(status.cancel, wait=False)
    for array in arrays:
        array.gate.set()
    user.until(status.progress.isHidden)
    user.settle()
    assert "cancelled" in page.notice.text()
    assert not page.session.sheet.exact.any()
    assert page.remedy.text() == "Resume"
    user.click(page.remedy)
    assert page.session.sheet.exact.all()
    assert not page.notice.isVisible()


def test_the_status_bar_tells_of_compiling_while_it_lasts(user, gated, monkeypatch):
    monkeypatch.setattr(
        "tensorloupe_app.gui.shell.status.compiling", compiling := threading.Event()
    )
    start_on(user, gated())
    activity = user.workspace.status.activity
    compiling.set()
    user.until(lambda: activity.isVisible() and COMPILING in activity.text())
    compiling.clear()
    user.until(lambda: activity.isVisible() and COMPILING not in activity.text())


def test_a_cancelled_picture_leaves_a_message_and_not_a_blank(user, gated):
    array = gated()
    array.gate.set()
    page = user.open({"w": tensor_of(array), "z": normal(3)})
    array.gate.clear()
    array.reached.clear()
    page.session.choose(0)
    user.until(lambda: array.reached.is_set() and user.workspace.status.cancel.isVisible())
    user.press("Ctrl+.", wait=False)
    array.gate.set()
    user.settle()
    assert (Paint, "cancelled") in [(type(request), how) for request, how in user.ended]
    assert page.tensor.view.message == "This was cancelled. Click here to go on."

    user.click(page.tensor.view)
    assert not page.tensor.view.message and canvas_of(page).painting.exact


def test_a_slow_picture_never_lands_on_the_next_tensor(user, gated):
    slow, quick = gated(), normal(4, 5)
    page = user.workspace.open([{"a": tensor_of(slow), "b": quick}], "a")
    user.until(lambda: slow.reached.is_set() and page.layers.tree.hasFocus())
    user.press("Down", wait=False)
    slow.gate.set()
    user.settle()
    assert chosen(page) == "b"
    np.testing.assert_array_equal(canvas_of(page).painting.panes[0].picture.pixels, quick)
    assert float(facts_of(page)["max"].full) == quick.max()


def test_holding_the_down_key_computes_only_the_last_tensor(user, monkeypatch):
    tensors = {f"t{n}": normal(6, 6, seed=n) for n in range(41)}
    page = user.open(tensors)
    user.click_cell(page.rows.table, 0)
    user.ended.clear()
    monkeypatch.setattr(selection, "_SETTLE_MS", 3_600_000)  # However slowly the key repeats.
    for _ in range(40):
        user.press("Down", wait=False)
        QApplication.processEvents()
    page.session._settle_timer.start(0)
    user.settle()
    assert chosen(page) == "t40"
    assert [type(r) for r, _ in user.ended if isinstance(r, Paint | MeasureRow)] == [Paint]
    np.testing.assert_array_equal(canvas_of(page).painting.panes[0].picture.pixels, tensors["t40"])


def test_closing_a_page_in_mid_scan_leaves_the_others(user, gated, weights):
    kept, array = user.open(weights), gated()
    start_on(user, array)
    user.press("Ctrl+W", wait=False)
    array.gate.set()
    user.settle()
    assert user.workspace.pages == [kept]
    assert [how for request, how in user.ended if isinstance(request, Scan)] == [
        "done",
        "cancelled",
    ]


def test_nothing_is_called_one_sided_while_tensors_are_being_paired(user, monkeypatch):
    gate, judge = threading.Event(), CompareSheet.judge
    monkeypatch.setattr(CompareSheet, "judge", lambda *given: gate.wait(PATIENCE) and judge(*given))
    moved = normal(24, 16)
    page = user.workspace.open([{"old": moved, "x": normal(3, seed=1)}, {"new": moved}])
    table = page.rows.table
    try:
        user.until(lambda: user.workspace.status.activity.text() == "pairing tensors…")
        user.until(lambda: table.cells.count and page.overview.roles.map.shaded)
        assert column_of(table, "status") == ["not paired yet"] * 3
        assert not any(shaded.marks.any() for shaded in page.overview.roles.map.shaded)
        assert "3 tensors without a partner" in page.overview.verdict.accessibleDescription()
    finally:
        gate.set()
    user.settle()
    assert sorted(column_of(table, "status")) == ["identical", "only in A"]


def test_a_tensor_that_the_sample_covers_is_not_marked_on_the_map(user, gated):
    large, small = gated(), normal(4, 4)
    page = user.workspace.open([{"large": tensor_of(large), "small": small}])
    user.until(lambda: page.session.sheet and len(page.session.sheet.glances) == 2)
    sheet, number = page.session.sheet, page.overview.roles._number
    assert not sheet.exact.any()
    assert (number(0)[0], number(1)) == ("≈", f"{small.std(dtype=float):#.4g}")
