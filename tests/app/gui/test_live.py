"""The pages of a running process, which here is the test's own."""

import threading
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QTimer
from PySide6.QtWidgets import QApplication
from safetensors.numpy import load_file

from tensorloupe import Inspector
from tensorloupe.live.exhibit import Item
from tensorloupe.live.wire import answers
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry
from tensorloupe_app.gui.live import copies, keeping, pulse, refreshing, session
from tensorloupe_app.gui.live.flowing import layer_of
from tensorloupe_app.gui.live.page import LivePage
from tensorloupe_app.gui.menus import MENUS
from tensorloupe_app.gui.menus import Item as MenuItem
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.pictures import Paint
from tests.app.gui.driving import PATIENCE, canvas_of, chosen, column_of, facts_of, normal
from tests.arrays import Watched
from tests.watched import Trainer

NAMES = ("embed.weight", *(f"h.{n}.{role}.weight" for n in range(8) for role in "qv"))
WEIGHT = "h.1.q.weight"


def weight(name, step):
    return normal(60, 50, seed=NAMES.index(name)) + np.float32(step / 100) * normal(60, 50)


def gradient(name, step):
    return normal(60, 50, seed=step) / np.float32(2 ** NAMES.index(name))


def norm(*arrays):
    return np.linalg.norm(np.concatenate(arrays).astype(np.float64))


class Program:
    """It inspects its tensors itself, as one without torch does."""

    def __init__(self, name, record=None, first=0):
        self.inspector, self.steps = Inspector().start(name=name, record=record), first
        self.source = f"live:{self.inspector.name}"
        self.step(3)

    def step(self, times=1, spoil=False):
        for _ in range(times):
            inspector, output = self.inspector, normal(4, 60, seed=self.steps)
            output[2, 7] = np.nan if spoil else output[2, 7]
            made = inspector.inspect_tensor(output, "activations/h.1.q")
            for name in NAMES:
                id = inspector.inspect_tensor(weight(name, self.steps), name)
                inspector.inspect_gradients(id, gradient(name, self.steps))
                if name == WEIGHT:
                    inspector.track_dependency(id, made, "matmul", 0.5)
                    inspector.record_lifecycle_event(id, "modified")
            self.steps += 1
        return self.steps - 1


