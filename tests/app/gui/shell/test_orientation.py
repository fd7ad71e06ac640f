"""Finding one's way: the start page, tabs that come back, the finder and the manual."""

import json

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt, QTimer, QUrl
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe_app.gui.dialogs.manual import Manual
from tensorloupe_app.gui.settings import Settings
from tests.app.gui.driving import canvas_of, children, chosen, column_of, facts_of, normal
from tests.quantizers import write_folder

RULES = Rules(ignore=("wte.weight",), infer=False)


def restarted(start):
    user = start()
    user.workspace.restore()
    user.settle()
    return user


def in_dialog(act):
    timer = QTimer(interval=5)
    timer.timeout.connect(
        lambda: (d := QApplication.activeModalWidget()) and (timer.stop(), act(d))
    )
    timer.start()
    return timer


@pytest.mark.parametrize("ending", ["closed", "crashed"])
def test_tabs_selections_and_unsaved_rules_come_back(
    start, model, save, weights, settings_file, ending
):
    user = start()
    user.open(model, save(weights, "b.safetensors"), select="h.3.mlp.weight").session.set_rules(
        RULES
    )
    user.type(user.open(model, select="wte.weight").tensor.slice, "2:9")
    user.open(weights)
    user.workspace.tabs.setCurrentIndex(0)
    user.until(lambda: [tab.is_front for tab in Settings(settings_file).tabs] == [True, False])
    assert not restarted(start).workspace.pages  # They are a living window's.
    left = settings_file.read_bytes()
    user.window.close()
    if ending == "crashed":
        settings_file.write_bytes(left)

    again = restarted(start)
    first, second = again.workspace.pages
    assert (chosen(first), chosen(second)) == ("h.3.mlp.weight", "wte.weight")
    assert second.tensor.slice.text() == "2:9"
    assert first.session.rules == RULES and again.workspace.page is first


def test_opening_something_else_loses_no_rules(start, model, save, weights):
    (user := start()).open(model, save(weights, "b.safetensors")).session.set_rules(RULES)
    user.open(model)
    user.window.close()
    (other := start()).open(save(weights, "c.safetensors"))
    other.window.close()
    titles = [page.title for page in restarted(start).workspace.pages]
    assert titles == ["a.safetensors ⇄ b.safetensors", "c.safetensors"]


def test_stored_tabs_that_make_no_sense_are_passed_over(start, settings_file):
    settings_file.parent.mkdir()
    settings_file.write_text(
        '[General]\nformat=1\n[work]\ntabs=5, "[]", "{\\"sources\\": 3}"\nrecent=x\n'
    )
    assert not restarted(start).workspace.pages


def test_back_forward_and_the_parts_of_a_name(user, model):
    page = user.open(model, select="h.3.attn.q.weight")
    user.type(page.tensor.slice, "0:4")
    user.type(page.tensor.slice, "999")
    page.session.choose(page.session.sheet.row_of["wte.weight"])
    user.press("Ctrl+[")
    assert (chosen(page), page.tensor.slice.text()) == ("h.3.attn.q.weight", "0:4")
    user.press("Ctrl+[", "Ctrl+]", "Ctrl+]")
    assert chosen(page) == "wte.weight" and not page.arrows[1].isEnabled()
    user.click(page.arrows[-1])
    user.click(page.heading, QPoint(page.heading.edges()[1] - 2, 5))
    assert page.session.sheet.layer_name(page.session.scope) == "h.3"


@pytest.mark.parametrize(
    ("typed", "name", "alone"), [("mlp 11", "h.11.mlp.weight", False), ("only pic", None, True)]
)
def test_the_finder_finds_tensors_and_actions(user, model, typed, name, alone):
    page = user.open(model)
    _ = in_dialog(lambda finder: QTest.keyClicks(finder.field, typed + "\r"))
    user.press("Ctrl+K")
    assert (chosen(page), user.window.menus.actions["Only the picture"].isChecked()) == (
        name,
        alone,
    )


def test_the_manual_opens_and_follows_its_links(user):
    user.press("F1")
    manual = user.workspace.findChild(Manual)
    assert manual.text.toPlainText().startswith("The window")
    manual.follow(QUrl("../guides/remote.md#in-the-window"))
    assert (
        manual.text.source().fileName() == "remote.md" and manual.text.verticalScrollBar().value()
    )
    manual.close()


def test_the_tree_can_follow_the_order_of_execution(start):
    roles = ["input_layernorm", "self_attn.q_proj", "post_attention_layernorm", "mlp.up_proj"]
    names = [f"model.layers.{n}.{role}.weight" for n in (2, 10) for role in roles]
    names = ["model.embed_tokens.weight", *names, "model.norm.weight", "lm_head.weight"]
    tensors = {name: normal(4, 4, seed=at) for at, name in enumerate(sorted(names))}
    page = (user := start()).open(tensors, select=names[3])
    user.window.menus.actions["Order of execution"].trigger()
    user.settle()
    assert list(page.session.sheet.names) == names and chosen(page) == names[3]
    assert children(start().open(tensors)) == ["model", "lm_head.weight"]


def test_any_two_tensors_can_be_compared(user, model, weights):
    page = user.open(model, select="h.0.attn.q.weight")
    user.type(page.tensor.slice, ":4")
    user.window.menus.actions["Hold this tensor"].trigger()
    user.press("Ctrl+W")
    user.type(user.open(model, select="h.5.attn.v.weight").tensor.slice, "4:")
    user.window.menus.actions["With the held tensor"].trigger()
    user.settle()
    a, b = (weights[name].astype("f8") for name in ("h.0.attn.q.weight", "h.5.attn.v.weight"))
    a, b = a[:4], b[4:]
    found = float(facts_of(user.workspace.page)["rel. L2"].exact)
    assert found == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a))


