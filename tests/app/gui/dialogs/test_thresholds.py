import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe.checks.thresholds import DEFAULTS, Thresholds
from tensorloupe_app.gui.dialogs.thresholds import ThresholdDialog
from tensorloupe_app.gui.settings import Settings
from tests.app.gui.driving import chosen, column_of


@pytest.fixture
def faulty(save, weights):
    weights["h.2.mlp.weight"][5] = 0
    weights["h.7.attn.q.weight"] = weights["h.3.attn.q.weight"].copy()
    weights["h.9.attn.v.weight"] *= 40
    return save(weights)


def kinds(page):
    return column_of(page.findings.table, "kind", "text")


def adjust(user, ignored, **values):
    def answer():
        dialog = QApplication.activeModalWidget()
        for kind, box in dialog.kinds.items():
            box.setChecked(kind not in ignored)
        for name, value in values.items():
            dialog.fields[name].setText(value)
        dialog.buttons.accepted.emit()

    panel = user.click_tab(user.workspace.page.lists, "Findings")
    QTimer.singleShot(0, answer)
    panel.adjust.click()
    user.settle()


def test_a_click_on_a_finding_goes_to_its_tensor_and_row(user, faulty):
    page = user.open(faulty)
    assert kinds(page) == ["dead_rows", "out_of_line", "duplicate"]
    table = user.click_tab(page.lists, "Findings").table
    user.click_cell(table, 0)
    assert (chosen(page), page.session.target) == ("h.2.mlp.weight", (5, 0))
    user.click_cell(table, 2)
    assert chosen(page) == "h.7.attn.q.weight"


def test_the_chosen_finding_is_spelled_out_with_its_cause(user, faulty):
    page = user.open(faulty)
    panel = user.click_tab(page.lists, "Findings")
    assert not panel.detail.isVisible()
    user.click_cell(panel.table, 2)
    assert panel.detail.isVisible()
    assert panel.detail.text().endswith("a conversion that took one weight twice.")
    page.session.choose(page.session.sheet.row_of["h.2.mlp.weight"])
    assert panel.detail.text().startswith("h.2.mlp.weight is all zeros in 1 of")
    adjust(user, ["dead_rows", "out_of_line", "duplicate"])
    assert not panel.detail.isVisible()
    assert panel.message == "No findings of the kinds that are not ignored."


def test_thresholds_hold_for_every_page_and_for_the_next_run(start, faulty, save, weights):
    user = start()
    pages = user.open(faulty), user.open(save(weights, "b.safetensors"))
    adjust(user, ["dead_rows"], out_of_line="100")
    for page in (*pages, start().open(faulty)):
        assert kinds(page) == ["duplicate"]
        assert page.session.sheet.finding_counts.sum() == 2
        assert page.findings.caveat.text() == "Ignoring dead_rows. With out_of_line=100."


def test_what_the_whole_model_excuses_leaves_no_warning_behind(user, save, weights):
    for n in range(12):
        weights[f"h.{n}.mlp.weight"][2:4] = 0
    page = user.open(save(weights))
    assert page.session.sheet.finding_counts.sum(axis=0).tolist() == [12, 0, 0]


def test_the_dialog_refuses_what_is_no_number_and_restores_the_defaults(user):
    dialog = ThresholdDialog(user.window, Thresholds.of({"extreme": 5}, ["nan"]))
    dialog.fields["spike"].setText("many")
    dialog.buttons.accepted.emit()
    assert not dialog.result() and "spike must be a number" in dialog.fault.text()
    dialog.buttons.button(dialog.buttons.StandardButton.RestoreDefaults).click()
    dialog.buttons.accepted.emit()
    assert dialog.result() and dialog.thresholds == DEFAULTS


def test_stored_items_that_make_no_sense_are_left_out(tmp_path):
    path = tmp_path / "settings.ini"
    path.write_text(
        '[findings]\nignored=nan, later\nthresholds="extreme=5", "spike=x", "later=1"\n'
    )
    assert Settings(path).thresholds == Thresholds.of({"extreme": 5}, ["nan"])


def test_a_clean_panel_says_what_was_not_judged(user, save, weights):
    panel = user.click_tab(user.open(save(weights)).lists, "Findings")
    assert "none is amiss" in panel.message and not panel.unjudged.isVisible()
    page = user.open(save(weights | {"arr_0": np.zeros((8, 8), np.float32)}, "b.safetensors"))
    panel = user.click_tab(page.lists, "Findings")
    assert panel.message == "No findings in what could be judged."
    assert panel.unjudged.isVisible() and panel.unjudged.text().endswith("a weight: arr_0.")
    assert "not everything could be judged" in page.session.sheet.conclusion.sentence