@pytest.fixture(autouse=True)
def brisk(monkeypatch, tmp_path):
    for module in (session, refreshing):
        monkeypatch.setattr(module, "BEAT_MS", 40)
    monkeypatch.setattr(pulse, "_REST", 0)
    monkeypatch.setattr(answers, "_LAST_CALL", 0)
    monkeypatch.setattr(keeping, "user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture
def launch():
    with ExitStack() as stack:

        def launch(kind=Program, *arguments, **more):
            made = kind(*(arguments or ("run",)), **more)
            stack.callback(made.inspector.close)
            return made

        yield launch


@pytest.fixture
def program(launch):
    return launch()


def latest(page):
    return page.session.timeline.steps[-1].number


def picture_of(page):
    painting = canvas_of(page).painting
    return painting.panes[-1].picture.high if painting else None


def shows(page, values):
    return np.array_equal(picture_of(page), values)


def beats(user, count=3):
    """Waits until the page has heard from its process so many times."""
    heard = []
    connection = user.window.page.session.pulse.changed.connect(lambda: heard.append(1))
    user.until(lambda: len(heard) >= count)
    user.window.page.session.pulse.disconnect(connection)
    user.settle()


def test_with_no_process_the_dialog_says_how_to_start_one_and_then_lists_it(user, launch):
    told = []

    def start_one():
        dialog = QApplication.activeModalWidget()
        if dialog and dialog.found == [] and not told:
            told.extend([dialog.how.isVisible(), dialog.go.isEnabled()])
            launch(Program, "<b>late</b>")

    timer = QTimer(interval=5)
    timer.timeout.connect(start_one)
    timer.start()
    with user.attaching("<b>late</b>"):
        user.press("Ctrl+Shift+A", wait=False)
    timer.stop()
    assert told == [True, False]
    assert user.window.page.title == "live:<b>late</b>"
    assert user.window.settings.recent == []


def test_a_process_that_is_not_there_is_named(user):
    page = user.open("live:nobody")
    assert "No process named 'nobody'" in page.cover.message


def test_a_process_that_has_shown_nothing_yet_fills_its_page_later(user):
    with Inspector().start(name="early") as inspector:
        page = user.open("live:early")
        assert page.overview.sentence.text() == "No step has been measured yet."
        inspector.inspect_tensor(np.arange(6.0), "w")
        user.until(lambda: list(page.session.sheet.names) == ["w"])
        user.until(lambda: column_of(page.rows.table, "max") == ["5.0"])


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


def test_new_steps_reach_the_map_together_with_their_picture(user, program):
    page = user.open(program.source)
    shown, widths = page.steps_map.map, set()

    def is_complete():
        widths.add(shown.view.shape[1] - shown.shading.painting.frame[1].stop)
        return shown.view.shape[1] == 8

    program.step(5)
    user.until(is_complete)
    assert widths == {0}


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
    user.until(lambda: page.session.pulse.steps == (3,))
    heard = len(user.ended)
    user.until(lambda: len(user.ended) > heard + 10)
    assert reads == ["b"]


def test_a_paused_page_stands_still_but_for_alerts(user, program):
    page = user.open(program.source, select=WEIGHT)
    beats(user)
    user.click(page.bar.pause)
    step = program.step(spoil=True)
    user.until(page.alert.isVisible)
    beats(user)
    assert latest(page) == step - 1
    assert shows(page, weight(WEIGHT, step - 1))
    user.click(page.bar.pause)
    user.until(lambda: shows(page, weight(WEIGHT, step)) and latest(page) == step)


def test_the_parts_keep_to_the_chosen_layer(user, program):
    page = user.open(program.source, select=WEIGHT)
    user.press("Alt+2")
    user.until(lambda: shows(page, gradient(WEIGHT, 2)))
    expected = [norm(gradient(WEIGHT, step)) for step in range(3)]
    user.until(lambda: page.curves.curves.traces.values[0] == pytest.approx(expected))
    user.click(page.parts, page.parts.tabRect(2).center())
    user.until(lambda: shows(page, normal(4, 60, seed=2)))
    assert chosen(page) == "h.1.q"
    user.press("Alt+1")
    assert chosen(page) == WEIGHT


def test_a_series_that_is_asked_for_by_name_opens_in_its_part(user, program):
    page = user.open(program.source, select=f"gradients/{WEIGHT}")
    assert (page.session.part, chosen(page)) == ("gradients", WEIGHT)


def test_a_costly_reading_is_followed_by_a_rest_that_resuming_ends(user, program, monkeypatch):
    monkeypatch.setattr(pulse, "_REST", 1e7)
    monkeypatch.setattr(pulse, "QUIET_SECONDS", PATIENCE)
    page = user.open(program.source, select=WEIGHT)
    user.until(lambda: "values are read again in" in page.bar.line.text())
    step = program.step()
    user.until(lambda: latest(page) == step)
    beats(user)
    assert shows(page, weight(WEIGHT, step - 1))
    user.press("Ctrl+Space", "Ctrl+Space")
    user.until(lambda: shows(page, weight(WEIGHT, step)))


def test_an_alert_leads_to_its_tensor_in_another_part_and_to_its_step(user, program):
    page = user.open(program.source)
    spoiled = program.step(spoil=True)
    last = program.step(2)
    user.until(lambda: latest(page) == last)
    alerts = user.click_tab(page.lists, "Alerts (")
    user.click_cell(alerts.table, column_of(alerts.table, "kind").index("nan"))
    assert (chosen(page), page.step_bar.title.text()) == ("h.1.q", f"step {spoiled}")
    assert facts_of(page)["NaN, Inf"].full == "1"
    user.click(page.latest)
    assert page.step_bar.title.text() == f"step {last}"


def test_a_dismissed_alert_stays_away_when_it_is_told_anew_and_a_nan_comes_first(user, program):
    notice = user.open(program.source).alert
    explosion = Finding("explosion", "critical", ("w",), "It reached 10.", 5)
    nan = Finding("nan", "critical", ("v",), "It is NaN.", 9)
    notice.show_alerts([explosion])
    notice.dismiss()
    notice.show_alerts([replace(explosion, message="It reached 100.")])
    assert not notice.isVisible()
    notice.show_alerts([replace(explosion, tensors=("u",)), nan])
    assert (notice.isVisible(), notice.line.text()) == (True, nan.message)


def test_a_step_that_is_half_measured_is_shown_only_once_the_process_rests(
    user, program, monkeypatch
):
    monkeypatch.setattr(pulse, "QUIET_SECONDS", PATIENCE)
    program.inspector.inspect_tensor(weight(WEIGHT, 3), WEIGHT)
    page = user.open(program.source)
    user.until(lambda: page.session.pulse.health == "training")
    program.inspector.inspect_tensor(weight(NAMES[0], 3), NAMES[0])
    user.until(lambda: latest(page) == 2)
    monkeypatch.setattr(pulse, "_health", lambda *_: "idle")
    user.until(lambda: latest(page) == 3)
    assert "" not in column_of(page.rows.table, "max")


def test_the_gradient_flow_has_each_layer_at_the_chosen_step(user, program):
    page = user.open(program.source)
    user.press("Ctrl+Shift+G", "Alt+Left")
    table, layers = page.flow.table, ["embed", *(f"h.{n}" for n in range(8))]
    members = [[name for name in NAMES if name.startswith(f"{layer}.")] for layer in layers]
    norms = np.array([norm(*(gradient(name, 1) for name in names)) for names in members])
    assert column_of(table, "layer") == layers
    assert list(map(float, column_of(table, "step 1"))) == pytest.approx(norms)
    user.pick(page.flow.measure, "gradient ÷ weight")
    shares = norms / [norm(*(weight(name, 1) for name in names)) for names in members]
    assert list(map(float, column_of(table, "step 1"))) == pytest.approx(shares)
    user.click_cell(table, 3)
    assert page.session.sheet.layer_name(page.session.scope) == "h.2"


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("model.layers.12.mlp.experts.3.w1.weight", "model.layers.12"),
        ("layer2.0.conv1.weight", "layer2.0"),
        ("fc1.weight", "fc1"),
        ("0.weight", "0"),
        ("params/Dense_3/kernel", "params/Dense_3"),
        ("model.norm.weight", "model.norm"),
        ("w", "w"),
    ],
)
def test_layers_are_found_from_names(name, layer):
    assert layer_of(name) == layer


