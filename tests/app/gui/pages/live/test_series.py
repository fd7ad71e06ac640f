"""A process's figures over its steps, in their parts, and its alerts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.process import cadence
from tensorloupe_app.gui.session import pulse
from tests.app.gui.driving import PATIENCE, chosen, column_of, facts_of, normal
from tests.app.gui.pages.live.program import (
    NAMES,
    WEIGHT,
    beats,
    gradient,
    latest,
    norm,
    shows,
    weight,
)


def test_new_steps_reach_the_map_together_with_their_picture(user, program):
    page = user.open(program.source)
    shown, widths = page.steps_map.map, set()

    def is_complete():
        widths.add(shown.view.shape[1] - shown.shading.painting.frame[1].stop)
        return shown.view.shape[1] == 8

    program.step(5)
    user.until(is_complete)
    assert widths == {0}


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
    monkeypatch.setattr(cadence, "QUIET_SECONDS", PATIENCE)
    program.inspector.inspect_tensor(weight(WEIGHT, 3), WEIGHT)
    page = user.open(program.source)
    user.until(lambda: page.session.steps.pulse.health == "training")
    program.inspector.inspect_tensor(weight(NAMES[0], 3), NAMES[0])
    user.until(lambda: latest(page) == 2)
    monkeypatch.setattr(pulse, "_health", lambda *_: "idle")
    user.until(lambda: latest(page) == 3)
    assert "" not in column_of(page.rows.table, "max")


def test_a_tied_weight_has_its_figures_under_both_names(user):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9, bias=False))
    model[1].weight = model[0].weight
    optimizer, first = torch.optim.SGD(model.parameters(), 0.1), model[0].weight.norm().item()
    with tensorloupe.watch(model, optimizer, name="tied"):
        model(torch.arange(9)).sum().backward()
        optimizer.step()
        page = user.open("live:tied")
        user.until(lambda: page.session.cursor.timeline.history.names)
        assert page.session.sheet.names == ["0.weight", "1.weight"]
        norms = page.session.cursor.timeline.values("l2_norm", np.arange(2))
        assert norms[:, 0] == pytest.approx([first, first])


def test_a_tied_weight_has_its_alert_under_both_names(user):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9, bias=False))
    model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), float("inf"))
    with tensorloupe.watch(model, optimizer, name="tied"):
        for _ in range(2):
            model(torch.arange(9)).sum().backward()
            optimizer.step()
        page = user.open("live:tied")
        user.until(lambda: page.session.sheet.badge(0, 1).tone == "critical")
        assert page.session.sheet.badge(1, 2) == page.session.sheet.badge(0, 1)
