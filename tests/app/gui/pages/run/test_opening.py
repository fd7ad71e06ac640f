"""Opening a run."""

import numpy as np
import torch
from PySide6.QtCore import QSize

from tensorloupe_app.gui.kit.theme import DARK, LIGHT
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.sheets import timeline
from tensorloupe_app.gui.shell.menus import MENUS, Item
from tests.app.gui.driving import (
    has_colour,
    pixels_of,
)
from tests.app.gui.pages.run.runs import (
    NAMES,
    SPOILED,
    STEPS,
    change,
    mapped,
    middle,
    norm,
    step_of,
    weights_at,
)


def test_a_runs_folder_opens_on_its_story_and_the_map_of_change(user, run):
    user.drop(run)
    (page,) = user.workspace.pages
    assert (
        SPOILED in page.overview.verdict.accessibleDescription()
        and "400" in page.overview.verdict.lines.text()
    )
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
    assert isinstance(user.workspace.page, RunPage)


def test_dropped_steps_open_as_one_run_and_its_folder_as_one_model(user, run):
    user.drop(*(run / f"checkpoint-{step}" for step in (300, 100, 200)))
    assert user.workspace.page.session.cursor.timeline.numbers.tolist() == [100, 200, 300]
    with user.answering(run):
        user.window.menus.actions["Open a run's folder…"].trigger()
    user.window.menus.actions["Open the run as one model"].trigger()
    user.settle()
    page = user.workspace.page
    assert "the latest step" in page.versions.line.text() and len(page.versions.menu.actions()) == 4


def test_a_folder_without_steps_says_so(user, tmp_path):
    page = user.workspace.opener.open_run([str(tmp_path)])
    user.settle()
    assert "no checkpoints" in page.cover.message


def test_every_enabled_action_runs_on_a_run(user, run):
    page = user.open(run)
    items = [item for items in MENUS.values() for item in items if type(item) is Item]
    for item in (item for item in items if item.text not in ("Clos&e", "&Quit", "Start page")):
        user.workspace.tabs.setCurrentWidget(page)
        page.session.choose(page.session.sheet.row_of[SPOILED])
        action = user.window.menus.actions[item.text.replace("&", "")]
        # Its needs are those of a run on disk, with a tensor chosen.
        met = (
            "nothing",
            "tab",
            "page",
            "figures",
            "sheet",
            "values",
            "tensor",
            "one tensor",
            "zoom",
            "run",
            "checkpoints",
        )
        if item.needs not in ("back", "forward", "held"):  # These go by what was done before.
            assert action.isEnabled() == (item.needs in met), item.text
        with user.answering():
            action.trigger()
    assert page.session.state == "complete"


def test_a_run_that_ended_in_nan_opens_at_its_last_sound_step(user, run, write):
    for step in (600, 700):
        write(step, {name: values * np.nan for name, values in weights_at(step).items()})
    page = user.open(run)
    assert step_of(page) == 500
    user.press("Alt+End")
    assert step_of(page) == 700


def test_the_model_comes_before_its_optimizer_whose_state_is_named(user, tmp_path):
    net = torch.nn.Linear(6, 5)
    optimizer = torch.optim.Adam(net.parameters())
    for step in range(2):
        net(torch.ones(6)).sum().backward()
        optimizer.step()
        state = {"state_dict": net.state_dict(), "optimizer_states": [optimizer.state_dict()]}
        torch.save(state, tmp_path / f"step_{step}.pt")
    page = user.open(tmp_path)
    assert page.session.sheet.names[:2] == ["state_dict.bias", "state_dict.weight"]
    user.hover(page.overview.map, middle(page, "optimizer_states.0.state.0.exp_avg", 1))
    assert "state of weight" in page.overview.readout.text()
