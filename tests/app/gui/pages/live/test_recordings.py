"""A recording's page."""

import threading

import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe.live.viewer.recording_feed import RecordingFeed
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.sheets.timeline import MISSING
from tests.app.gui.driving import PATIENCE, column_of
from tests.app.gui.pages.live.program import NAMES, latest, norm, weight


@pytest.mark.parametrize("name", ["run.loupe", "run.db"])
def test_a_recording_is_followed_while_it_is_written(user, launch, tmp_path, name):
    program = launch(record=tmp_path / name)
    user.until(lambda: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
    user.drop(tmp_path / name)
    page, step = user.workspace.page, program.step(2)
    assert isinstance(page, LivePage)
    user.until(lambda: page.session.cursor.timeline and latest(page) == step)
    table = user.click_tab(page.lists, "Tensors").table
    norms = [norm(weight(name, step)) for name in NAMES]
    # A write may fall in the middle of that step, whose other rows then come with the next.
    user.until(lambda: [float(n or 0) for n in column_of(table, "L2 norm")] == pytest.approx(norms))
    assert not user.window.menus.actions["Keep this step"].isEnabled()


def test_a_recording_is_shown_before_all_of_it_is_read(user, launch, tmp_path, monkeypatch):
    program = launch(record=tmp_path / "run.loupe")
    program.inspector.close()
    catch_up, gate = RecordingFeed._catch_up, threading.Event()

    def endless(feed, job):
        yield from catch_up(feed, job)
        assert gate.wait(PATIENCE)

    monkeypatch.setattr(RecordingFeed, "_catch_up", endless)
    page = user.workspace.opener.open_live(str(tmp_path / "run.loupe"))
    try:
        user.until(lambda: page.steps_map.map.shading and user.workspace.status.cancel.isVisible())
        assert list(page.session.sheet.names) == list(NAMES)
    finally:
        gate.set()


def test_the_morning_after_a_recording_leads_to_its_evidence(user, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 2))
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.1), torch.ones(3, 4)
    with tensorloupe.watch(model, optimizer, record=tmp_path / "night.loupe"):
        for step in range(3):
            batch[1, 2] = torch.nan if step == 2 else 1
            model(batch).sum().backward()
            optimizer.step()
    page = user.open(tmp_path / "night.loupe")
    user.until(page.evidence.isVisible)
    user.click(page.evidence)
    sheet = user.workspace.page.session.sheet
    np.testing.assert_array_equal(sheet.arrays[sheet.row_of["batch.0"]].values(), batch.numpy())

    user.workspace.tabs.setCurrentWidget(page)
    user.press("Alt+3")
    row, timeline = page.session.sheet.row_of["0"], page.session.cursor.timeline
    assert page.session.sheet.sizes[row] == 3 * 6
    assert timeline.legend[MISSING - 1].meaning == "not measured"