def test_a_folder_of_unrelated_models_offers_a_choice(user, save, weights, tmp_path):
    for path in (
        "zoo/run/step-1.safetensors",
        "zoo/run/step-2.safetensors",
        "zoo/bert/model.safetensors",
    ):
        (tmp_path / "zoo").mkdir(exist_ok=True)
        save(weights, path)
    page = user.open(tmp_path / "zoo")
    offered = page.choices.menu().actions()
    assert page.choices.isVisible() and [each.text() for each in offered] == ["bert", "run"]
    offered[0].trigger()
    user.settle()
    assert [each.title for each in user.workspace.pages] == ["bert"]


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_folders_path_typed_into_the_dialog_opens_that_folder(user, save, weights, ending):
    folder = save(weights, "tuned/model.safetensors").parent

    def type_it(dialog):
        field = dialog.findChild(QLineEdit, "fileNameEdit")
        dialog.activateWindow()
        field.setFocus()
        QTest.qWait(20)
        QTest.keyClicks(field, f"{folder}{ending}")
        QTest.qWait(100)
        QTest.keyClick(QApplication.activePopupWidget() or field, Qt.Key.Key_Return)
        QTimer.singleShot(300, dialog, dialog.reject)

    _ = in_dialog(type_it)
    user.press("Ctrl+Shift+O")
    assert [page.sources[0].path for page in user.workspace.pages] == [folder]


def test_the_start_page_opens_a_typed_path_and_the_demo(user, model):
    user.type(user.workspace.welcome.address, f'"{model}"')
    assert user.workspace.page.title == model.name
    user.press("Ctrl+N")
    assert column_of(user.workspace.welcome.recent.table, "when") == ["today"]
    user.window.menus.actions["Try the demo"].trigger()
    user.settle()
    folder = user.workspace.page.sources[0].path
    assert user.workspace.page.session.cursor.timeline.steps[-1].number == 300
    user.window.close()
    assert not folder.exists()


def test_a_quantized_weight_is_decoded_with_a_switch_to_its_codes(user, tmp_path):
    codes, scales = np.arange(-64, 64, dtype=np.int8).reshape(8, 16), np.full((8, 1), 0.25, "f4")
    tensors = {"h.0.up_proj.weight": codes, "h.0.up_proj.weight_scale": scales}
    page = user.open(write_folder(tmp_path / "m", tensors), select="h.0.up_proj.weight")
    assert float(facts_of(page)["min"].exact) == -16 and len(page.session.sheet.names) == 1
    user.click(page.model_notice.switch)
    assert (facts_of(page)["min"].text, facts_of(page)["of"].text) == ("-64", "codes")


def test_an_adapter_shows_its_update_and_leads_to_its_base(user, save, tmp_path):
    base = save({"h.0.q_proj.weight": normal(6, 10)}, "base/model.safetensors").parent
    down, up, stem = normal(2, 10), normal(6, 2), "base_model.model.h.0.q_proj"
    tensors = {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
    adapter = save(tensors, "lora/adapter_model.safetensors").parent
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 8, "base_model_name_or_path": str(base)}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    page = user.open(adapter, select=f"{stem}.lora_A.weight")
    shown = canvas_of(page, 1).painting.panes[0].picture.high
    np.testing.assert_allclose(shown, 4 * up.astype("f8") @ down.astype("f8"), rtol=1e-12)
    user.click(page.model_notice.base)
    assert user.workspace.page.heading.text() == "A  base   ⇄   B  lora (adapter)"
    user.press("Ctrl+Shift+X")
    assert user.workspace.page.heading.text() == "A  lora (adapter)   ⇄   B  base"
    assert list(user.workspace.page.session.sheet.names) == ["h.0.q_proj.weight"]


def test_rows_without_a_tokenizer_say_so_and_take_one(user, tmp_path):
    a = {"wte.weight": normal(40, 8), "w": normal(4, 4)}
    b = {"wte.weight": a["wte.weight"].copy(), "w": a["w"] * 1.01}
    b["wte.weight"][7] += 0.5
    page = user.open(a, b)
    user.press("Ctrl+7")
    view = page.tensor.view
    assert view.nameless.isVisible() and "no tokenizer.json" in view.why.text()
    vocabulary = {"model": {"vocab": {f"t{at}": at for at in range(40)}}}
    (path := tmp_path / "mine.json").write_text(json.dumps(vocabulary))
    with user.answering(path):
        user.click(view.chooser)
    assert column_of(view.table, "token")[0] == "t7" and not view.nameless.isVisible()


def test_the_rms_of_a_pixel_has_a_scale_from_zero_up_to_a_given_end(user):
    view = user.look_at(normal(900, 1500)).tensor.view
    user.pick(view.reduction, "RMS")
    user.type(view.range, "2.5")
    pane = view.maps[0].canvas.painting.panes[0]
    assert (pane.is_signed, pane.limit) == (False, 2.5)


def test_a_verdicts_lines_lead_to_what_they_name(user, weights):
    tuned = {name: values * 1.01 for name, values in weights.items()}
    tuned["h.7.mlp.weight"] = weights["h.7.mlp.weight"] + normal(8, 16, seed=99) / 5
    page = user.open(weights, tuned)
    verdict = page.overview.verdict
    (at,) = (at for at, each in enumerate(verdict.remarks) if each.anchor == "h.7.mlp.weight")
    verdict.lines.linkActivated.emit(str(at))
    assert (verdict.headline.text(), chosen(page)) == ("Different", "h.7.mlp.weight")
