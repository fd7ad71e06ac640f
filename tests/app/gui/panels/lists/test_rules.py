from contextlib import contextmanager

import numpy as np
import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

import tensorloupe
from tensorloupe_app.gui.dialogs.export import ExportDialog
from tensorloupe_app.gui.kit.theme import DARK
from tests.app.gui.driving import chosen, column_of, has_colour, normal, pixels_of


@pytest.fixture
def a():
    return {f"h.{n}.w": normal(40, 24, seed=n) for n in range(3)} | {"head": normal(6, 4, seed=8)}


@pytest.fixture
def b(a):
    return {f"blk.{n}.k": a[f"h.{n}.w"].T for n in range(3)} | {"out": normal(4, 6, seed=9)}


@contextmanager
def filling(user, **texts):
    """Type into the dialog that opens, and press Return. Gives what it showed."""
    seen = {}

    def fill():
        if dialog := QApplication.activeModalWidget():
            timer.stop()
            seen.update(a=dialog.a.text(), b=dialog.b.text())
            for name, text in texts.items():
                getattr(dialog, name).setText(text)
            QTest.keyClick(dialog, Qt.Key.Key_Return)
            seen["fault"] = dialog.fault.text()
            if dialog.isVisible():
                dialog.reject()

    timer = QTimer(interval=5)
    timer.timeout.connect(fill)
    timer.start()
    yield seen
    timer.stop()
    user.settle()


def lines(page):
    titles = "in A", "in B", "transforms", "tensors", "paired by"
    return list(zip(*(column_of(page.rules.table, t, "text") for t in titles), strict=True))


def pairs(page):
    return {match.a: match.b for match in page.session.sheet.pairing.matches}


def pair_heads(user, a, b):
    page = user.open(a, b, select="head")
    with filling(user, b="out", transforms="transpose") as seen:
        user.press("Ctrl+Shift+P")
    assert seen == {"a": "head", "b": "", "fault": ""}
    return page


def test_only_a_comparison_has_the_tab(user, a, b):
    for sources, second in (((a,), "Findings"), ((a, b), "Rules (1)")):
        assert user.open(*sources).lists.tabText(1) == second
    assert lines(user.workspace.page) == [("h.#.w", "blk.#.k", "transpose axes=1,0", "3", "value")]


def test_a_pair_made_by_hand_is_compared_and_can_be_removed(user, a, b):
    page = pair_heads(user, a, b)
    assert chosen(page) == "head" and lines(page)[0] == (
        "head",
        "out",
        "transpose",
        "1",
        "your rule",
    )
    difference = page.session.sheet.results[page.session.row].difference
    assert difference.max_abs == pytest.approx(np.abs(a["head"] - b["out"].T).max())
    user.press("Ctrl+J")
    user.click_cell(page.rules.table, 0)
    user.press("Delete")
    assert "head" not in pairs(page) and len(lines(page)) == 1


def test_a_pair_that_does_not_fit_is_refused_in_the_dialog(user, a, b):
    page = user.open(a, b, select="head")
    with filling(user, b="out") as seen:
        user.press("Ctrl+Shift+P")
    assert seen["fault"] == "head is 6 × 4, but out is 4 × 6." and not page.session.rules.pairs


def test_an_inferred_transform_can_be_changed(user, a, b):
    page = user.open(a, b)
    user.click_cell(user.click_tab(page.lists, "Rules").table, 0)
    with filling(user, transforms="reshape shape=40,24"):
        user.press("Return")
    assert lines(page) == [("h.#.w", "blk.#.k", "reshape shape=40,24", "3", "your rule")]
    assert column_of(page.rows.table, "status").count("changed") == 3
    assert page.focusWidget() is page.rules.table


def test_ignoring_a_pattern_leaves_out_both_sides(user, a, b):
    page = user.open(a, b)
    user.click_cell(user.click_tab(page.lists, "Rules").table, 0)
    with filling(user):
        user.click(page.rules.buttons["Ignore…"])
    assert set(page.session.sheet.names) == {"head", "out"} and not page.trouble


def test_inference_can_be_turned_off(user, a, b):
    page = user.open(a, b)
    user.tick(user.click_tab(page.lists, "Rules").infer)
    assert not pairs(page) and "off" in page.rules.cover.message
    user.press("Ctrl+Shift+N")
    assert len(pairs(page)) == 3 and page.rules.infer.isChecked()


