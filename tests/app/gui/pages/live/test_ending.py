"""What is left when a process hangs or ends."""

from dataclasses import replace

import pytest

from tensorloupe_app.gui.session import pulse
from tests.app.gui.driving import chosen, facts_of
from tests.app.gui.pages.live.program import WEIGHT, beats, latest, weight
from tests.watched import Trainer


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
    assert page.caption.text().startswith("The process has ended") and page.overview.isVisible()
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
