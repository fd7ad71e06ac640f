"""A real training in another process, followed by the real window from its start to its death."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.app.gui.driving import PATIENCE, chosen, column_of, facts_of, node

WEIGHT, CULPRIT = "blocks.1.up.weight", "blocks.1.up"

# The command itself. It prints a line whenever it has read the chosen tensor at another step.
VIEWER = """
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication
    from tensorloupe_app.cli.main import main
    from tensorloupe_app.gui.shell.application import application
    from tensorloupe_app.gui.shell.window import Window

    def tell(told=set()):
        for window in QApplication.topLevelWidgets():
            caption = window.workspace.page.caption.text() if isinstance(window, Window) else ""
            if "values of step" in caption and caption not in told:
                told.add(caption)
                print(caption.rpartition(" ")[2].replace(",", ""), flush=True)

    application()
    timer = QTimer(interval=20)
    timer.timeout.connect(tell)
    timer.start()
    main()
"""


@contextmanager
def running(*arguments, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def order(trainer, line):
    """The number of steps that the trainer has taken."""
    print(line, file=trainer.stdin, flush=True)
    return int(trainer.stdout.readline())


def norm(values):
    return np.linalg.norm(values.astype(np.float64))


def test_a_training_is_followed_compared_diagnosed_and_outlived(start, tmp_path):
    recording, early, late = (
        tmp_path / name for name in ("run.loupe", "a.safetensors", "b.safetensors")
    )
    script, user = Path(__file__).with_name("trainer.py"), start()
    with running(script, "whole-story", recording) as trainer:
        saved_at = order(trainer, f"save {early}")

        # The window finds the process, and its curves grow.
        with user.attaching("whole-story"):
            user.click(user.window.attach)
        page = user.workspace.page
        user.until(lambda: page.session.sheet)
        user.settle()
        user.click_item(page.layers.tree, node(page, "blocks", "1", "up", "weight"))
        curves = page.curves.curves
        for _ in range(2):
            points = curves.chart.items[0].xData.size
            user.until(lambda points=points: curves.chart.items[0].xData.size > points)
        assert chosen(page) == WEIGHT
        assert column_of(curves.key, "L2 norm") == [WEIGHT]
        at_saving = curves.traces.values[0, curves.traces.timeline.column_of(saved_at)]
        assert at_saving == pytest.approx(norm(load_file(early)[WEIGHT]), rel=0.05)

        # Now against a checkpoint. Once the trainer rests, the figures are those of its last step.
        with user.answering(early):
            user.press("Ctrl+D", wait=False)
        comparison = user.workspace.page
        user.until(lambda: comparison.session.state == "complete")
        moved_on = order(trainer, "go") + 1
        user.until(lambda: order(trainer, "go") > moved_on)
        rested_at = order(trainer, "wait")
        order(trainer, f"save {late}")
        user.until(lambda: comparison.session.sheet.snapshots[1].span() == (rested_at, rested_at))
        before, now = load_file(early), load_file(late)
        sheet = comparison.session.sheet
        changes = [norm(now[name] - before[name]) for name in sheet.names]
        assert sheet.figure("l2") == pytest.approx(changes, rel=1e-5)
        assert chosen(comparison) == WEIGHT
        assert f"B at step {rested_at:,}" in comparison.caption.text()
        user.press("Ctrl+W")

        # A NaN is planted, and its module and step are named.
        spoiled_at = order(trainer, f"nan {CULPRIT}")
        order(trainer, "go")
        user.until(lambda: page.alert.isVisible() and page.alert.finding.kind == "nan")
        named = f"{CULPRIT} produced the first NaN, in the forward pass of step {spoiled_at:,}."
        assert page.alert.line.text().startswith(named)
        user.click(page.alert.go)
        user.until(lambda: chosen(page) == CULPRIT)
        assert page.parts.tabText(page.parts.currentIndex()) == "Activations"
        assert page.step_bar.title.text() == f"step {spoiled_at:,}"
        user.window.close()

        # A viewer is killed while it reads values, and the training goes on.
        arguments = "-c", textwrap.dedent(VIEWER), "attach", "whole-story", "--select", WEIGHT
        with running(*arguments, XDG_CONFIG_HOME=str(tmp_path)) as viewer:
            first, second = (int(viewer.stdout.readline()) for _ in range(2))
            assert spoiled_at < first < second
            viewer.kill()
            viewer.wait(PATIENCE)
        killed_at = order(trainer, "go")

        # Another window has the whole run, the alert and the evidence.
        user = start()
        page = user.open("live:whole-story")
        user.until(lambda: page.session.cursor.timeline.steps[-1].number > killed_at)
        assert page.session.cursor.timeline.steps[0].number == 0
        assert page.alert.line.text().startswith(named)
        user.until(page.evidence.isVisible)
        last_seen = page.session.cursor.timeline.steps[-1].number
        order(trainer, "wait")
        followed = user.open(recording)
        user.until(lambda: followed.session.cursor.timeline.steps[-1].number >= last_seen)
        user.press("Ctrl+W")

        trainer.kill()
        user.until(lambda: "Ended" in page.bar.health.text())
        assert page.session.cursor.timeline.steps[-1].number >= last_seen
        user.click(page.evidence)
        evidence = user.workspace.page
        assert chosen(evidence) == "output"
        assert facts_of(evidence)["NaN"].full == str(8 * 16)

    user.drop(recording)
    page = user.workspace.page
    assert page.title == "run.loupe"
    assert page.session.cursor.timeline.steps[-1].number >= last_seen
    assert column_of(page.findings.table, "finding")[0].startswith(named)
    user.click(page.alert.go)
    assert (chosen(page), page.step_bar.title.text()) == (CULPRIT, f"step {spoiled_at:,}")