def test_dependencies_and_lifecycle_follow_the_chosen_tensor(user, program):
    page = user.open(program.source, select=WEIGHT)
    panel = user.click_tab(page.lists, "Dependencies")
    assert list(panel.links.all_texts())[1:] == [["used by", "activations/h.1.q", "matmul", "0.5"]]
    assert [panel.events.cells.cell(at, 0).text for at in range(2)] == ["modified", "created"]
    user.click_cell(panel.links, 0, 1)
    user.until(lambda: chosen(page) == "h.1.q" and column_of(panel.links, "tensor") == [WEIGHT])
    assert panel.links.cells.cell(0, 0).text == "made from"


def test_a_kept_step_is_compared_with_now_saved_and_cleared_away(user, program, tmp_path):
    page = user.open(program.source)
    user.click(page.keep)
    user.click(user.window.keeper.offers[0])
    comparison = user.window.page
    assert not comparison.session.sheet.figure("changed").any()
    user.click_cell(comparison.rows.table, column_of(comparison.rows.table, "name").index(WEIGHT))
    step = program.step(2)
    change = weight(WEIGHT, step).astype(np.float64) - weight(WEIGHT, 2)
    user.until(lambda: picture_of(comparison) is not None and picture_of(comparison).any())
    user.until(lambda: f"B at step {step}" in comparison.caption.text())
    assert chosen(comparison) == WEIGHT
    assert float(facts_of(comparison)["max |Δ|"].full) == pytest.approx(np.abs(change).max())

    with user.answering(tmp_path / "kept.safetensors"):
        user.submenu("Save a kept step")["Step 2 of run"].trigger()
    saved = load_file(tmp_path / "kept.safetensors")
    assert all(np.array_equal(saved[name], weight(name, 2)) for name in NAMES)
    assert user.window.settings.recent == []
    user.window.close()
    assert list((tmp_path / "cache" / keeping.FOLDER).iterdir()) == []


