"""Kept steps, and comparisons with a live side."""

import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from tensorloupe.live.process import gate, pace
from tensorloupe.live.wire import moments
from tensorloupe_app.gui.process import cadence, copies
from tensorloupe_app.gui.requests import kept_steps
from tensorloupe_app.gui.session import pulse
from tests.app.gui.driving import chosen, column_of, facts_of
from tests.app.gui.pages.live.program import NAMES, WEIGHT, Program, norm, picture_of, weight
from tests.watched import Trainer, until


def test_a_kept_step_is_compared_with_now_saved_and_cleared_away(user, program, tmp_path):
    page = user.open(program.source)
    user.click(page.keep)
    user.click(user.workspace.keeper.offers[0])
    comparison = user.workspace.page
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
    assert user.workspace.settings.recent == []
    user.window.close()
    assert list((tmp_path / "cache" / kept_steps.FOLDER).iterdir()) == []


def test_the_steps_of_a_killed_window_are_cleared_and_a_living_ones_are_not(tmp_path, qapp):
    killed, living, next_one = (kept_steps.Shelf() for _ in range(3))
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
    user.until(user.workspace.status.cancel.isVisible)
    user.click(user.workspace.status.cancel)
    trainer.gate.end_step(1)
    assert not trainer.gate.held
    assert not user.workspace.keeper.kept
    assert "No step was kept" in user.workspace.status.message.text()


def test_two_processes_are_compared_as_both_go_on(user, launch, monkeypatch):
    monkeypatch.setattr(pace, "IDLE_SECONDS", 0)
    first, second = launch(), launch(Program, "other", first=10)
    with user.attaching("run", "other"):
        user.click(user.window.attach, wait=False)
    page, a, b = user.workspace.page, first.step(), second.step(2)
    user.until(lambda: page.caption.text() == f"A at step {a}, B at step {b - 10}")
    sheet = page.session.sheet
    moved = norm(weight(WEIGHT, b).astype(np.float64) - weight(WEIGHT, a))
    assert sheet.figure("l2")[sheet.row_of[WEIGHT]] == pytest.approx(moved)
    assert "several_steps" in column_of(page.findings.table, "kind")


@pytest.mark.parametrize("room", [moments.ROOM, 0])
def test_two_like_jobs_are_compared_at_one_step_and_train_on(user, launch, monkeypatch, room):
    monkeypatch.setattr(moments, "ROOM", room)
    monkeypatch.setattr(cadence, "REST_AFTER_READING", 1)
    first, second = launch(Trainer), launch(Trainer, "other")
    for _ in range(20):
        first.step()
    first.train(), second.train()
    page, seen = user.open("live:run", "live:other"), set()

    def is_seen_twice():
        sheet = page.session.sheet
        if page.session.state == "complete":
            assert not sheet.figure("changed").any() and not sheet.findings
            seen.add(sheet.snapshots[0].metadata["step"])
        return len(seen) > 1

    user.until(is_seen_twice)
    page.session.close()
    steps = first.gate.step, second.gate.step
    until(lambda: first.gate.step > steps[0] and second.gate.step > steps[1])


def test_a_comparison_that_spans_steps_says_so(user, launch, save, monkeypatch):
    trainer, fetch, turn = launch(Trainer), copies.Copied._fetch, threading.Lock()

    def fetch_and_step(array, region):
        with turn:
            values = fetch(array, region)
            trainer.step()
        return values

    monkeypatch.setattr(moments, "ROOM", 0)
    monkeypatch.setattr(gate, "LONGEST_HOLD", 0.5)
    monkeypatch.setattr(copies.Copied, "_fetch", fetch_and_step)
    monkeypatch.setattr(pulse.Pulse, "may_read", False)
    page = user.open(save(trainer.arrays), "live:run")
    assert page.caption.text() == "B at steps 0 to 2"
    assert "several_steps" in column_of(page.findings.table, "kind")
