"""The gradient flow and the dependencies."""

import numpy as np
import pytest

from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.requests.flow import layer_of
from tests.app.gui.driving import chosen, column_of
from tests.app.gui.pages.live.program import NAMES, WEIGHT, gradient, norm, weight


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


@pytest.mark.parametrize(("decades", "most"), [(1, 12), (35, 8), (300, 8)])
def test_a_logarithmic_axis_has_no_more_ticks_than_can_be_told_apart(qapp, decades, most):
    chart = new_chart("Chart")
    chart.set_axis(1, "", (0, decades), logarithmic=True)
    ticks = [tick for _, level in chart._axes[1].tickValues(0, decades, 200) for tick in level]
    assert 2 <= len(ticks) <= most
    chart.deleteLater()


def test_round_steps_on_an_axis_are_all_written_alike(qapp):
    chart = new_chart("Chart")
    axis = chart._axes[0]
    for last in range(100_000, 140_000, 999):
        chart.set_axis(0, "", (0, last))
        spacing = 20_000 / axis.unit
        texts = axis.tickStrings([spacing * n for n in range(1, 6)], 1, spacing)
        assert texts == ["20,000", "40,000", "60,000", "80,000", "100,000"]
    chart.deleteLater()