def test_the_steps_of_a_killed_window_are_cleared_and_a_living_ones_are_not(tmp_path, qapp):
    killed, living, next_one = (keeping.Shelf() for _ in range(3))
    abandoned, used = killed.new_place(), living.new_place()
    lock = abandoned.parent.with_suffix(".lock")
    told = lock.read_bytes().partition(b"\n")[2]
    killed._lock.unlock()
    lock.write_bytes(b"2147483000\n" + told)
    next_one.new_place()
    assert (abandoned.exists(), used.exists()) == (False, True)


def test_cancelling_a_keep_lets_the_process_go_on(user, launch):
    trainer = launch(Trainer)
    page = user.open("live:run")
    trainer.gate.begin("weights")
    user.click(page.keep, wait=False)
    user.until(user.window.status.cancel.isVisible)
    user.click(user.window.status.cancel)
    trainer.gate.end_step(1)
    assert not trainer.gate.held
    assert not user.window.keeper.kept
    assert "No step was kept" in user.window.status.message.text()


def test_two_processes_are_compared_as_both_go_on(user, launch):
    first, second = launch(), launch(Program, "other", first=10)
    with user.attaching("run", "other"):
        user.click(user.window.attach, wait=False)
    page, a, b = user.window.page, first.step(), second.step(2)
    user.until(lambda: page.caption.text() == f"A at step {a}, B at step {b - 10}")
    sheet = page.session.sheet
    moved = norm(weight(WEIGHT, b).astype(np.float64) - weight(WEIGHT, a))
    assert sheet.figure("l2")[sheet.row_of[WEIGHT]] == pytest.approx(moved)


def test_a_comparison_that_spans_steps_says_so(user, launch, save, monkeypatch):
    trainer, fetch, turn = launch(Trainer), copies.Copied._fetch, threading.Lock()

    def fetch_and_step(array, region):
        with turn:
            values = fetch(array, region)
            trainer.step()
        return values

    monkeypatch.setattr(copies.Copied, "_fetch", fetch_and_step)
    monkeypatch.setattr(pulse.Pulse, "may_read", False)
    page = user.open(save(trainer.arrays), "live:run")
    assert page.caption.text() == "B at steps 0 to 2"
    assert "several_steps" in column_of(page.findings.table, "kind")


def test_a_stuck_process_is_told_of_and_its_last_values_stay(user, launch, monkeypatch):
    trainer = launch(Trainer, "run", 40)
    trainer.step()
    page = user.open("live:run", select="a")
    beats(user)
    trainer.gate.begin("weights")
    monkeypatch.setattr(
        pulse, "_health", lambda s, pace, usual=pulse._health: usual(replace(s, quiet=60.0), pace)
    )
    user.until(lambda: "No progress" in page.bar.health.text())
    assert "inside a step" in page.bar.line.text()
    assert facts_of(page)["mean"].full == "1.0"
    trainer.gate.end_step(2)


