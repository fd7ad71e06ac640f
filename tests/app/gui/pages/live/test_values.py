"""When the chosen tensor's values are read from a process."""

import threading

import pytest
from PySide6.QtCore import QPoint

from tensorloupe.live.process.exhibit import Item
from tensorloupe.tensor.snapshot import Entry
from tensorloupe_app.gui.process import cadence, copies
from tensorloupe_app.gui.requests.pictures import Paint
from tensorloupe_app.gui.requests.series import Arrange
from tensorloupe_app.gui.session.session import Session
from tests.app.gui.driving import PATIENCE, canvas_of, chosen, column_of, facts_of, normal
from tests.app.gui.pages.live.program import NAMES, WEIGHT, beats, latest, norm, shows, weight
from tests.arrays import Watched
from tests.watched import Trainer


def test_new_steps_keep_the_selection_the_zoom_and_the_scroll(user, program):
    page = user.open(program.source, select=WEIGHT)
    table, canvas = user.click_tab(page.lists, "Tensors").table, canvas_of(page)
    page.rows.sort_by([heading.title for heading in table.cells.headings].index("max"))
    user.wheel(canvas, 6, QPoint(300, 100))
    table.verticalScrollBar().setValue(3)
    rows, columns = frame = canvas.view.frame()
    assert frame.cells < 3000
    step = program.step(90)
    now = weight(WEIGHT, step)
    user.until(lambda: shows(page, now[rows.start : rows.stop, columns.start : columns.stop]))
    user.until(lambda: latest(page) == step)
    user.settle()
    assert (chosen(page), canvas.view.frame()) == (WEIGHT, frame)
    assert table.verticalScrollBar().value() == 3
    assert float(facts_of(page)["L2 norm"].full) == pytest.approx(norm(now))
    assert page.caption.text().endswith(f"values of step {step}")
    largest = sorted((float(weight(name, step).max()) for name in NAMES), reverse=True)
    assert list(map(float, column_of(table, "max"))) == pytest.approx(largest)


@pytest.mark.parametrize(
    ("title", "content"),
    [
        ("Values", lambda view: view.grid.cells.get((0, 0))),
        ("Distribution", lambda view: view.charts[0].chart.items),
        ("Spectrum", lambda view: view.chart.items),
    ],
)
def test_nothing_goes_blank_between_two_steps(user, program, title, content):
    page = user.open(program.source, select=WEIGHT)
    view, seen = user.view(title), []
    first = content(view)

    def look():
        seen.append(bool(content(view)) and "Exact" in page.tensor.facts.facts[0].label)

    page.session.figures_changed.connect(look)
    program.step()
    user.until(lambda: content(view) != first)
    assert seen
    assert all(seen)


def test_a_slow_picture_is_finished_before_values_are_read_again(user, program, monkeypatch):
    page = user.open(program.source, select=WEIGHT)
    gate, paint = threading.Event(), Paint.run
    monkeypatch.setattr(Paint, "run", lambda *job: gate.wait(PATIENCE) and paint(*job))
    slow = program.step()
    user.until(lambda: page.caption.text().endswith(f"step {slow}"))
    user.until(lambda: not page.session.is_free_to_renew)
    for _ in range(3):
        step = program.step()
        user.until(lambda step=step: latest(page) == step)
    assert page.caption.text().endswith(f"step {slow}")
    gate.set()
    user.until(lambda: shows(page, weight(WEIGHT, step)))
    assert "cancelled" not in [end for request, end in user.ended[-20:] if type(request) is Paint]


def test_new_values_leave_no_moment_for_newer_ones_before_their_picture(user, program):
    page, free = user.open(program.source, select=WEIGHT), []
    page.session.values_changed.connect(lambda: free.append(page.session.is_free_to_renew))
    step = program.step()
    user.until(lambda: shows(page, weight(WEIGHT, step)))
    assert set(free) == {False}


def test_only_the_tensor_on_the_screen_is_read_and_only_once_a_step(user, launch):
    trainer = launch(Trainer)
    reads = []

    class Counted(Watched):
        def read(self, region, buffer=None):
            reads.append(next(name for name, array in arrays.items() if array is self))
            return super().read(region, buffer)

    arrays = {name: Counted(normal(300, 200)) for name in "ab"}
    trainer.items = lambda part: {n: Item(Entry(a)) for n, a in arrays.items() if not part}
    page = user.open("live:run")
    user.click_tab(page.lists, "Tensors")
    trainer.step()
    beats(user)
    assert reads == []
    user.click_cell(page.rows.table, 1)
    beats(user)
    reads.clear()
    trainer.step()
    user.until(lambda: page.caption.text().endswith("step 2"))
    user.wheel(canvas_of(page), 3)
    user.view("Distribution")
    assert reads == ["b"]

    user.look_at(normal(3))
    trainer.step()
    user.until(lambda: page.session.steps.pulse.steps == (3,))
    heard = len(user.ended)
    user.until(lambda: len(user.ended) > heard + 10)
    assert reads == ["b"]


def test_a_costly_reading_is_followed_by_a_rest_that_resuming_ends(user, program, monkeypatch):
    monkeypatch.setattr(cadence, "REST_AFTER_READING", 1e7)
    monkeypatch.setattr(cadence, "QUIET_SECONDS", PATIENCE)
    page = user.open(program.source, select=WEIGHT)
    user.until(lambda: "values are read again in" in page.bar.line.text())
    step = program.step()
    user.until(lambda: latest(page) == step)
    beats(user)
    assert shows(page, weight(WEIGHT, step - 1))
    user.press("Ctrl+Space", "Ctrl+Space")
    user.until(lambda: shows(page, weight(WEIGHT, step)))


def test_values_that_were_read_earlier_do_not_replace_later_ones(user, program, monkeypatch):
    page = user.open(program.source)
    page.session.steps.pulse.pause(True)
    beats(user)
    row = page.session.sheet.row_of[WEIGHT]
    on_screen, fetch, arrange = page.session.sheet.arrays[row], copies.Copied._fetch, Arrange.run
    may_fetch, renewed, may_answer = (threading.Event() for _ in range(3))

    def late_fetch(array, region):
        assert array is not on_screen or may_fetch.wait(PATIENCE)
        return fetch(array, region)

    def late_answer(request, job):
        (arranged,) = arrange(request, job)
        if arranged.reading:
            renewed.set()
            assert may_answer.wait(PATIENCE)
        yield arranged

    # The renewal is read at one step, and only then what is on the screen, at the next.
    monkeypatch.setattr(copies.Copied, "_fetch", late_fetch)
    monkeypatch.setattr(Arrange, "run", late_answer)
    monkeypatch.setattr(Session, "is_free_to_renew", True)
    seen = []
    page.changed.connect(lambda: seen.append(page.session.sheet.steps_read(row)))
    try:
        page.session.choose(row)
        page.session.steps.pulse.pause(False)
        user.until(renewed.is_set)
        later = program.step()
        may_fetch.set()
        user.until(lambda: page.caption.text().endswith(f"step {later}"))
    finally:
        may_fetch.set()
        may_answer.set()
    user.until(lambda: page.session.sheet.arrays[row] is not on_screen)
    last = program.step()
    user.until(lambda: shows(page, weight(WEIGHT, last)))
    assert list(dict.fromkeys(filter(None, seen))) == [(later, later), (last, last)]