def test_swapping_turns_the_rules_round(user, a, b):
    page = pair_heads(user, a, b)
    user.press("Ctrl+Shift+X")
    assert pairs(page)["out"] == "head" and chosen(page) == "out" and not page.trouble


def test_saved_rules_serve_the_library(user, a, b, tmp_path):
    page = pair_heads(user, a, b)
    with user.answering(path := tmp_path / "rules.toml"):
        user.click(user.click_tab(page.lists, "Rules").buttons["Save…"])
    (pair,) = tensorloupe.compare(a, b, rules=path, by_name=True).to_dict()["pairs"]
    assert (pair["a"], pair["b"]) == ("head", "out")


def test_a_faulty_rule_costs_neither_the_page_nor_the_others(user, a, b, tmp_path):
    page, path = user.open(a, b), tmp_path / "rules.toml"
    rule = '[[pair]]\na = "{}"\nb = "out"\ntransforms = ["transpose"]\n'
    for text in ("format = 1\n" + rule.format("tail") + rule.format("head"), "format = 1\n[[["):
        path.write_text(text)
        with user.answering(path):
            user.window.menus.actions["Load rules…"].trigger()
        assert "line 2: A has no tensor 'tail'" in page.notice.text() and page.notice.isVisible()
        assert pairs(page)["head"] == "out" and lines(page)[0][-1] == "✖ faulty"
    assert "line 2: this is not TOML" in page.exports.line.text() and page.exports.isVisible()


def test_the_report_is_saved(user, a, b, tmp_path):
    user.open(a, b)
    with user.answering(path := tmp_path / "report.html"):
        user.press("Ctrl+P")
    assert "blk.2.k" in path.read_text("utf-8")


def test_a_pair_is_known_by_its_name_in_b_too(user, a, b, tmp_path):
    page = user.open(a, b, select="h.1.w")
    assert page.caption.text().endswith("transpose · in B blk.1.k")
    dialog = ExportDialog(page, page.session, page.names, "")
    dialog.side.setCurrentIndex(1)
    assert list(dialog.order(tmp_path / "b.npz", ()).snapshot.entries) == ["blk.1.k"]
    dialog.deleteLater()
    user.type(page.layers.filter, "blk.2")
    assert column_of(page.rows.table, "name") == ["h.2.w"]


def test_reloading_with_a_piece_chosen_finds_its_tensor(user):
    parts = {name: normal(32, 40, seed=at) for at, name in enumerate("qkv")}
    page = user.open({"qkv": np.concatenate(list(parts.values()))}, parts)
    page.session.choose(page.session.sheet.row_of["qkv[0:32]"])
    user.press("F5")
    assert chosen(page) == "qkv[0:32]" and not page.trouble


def test_the_tree_has_no_blank_label_and_calls_no_equal_values_different(user):
    ones = np.ones(4, np.float32)
    page = user.open({"/x": ones, "/y": ones}, {"/x": ones.astype(np.float16), "/y": ones})
    sheet = page.session.sheet
    assert [cell.text for cell in sheet.tree_cells(sheet.root.children[0])] == ["/", "equal values"]


def test_what_an_adapter_leaves_alone_is_not_called_bookkeeping(user, a, save):
    parts = {"lora_A": normal(2, 24), "lora_B": normal(40, 2)}
    path = save(
        {f"base_model.model.h.0.{name}.weight": w for name, w in parts.items()},
        "lora/adapter_model.safetensors",
    )
    config = '{"peft_type": "LORA", "r": 2, "lora_alpha": 4}'
    path.with_name("adapter_config.json").write_text(config)
    page = user.open({f"h.{n}.weight": a[f"h.{n}.w"] for n in range(2)}, path.parent)
    assert column_of(page.rows.table, "status") == ["changed", "not adapted"]


def test_the_dark_theme_is_dark_inside_another_application(user, a, b):
    assert QApplication.applicationName() != "tensorloupe"
    page = user.open(a, b)
    user.workspace.set_scheme("dark")
    user.settle()
    for widget in (page.layers.tree, page.rows.table, page.overview):
        assert has_colour(pixels_of(widget), DARK.base).mean() > 0.3
    header = pixels_of(page.heading.parent())[..., :3]
    assert header.max() > 180 and header.mean() < 80