def test_the_page_outlives_its_process_and_does_not_take_up_a_namesake(user, launch):
    program = launch()
    page = user.open(program.source, select=WEIGHT)
    beats(user)
    program.inspector.close()
    launch(first=50).step(5)
    user.until(lambda: "Ended" in page.bar.health.text())
    assert not page.keep.isEnabled()
    assert user.view("Values").grid.cells[0, 0].text == f"{weight(WEIGHT, 2)[0, 0]:#.4g}"
    user.press("F8", "Ctrl+T", "Down")
    assert "The process has ended" in page.tensor.view.message
    assert page.curves.curves.traces.values.shape[1] == latest(page) + 1 == 3


@pytest.mark.parametrize(("sides", "key"), [(1, "F5"), (2, "F5"), (2, "Ctrl+Shift+X")])
def test_what_is_left_of_a_process_is_not_lost_by_opening_it_again(user, program, sides, key):
    page = user.open(*[program.source] * sides, select=WEIGHT)
    user.until(lambda: page.session.state == "complete")
    first = page.session.sheet
    user.press(key)
    user.until(lambda: page.session.sheet not in (None, first) and page.session.state == "complete")
    program.inspector.close()
    user.until(lambda: "Ended" in page.bar.health.text())
    sheet, told = page.session.sheet, []
    page.session.refused.connect(told.append)
    user.press(key)
    assert page.session.sheet is sheet
    assert (page.session.state, chosen(page)) == ("complete", WEIGHT)
    assert [sentence.split(",")[0] for sentence in told] == ["The process has ended"]


@pytest.mark.parametrize("name", ["run.loupe", "run.db"])
def test_a_recording_is_followed_while_it_is_written(user, launch, tmp_path, name):
    program = launch(record=tmp_path / name)
    user.until(lambda: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
    user.drop(tmp_path / name)
    page, step = user.window.page, program.step(2)
    assert isinstance(page, LivePage)
    user.until(lambda: page.session.timeline and latest(page) == step)
    table = user.click_tab(page.lists, "Tensors").table
    norms = [norm(weight(name, step)) for name in NAMES]
    user.until(lambda: "" not in column_of(table, "L2 norm"))
    assert list(map(float, column_of(table, "L2 norm"))) == pytest.approx(norms)
    assert not user.window.menus.actions["Keep this step"].isEnabled()


@pytest.mark.parametrize("kind", ["process", "recording", "comparison", "ended"])
def test_every_enabled_action_runs_on_a_live_page(user, launch, tmp_path, kind):
    program = launch(record=tmp_path / "run.loupe")
    if kind == "recording":
        program.inspector.close()
    sources = {"recording": [tmp_path / "run.loupe"], "comparison": ["live:run"] * 2}
    page = user.open(*sources.get(kind, ["live:run"]))
    if kind == "ended":
        program.inspector.close()
        user.until(lambda: "Ended" in page.bar.health.text())
    items = [item for items in MENUS.values() for item in items if type(item) is MenuItem]
    ran = []
    for name in (item.text.replace("&", "") for item in items):
        user.window.tabs.setCurrentWidget(page)
        page.session.choose(page.session.sheet.row_of.get(WEIGHT, 0))
        action = user.window.menus.actions[name]
        if action.isEnabled() and name not in ("Close", "Quit") + ("Reload",) * (kind != "ended"):
            with user.answering():
                action.trigger()
            ran.append(name)
    assert "Pause or resume" in ran
    assert ("Keep this step" in ran) == (kind in ("process", "ended"))
    assert page.session.state == "complete"


@pytest.mark.parametrize(("decades", "most"), [(1, 12), (35, 8), (300, 8)])
def test_a_logarithmic_axis_has_no_more_ticks_than_can_be_told_apart(qapp, decades, most):
    chart = new_chart("Chart")
    chart.set_axis(1, "", (0, decades), logarithmic=True)
    ticks = [tick for _, level in chart._axes[1].tickValues(0, decades, 200) for tick in level]
    assert 2 <= len(ticks) <= most
    chart.deleteLater()
