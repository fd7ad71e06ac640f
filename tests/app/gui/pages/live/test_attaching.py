"""Finding a process, and what its page offers."""

import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe import Inspector
from tensorloupe_app.gui.shell.menus import MENUS
from tensorloupe_app.gui.shell.menus import Item as MenuItem
from tests.app.gui.driving import chosen, column_of
from tests.app.gui.pages.live.program import WEIGHT, Program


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
    assert user.workspace.page.title == "live:<b>late</b>"
    assert user.workspace.settings.recent == []


def test_a_process_that_is_not_there_is_named(user):
    page = user.open("live:nobody")
    assert "No process named 'nobody'" in page.cover.message


def test_a_process_that_has_shown_nothing_yet_fills_its_page_later(user):
    with Inspector().start(name="early") as inspector:
        page = user.open("live:early")
        assert page.overview.verdict.accessibleDescription() == "No step has been measured yet."
        inspector.inspect_tensor(np.arange(6.0), "w")
        user.until(lambda: list(page.session.sheet.names) == ["w"])
        user.until(lambda: column_of(page.rows.table, "max") == ["5.0"])


def test_a_series_that_is_asked_for_by_name_opens_in_its_part(user, program):
    page = user.open(program.source, select=f"gradients/{WEIGHT}")
    assert (page.session.steps.part, chosen(page)) == ("gradients", WEIGHT)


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
        user.workspace.tabs.setCurrentWidget(page)
        page.session.choose(page.session.sheet.row_of.get(WEIGHT, 0))
        action = user.window.menus.actions[name]
        if action.isEnabled() and name not in ("Close", "Quit", "Start page") + ("Reload",) * (
            kind != "ended"
        ):
            with user.answering():
                action.trigger()
            ran.append(name)
    assert "Pause or resume" in ran
    assert ("Keep this step" in ran) == (kind in ("process", "ended"))
    assert page.session.state == "complete"
